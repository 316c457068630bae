"""What a server has seen: counters for Prometheus, and the content of the live page."""

import collections
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram

from ..inference.frame_sources import ImageResult, Result
from ..inference.inspection import Inspection
from ..inference.sinks import rows_of
from ..structures.parts import VERDICTS
from ..visualization.pages import data_url

MAX_REJECTS = 12
SUMMARIES = ("ok", "ng", "error")


class Monitor:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "occlusion_anomaly", "registry": self.registry}
        self._frames = Counter("frames", "Frames, by their summary", ["result"], **own)
        self._parts = Counter("parts", "Parts, by their verdict", ["verdict"], **own)
        self.refused = Counter("refused_requests", "Requests that were turned away, by HTTP status", ["status"], **own)
        self.seconds = Histogram("frame_seconds", "Time to get and to judge a frame", **own)
        for counter, names in ((self._frames, SUMMARIES), (self._parts, VERDICTS)):
            for name in names:
                counter.labels(name)
        self.last: Inspection | None = None
        self._rejects: collections.deque[dict[str, Any]] = collections.deque(maxlen=MAX_REJECTS)

    def count(self, inspection: Inspection) -> None:
        self._frames.labels("error" if inspection.error else "ok" if inspection.ok else "ng").inc()
        for part in inspection.parts:
            self._parts.labels(part.verdict).inc()
        self.last = inspection

    def note_rejects(self, result: Result) -> None:
        """A sink."""
        for row, picture in rows_of(result) if isinstance(result, ImageResult) else ():
            if picture and row["verdict"] == "defective":
                about = {key: row[key] for key in ("file_name", "part", "reason", "anomaly_score")}
                self._rejects.appendleft(about | {"picture": data_url(picture)})

    def _totals(self, name: str, label: str, values: tuple[str, ...]) -> dict[str, int]:
        sample = f"occlusion_anomaly_{name}_total"
        return {each: int(self.registry.get_sample_value(sample, {label: each}) or 0) for each in values}

    def status(self) -> dict[str, Any]:
        last = self.last
        return {
            "frames": self._totals("frames", "result", SUMMARIES),
            "parts": self._totals("parts", "verdict", VERDICTS),
            "last": last
            and {"file_name": last.file_name, "ok": last.ok, "error": last.error, "measures": last.measures},
            "rejects": list(self._rejects),
        }

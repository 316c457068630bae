"""report.html: totals, the parts that need a look, the scores, then the images. Its size is bounded."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..io.images import encode_jpeg, read_image
from ..io.manifest import Manifest
from ..io.model_folder import REFERENCES
from ..io.results import Entry
from ..structures.parts import VERDICTS
from . import charts
from .pages import write_page

MAX_PARTS = 300  # of each verdict
MAX_IMAGES = 150  # in each section
PART_KEYS = ("file_name", "part", "frame", "category", "reason", "anomaly_score", "visible_fraction")


class TopK:
    """The ``limit`` cards of the highest rank, highest first."""

    def __init__(self, limit: int) -> None:
        self.limit, self.count = limit, 0
        self._heap: list[tuple[float, int, Any]] = []

    def add(self, rank: float, card: Any) -> None:
        self.count += 1
        (heapq.heappush if self.count <= self.limit else heapq.heappushpop)(self._heap, (rank, -self.count, card))

    def __iter__(self) -> Iterator[Any]:
        return (card for *_, card in sorted(self._heap, reverse=True))


class ImageCard(NamedTuple):
    name: str
    lines: Sequence[str]
    picture: bytes | None
    tags: str | None = None  #: for the page's filter, which never hides a card without them


class Report:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest, self.threshold = folder, manifest, manifest.postprocessing.rule.threshold
        self.verdicts: Counter[str] = Counter()
        self.images = self.frames = self.dropped = self.flickers = 0
        self.finished = False
        self.types = {name: index for index, name in enumerate(manifest.categories)}
        self.part_cards = {verdict: TopK(MAX_PARTS) for verdict in ("defective", "unsure", "hidden")}
        self.not_judged = TopK(MAX_IMAGES)
        kinds = (*(f"with {verdict} parts" for verdict in self.part_cards), "no part found", "all parts good")
        self.image_cards = {kind: TopK(MAX_IMAGES) for kind in kinds}
        self._scores: Counter[tuple[int, str]] = Counter()

    @property
    def unread(self) -> int:
        return self.not_judged.count

    def _tags(self, parts: Sequence[Entry]) -> str:
        tags = {f"{part['verdict']}:{self.types.setdefault(part['category'], len(self.types))}" for part in parts}
        return " ".join(sorted(tags))

    def add_part(self, row: Entry, picture: bytes | None) -> None:
        """``row`` is a part with its ``file_name`` and number. ``picture`` is its close-up, unless it is good."""
        verdict, score, tags = row["verdict"], row["anomaly_score"], self._tags([row])
        self.verdicts[verdict] += 1
        self._scores[math.ceil((score - self.threshold) / charts.BIN), verdict] += 1
        if picture is not None:
            self.part_cards[verdict].add(
                score, {key: row.get(key) for key in PART_KEYS} | {"picture": picture, "tags": tags}
            )

    def add_image(self, entry: Entry, thumbnail: bytes | None) -> None:
        """``entry`` is as in results.json."""
        if "error" in entry:
            self.not_judged.add(0, ImageCard(entry["file_name"], [entry["error"]], thumbnail))
            return
        self.images += 1
        parts = entry["parts"]
        verdicts = Counter(part["verdict"] for part in parts)
        text = ", ".join(f"{verdicts[name]} {name}" for name in VERDICTS if verdicts[name])
        kinds = [f"with {verdict} parts" for verdict in self.part_cards if verdicts[verdict]]
        cards = self.image_cards[kinds[0] if kinds else "all parts good" if parts else "no part found"]
        worst = max((part["anomaly_score"] for part in parts), default=0)
        cards.add(worst, ImageCard(entry["file_name"], [text], thumbnail, self._tags(parts)))

    def summary(self) -> str:
        counts = ", ".join(f"{self.verdicts[verdict]} {verdict}" for verdict in VERDICTS)
        seen = [f"{self.images} images"] * bool(self.images or not self.frames)
        seen += [f"{self.frames} frames"] * bool(self.frames)
        notes = f"; {self.dropped} frames came too fast and were dropped" * bool(self.dropped)
        notes += f"; {self.flickers} doubtful detections were too brief to count as parts" * bool(self.flickers)
        notes += f"; {self.unread} could not be judged" * bool(self.unread)
        return f"{self.verdicts.total()} parts in {' and '.join(seen)}: {counts}{notes}"

    def write(self, path: Path, template: str = "report.html", **values: Any) -> None:
        """``template`` may extend the report's own, and take ``values``."""
        judged = self.verdicts["good"] + self.verdicts["defective"]
        totals: dict[str, object] = {
            "yield": f"{self.verdicts['good'] / judged:.1%}" if judged else "none",
            "parts": self.verdicts.total(),
            **{verdict: self.verdicts[verdict] for verdict in VERDICTS},
            "images not judged": self.unread,
        }
        histogram = self._scores and charts.histogram(self._scores, self.threshold)
        write_page(
            path, template, report=self, totals=totals, histogram=histogram, references=self._references(), **values
        )

    def _references(self) -> list[tuple[bytes, int, int]]:
        """Each class's good part, with its width and height."""
        if not (self.folder / REFERENCES).is_file():
            return []
        pictures = np.array_split(read_image(self.folder / REFERENCES), len(self.manifest.categories))
        return [(encode_jpeg(picture), picture.shape[1], picture.shape[0]) for picture in pictures]

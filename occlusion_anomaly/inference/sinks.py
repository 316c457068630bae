"""Where a run's results go. A sink is called with each result in turn, and takes the kinds that concern it."""

import json
import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ..io.files import write_bytes, writing
from ..io.output_folder import DRAWINGS, EARLIER, FRAMES, file_stem
from ..io.results import UNFINISHED, Entry, ResultsWriter, rows
from ..io.sources import Source
from ..io.video import VideoWriter
from ..visualization.overlay import draw_parts
from ..visualization.report import Report
from .frame_sources import FrameResult, ImageResult, Result, TrackResult, Unfinished, VideoEnd

logger = logging.getLogger(__name__)

MAX_KEPT_MEGABYTES = 1000
Sink = Callable[[Result], None]


def rows_of(result: Result) -> Iterator[tuple[Entry, bytes | None]]:
    """Its rows in results.csv, each with the part's close-up."""
    if isinstance(result, ImageResult):
        yield from zip(rows(result.entry), result.close_ups, strict=True)
    elif isinstance(result, TrackResult):
        yield result.row, result.close_up
    elif isinstance(result, Unfinished):
        yield UNFINISHED, None


def log_errors(result: Result) -> None:
    if isinstance(result, ImageResult) and "error" in result.entry:
        logger.error("%s: %s", result.source.shown, result.entry["error"])


def print_json_lines(result: Result) -> None:
    for row, _ in rows_of(result):
        with writing("standard output"):
            print(json.dumps(row), flush=True)


def to_files(writer: ResultsWriter, result: Result) -> None:
    if isinstance(result, ImageResult):
        writer.add_entry("images", result.entry)
    elif isinstance(result, TrackResult):
        writer.add_entry("tracks", result.row)
    elif isinstance(result, FrameResult) and not result.inspection.error:
        entry = {**result.inspection.to_json(), "frame": result.frame.number}
        entry["parts"] = [{**part, "part": i} for part, i in zip(entry["parts"], result.ids, strict=True)]
        writer.add_entry("images", entry)
    for row, _ in rows_of(result):
        writer.add_row(row)


def to_report(report: Report, result: Result) -> None:
    for row, picture in rows_of(result):
        if "verdict" in row:
            report.add_part(row, picture, result.photo if isinstance(result, ImageResult | TrackResult) else None)
    if isinstance(result, ImageResult):
        report.add_image(result.entry, result.photo)
    elif isinstance(result, FrameResult):
        report.frames += not result.inspection.error
    elif isinstance(result, VideoEnd):
        report.dropped += result.dropped
        report.flickers += result.flickers


class Drawings:
    """Writes each image, and with ``videos`` each video, with its parts drawn. Close it afterwards."""

    def __init__(self, out: Path, sources: Sequence[Source], videos: bool) -> None:
        self.folder, self.videos = out / DRAWINGS, videos
        self._numbers = {source: number for number, source in enumerate(sources)}
        self._video: VideoWriter | None = None

    def __call__(self, result: Result) -> None:
        if isinstance(result, ImageResult) and result.drawing:
            write_bytes(self._path(result.source, ".jpg"), result.drawing)
        elif isinstance(result, FrameResult) and self.videos:
            self._video = self._video or VideoWriter(self._path(result.source, ".mp4"))
            self._video.write(draw_parts(result.frame.image, result.inspection.parts, result.ids), result.frame.rate)
        elif isinstance(result, VideoEnd):
            self.close()

    def close(self) -> None:
        if self._video:
            self._video.close()
            self._video = None

    def _path(self, source: Source, suffix: str) -> Path:
        return self.folder / f"{self._numbers[source]:05d}_{file_stem(source.name)}{suffix}"


class KeptFrames:
    """Writes the frames that results bring. Past the limit the oldest go, beginning with those of earlier runs."""

    def __init__(self, out: Path, megabytes: float, with_earlier: bool) -> None:
        self.out, self.limit = out, megabytes * 1e6
        earlier = sorted(out.glob(f"{EARLIER}/*/{FRAMES}/*")) if with_earlier else []
        self._files = deque((path, path.stat().st_size) for path in earlier)
        self._size = sum(size for _, size in self._files)

    def __call__(self, result: Result) -> None:
        if not (isinstance(result, ImageResult | TrackResult) and result.kept):
            return
        path, data = self.out / result.kept[0], result.kept[1]
        if path.exists() or len(data) > self.limit:
            return
        self._size += len(data)
        while self._size > self.limit:
            oldest, size = self._files.popleft()
            with writing(oldest):
                oldest.unlink(missing_ok=True)
            self._size -= size
        write_bytes(path, data)
        self._files.append((path, len(data)))

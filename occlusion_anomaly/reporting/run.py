"""Judge a list of sources and write everything that `inspect` leaves behind."""

import json
import logging
import re
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from ..errors import FileError
from ..inspection import Inspection, Inspector
from ..inspection.overlay import draw_parts
from ..inspection.team import Team
from ..io.images import encode_jpeg, resize
from ..io.overlap import in_background
from ..io.results import Entry, ResultsWriter, results_writer, rows
from ..io.sources import Source
from ..io.video import VideoWriter
from ..structures.parts import Part
from ..structures.regions import Region
from .pictures import close_up
from .report import Report

logger = logging.getLogger(__name__)
DRAWINGS = "drawn"
THUMBNAIL_SIDE = 400
Item = TypeVar("Item")


@dataclass(frozen=True)
class Judged:
    """All that is kept of one image."""

    source: Source
    entry: Entry  #: as in results.json
    thumbnail: bytes | None
    close_ups: list[bytes | None]


@dataclass
class Run:
    inspector: Inspector
    out: Path
    max_frames: int | None = None
    draw: bool = True  #: write each image with its parts drawn
    draw_video: bool = False
    stream: bool = False  #: print each row of results.csv as a line of JSON, as soon as it is known
    progress: bool = False
    on_image: Callable[[Judged], None] | None = None

    def __post_init__(self) -> None:
        self.report = Report(self.inspector.folder, self.inspector.manifest)
        self._stop = threading.Event()

    def __call__(self, sources: Sequence[Source], team: Team) -> bool:
        """Whether this is the process that writes the results; it should then write ``report``.

        Ctrl-C keeps what was judged. It is the normal end for a camera; for files it is raised again afterwards.
        """
        drawings = (self.out / DRAWINGS).resolve()
        for source in sources:
            if isinstance(source.location, Path) and source.location.resolve().is_relative_to(drawings):
                raise FileError(source.location, "it lies among the drawings that this run would replace; change --out")
        images = [(number, source) for number, source in enumerate(sources) if source.is_image]
        own = team.share(images)
        results = zip(own, self.inspector.inspect_images(source for _, source in own), strict=True)
        judged = team.gather(in_background(self._finish, self._until_stopped(results)), len(images))
        if team.rank:
            for _ in judged:
                pass
            return False
        with results_writer(self.out) as writer, _stopping_on_signals(self._stop):
            for image in tqdm(judged, "Judging", len(images), unit="image", disable=not (self.progress and images)):
                self._add_image(writer, image)
            for number, source in self._until_stopped(enumerate(sources)):
                if not source.is_image:
                    self._add_video(writer, number, source)
        if self._stop.is_set() and not sources[-1].is_camera:
            self.report.write(self.out / "report.html")
            raise KeyboardInterrupt
        return True

    def _until_stopped(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in () if self._stop.is_set() else items:
            yield item
            if self._stop.is_set():
                return

    def _drawing(self, number: int, source: Source, suffix: str) -> Path:
        stem = re.sub(r"[^\w-]", "_", Path(source.name).stem)[:50]
        (self.out / DRAWINGS).mkdir(parents=True, exist_ok=True)
        return self.out / DRAWINGS / f"{number:05d}_{stem}{suffix}"

    def _finish(self, item: tuple[tuple[int, Source], Inspection]) -> Judged:
        (number, source), result = item
        if result.image is None:
            return Judged(source, result.to_json(), None, [])
        drawing = result.plot()
        if self.draw and not result.error:
            self._drawing(number, source, ".jpg").write_bytes(encode_jpeg(drawing))
        thumbnail = encode_jpeg(resize(drawing, 1 / -(-max(drawing.shape) // THUMBNAIL_SIDE)))
        return Judged(
            source, result.to_json(), thumbnail, [_close_up(Region(0, 0, result.image), p) for p in result.parts]
        )

    def _add_row(self, writer: ResultsWriter, row: Entry, picture: bytes | None = None) -> None:
        writer.add_row(row)
        if "verdict" in row:
            self.report.add_part(row, picture)
        if self.stream:
            print(json.dumps(row), flush=True)

    def _add_image(self, writer: ResultsWriter, image: Judged) -> None:
        if "error" in image.entry:
            logger.error("%s: %s", image.source.location, image.entry["error"])
        writer.add_entry("images", image.entry)
        for row, picture in zip(rows(image.entry), image.close_ups or [None], strict=True):
            self._add_row(writer, row, picture)
        self.report.add_image(image.entry, image.thumbnail)
        if self.on_image:
            self.on_image(image)

    def _add_video(self, writer: ResultsWriter, number: int, source: Source) -> None:
        frames = tqdm(islice(source.frames(), self.max_frames), source.name, unit="frame", disable=not self.progress)
        with closing(VideoWriter(self._drawing(number, source, ".mp4"))) as video:
            for step in self.inspector.inspect_video(source, self._until_stopped(frames)):
                if step.result and step.result.error:
                    named = Source(step.result.file_name, Path(step.result.file_name))
                    self._add_image(writer, Judged(named, step.result.to_json(), None, []))
                elif step.result and step.frame:
                    entry = {**step.result.to_json(), "frame": step.frame.number}
                    entry["parts"] = [{**part, "part": i} for part, i in zip(entry["parts"], step.ids, strict=True)]
                    writer.add_entry("images", entry)
                    self.report.frames += 1
                if self.draw_video and step.result and step.frame:
                    video.write(draw_parts(step.frame.image, step.result.parts, step.ids), step.frame.rate)
                for tracked in step.finished:
                    row = tracked.to_json()
                    writer.add_entry("tracks", row)
                    self._add_row(writer, row, _close_up(tracked.view.surroundings, tracked.part))
        self.report.dropped += step.dropped


def _close_up(surroundings: Region, part: Part) -> bytes | None:
    return None if part.verdict == "good" else encode_jpeg(close_up(surroundings, part))


@contextmanager
def _stopping_on_signals(stop: threading.Event) -> Iterator[None]:
    """Ctrl-C and a service's SIGTERM set ``stop``, so that no entry is half written. A second one is not held back."""
    previous: dict[int, Any] = {}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def handle(*_: object) -> None:
        stop.set()
        restore()

    if threading.current_thread() is threading.main_thread():
        previous = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        restore()

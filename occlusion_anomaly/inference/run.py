"""What `inspect` does: take the results of a list of sources to the sinks."""

import signal
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..io.results import results_writer
from ..io.sources import Source
from ..visualization.report import Report
from .distributed import DistributedContext
from .frame_sources import Result, image_results, until, video_results
from .inspector import Inspector
from .sinks import Drawings, Sink, log_errors, to_files, to_report


@dataclass
class Run:
    inspector: Inspector
    out: Path
    context: DistributedContext = field(default_factory=DistributedContext)
    max_frames: int | None = None
    draw: bool = True  #: write each image with its parts drawn
    draw_video: bool = False
    progress: bool = False

    def __post_init__(self) -> None:
        self.report = Report(self.inspector.folder, self.inspector.manifest)
        self._stop = threading.Event()

    def __call__(self, sources: Sequence[Source], sinks: Sequence[Sink] = ()) -> bool:
        """Whether this is the process that writes the results; it should then write ``report``.

        ``sinks`` get the results too. Ctrl-C keeps what was judged, and is raised again afterwards unless it ended
        a camera that was the last source.
        """
        drawings = Drawings(self.out, sources, self.draw_video)
        images = [source for source in sources if source.is_image]
        videos = [source for source in sources if not source.is_image]
        judged = image_results(self.inspector, images, self.context, self._stop, self.draw)
        if self.context.rank:
            for _ in judged:
                pass
            return False
        current = None
        with results_writer(self.out) as writer, closing(drawings), _stopping_on_signals(self._stop):
            sinks = [log_errors, drawings, partial(to_files, writer), partial(to_report, self.report), *sinks]
            _drain(tqdm(judged, "Judging", len(images), unit="image", disable=not (self.progress and images)), sinks)
            for current in until(self._stop, videos):
                frames = islice(current.frames(), self.max_frames)
                counted = tqdm(frames, current.name, unit="frame", disable=not self.progress)
                _drain(video_results(self.inspector, current, until(self._stop, counted)), sinks)
        if self._stop.is_set() and not (current and current is videos[-1] and current.is_camera):
            self.report.write(self.out / "report.html")
            raise KeyboardInterrupt
        return True


def _drain(results: Iterable[Result], sinks: Sequence[Sink]) -> None:
    for result in results:
        for sink in sinks:
            sink(result)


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

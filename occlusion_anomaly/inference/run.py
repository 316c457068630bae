"""What `inspect` does: take the results of a list of sources to the sinks."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..errors import FileError
from ..io.output_folder import OUTPUTS, REPORT, new_run
from ..io.results import results_writer
from ..io.sources import Source
from ..visualization.report import Report
from .distributed import DistributedContext
from .frame_sources import Result, Unfinished, image_results, until, video_results
from .inspector import Inspector
from .sinks import MAX_KEPT_MEGABYTES, Drawings, KeptFrames, Sink, log_errors, to_files, to_report


@dataclass
class Run:
    inspector: Inspector
    out: Path
    context: DistributedContext = field(default_factory=DistributedContext)
    max_frames: int | None = None
    draw: bool = True  #: write each image with its parts drawn
    draw_video: bool = False
    progress: bool = False
    keep_earlier: bool = False  #: never delete the results of the folder's earlier runs
    kept_megabytes: float = MAX_KEPT_MEGABYTES  #: of frames

    def __post_init__(self) -> None:
        self.report = Report(self.inspector.folder, self.inspector.manifest)
        self.stop = threading.Event()

    def __call__(
        self, sources: Sequence[Source], sinks: Sequence[Sink] = (), finish: Callable[[], None] | None = None
    ) -> bool:
        """Whether this is the process that writes the results. ``sinks`` get them too.

        ``finish`` writes whatever follows from all results, in place of the plain report. However the run ends, what
        was judged is kept. Ctrl-C is raised again afterwards, unless it ended a camera that was the last source.
        """
        outputs = [self.out.resolve() / name for name in OUTPUTS]
        for source in sources:
            if isinstance(source.location, Path) and any(map(source.location.resolve().is_relative_to, outputs)):
                raise FileError(source.location, "it lies among the results that this run would replace; change --out")
        images = [source for source in sources if source.is_image]
        judged = image_results(self.inspector, images, self.context, self.stop, self.draw)
        if self.context.rank:
            for _ in judged:
                pass
            return False
        counted = tqdm(judged, "Judging", len(images), unit="image", disable=not (self.progress and images))
        self.record(chain(counted, self._video_results(sources)), sources, sinks, finish)
        return True

    def record(
        self,
        results: Iterable[Result],
        sources: Sequence[Source],
        sinks: Sequence[Sink] = (),
        finish: Callable[[], None] | None = None,
    ) -> None:
        """Write ``results`` as they come. Ctrl-C and SIGTERM set ``stop``, at which they should end."""
        self.report.describe_input(sources)
        with new_run(self.out, self.keep_earlier):
            self.report.write(self.out / REPORT)  # for a run that is killed
            try:
                self._write(results, sources, sinks)
            except BaseException:
                for sink in (*sinks, lambda _: self.report.write(self.out / REPORT)):
                    with suppress(FileError):  # the first error is the one to report
                        sink(Unfinished())
                raise
            self.report.finished = True
            (finish or partial(self.report.write, self.out / REPORT))()

    def _write(self, results: Iterable[Result], sources: Sequence[Source], sinks: Sequence[Sink]) -> None:
        drawings = Drawings(self.out, sources, self.draw_video)
        frames = KeptFrames(self.out, self.kept_megabytes, self.keep_earlier)
        with results_writer(self.out) as writer, closing(drawings), _stopping_on_signals(self.stop):
            sinks = [partial(to_files, writer), partial(to_report, self.report), log_errors, drawings, frames, *sinks]
            for result in results:
                for sink in sinks:
                    sink(result)

    def _video_results(self, sources: Sequence[Source]) -> Iterator[Result]:
        videos, current = [source for source in sources if not source.is_image], None
        for current in until(self.stop, videos):
            frames = islice(current.frames(self.inspector.manifest.image_quality.frame_size), self.max_frames)
            counted = tqdm(frames, current.name, unit="frame", disable=not self.progress)
            yield from video_results(self.inspector, current, until(self.stop, counted))
        if self.stop.is_set() and not (current and current is videos[-1] and current.is_camera):
            raise KeyboardInterrupt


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

"""Judge a list of sources and write everything that `inspect` leaves behind."""

import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from tqdm import tqdm

from ..errors import FileError
from ..inspection import Inspection, Inspector
from ..io.images import write_image
from ..io.results import results_writer
from ..io.sources import Source
from .drawing import draw_parts
from .report import Report

logger = logging.getLogger(__name__)
DRAWINGS = "drawn"


def inspect_sources(
    inspector: Inspector,
    sources: Sequence[Source],
    out: Path,
    *,
    max_frames: int | None = None,
    draw: bool = True,
    progress: bool = False,
    on_result: Callable[[Source, Inspection], None] | None = None,
) -> Report:
    """Ctrl-C keeps what was judged. It is the normal end for a camera; for files it is raised again afterwards."""
    for source in sources:
        if isinstance(source.location, Path) and source.location.resolve().is_relative_to(out.resolve() / DRAWINGS):
            raise FileError(source.location, "it lies among the drawings that this run would replace; change --out")
    report = Report(inspector.folder.resolve().name, inspector.manifest.calibration)
    total = len(sources) if all(source.is_image for source in sources) else None
    frames = ((source, frame) for source in sources for frame in source.frames(max_frames))
    interrupted = False
    with results_writer(out) as write:
        try:
            for index, (source, frame) in enumerate(tqdm(frames, "Judging", total, unit="image", disable=not progress)):
                result, drawing = inspector.inspect_frame(frame), None
                write(result.to_json())
                # Hours of video would fill the disk, so only its frames with a defective part are drawn.
                wanted = source.is_image or any(part.verdict == "defective" for part in result.parts)
                if result.error:
                    logger.error("%s: %s", source.location if source.is_image else source.name, result.error)
                elif draw and wanted and frame.image is not None:
                    stem = re.sub(r"[^\w-]", "_", Path(source.name).stem)[:50]
                    drawing = Path(DRAWINGS, f"{index:05d}_{stem}.jpg")
                    write_image(out / drawing, draw_parts(frame.image, result.parts))
                report.add(result, drawing)
                if on_result:
                    on_result(source, result)
        except KeyboardInterrupt:
            interrupted = not sources[-1].is_camera
    report.write(out / "report.html")
    if interrupted:
        raise KeyboardInterrupt
    return report

"""The folder that a run writes to. It shows one run, and no file in it is lost that the run does not replace."""

import logging
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import FileError

logger = logging.getLogger(__name__)

DOCUMENT, SHEET, REPORT, DRAWINGS, EARLIER = "results.json", "results.csv", "report.html", "drawn", "earlier"
FRAMES, COCO, COCO_IMAGES, MISTAKES = "kept_frames", "results_coco.json", "coco_images", "mistakes.csv"
OUTPUTS: tuple[str, ...] = (DOCUMENT, SHEET, REPORT, DRAWINGS, FRAMES, COCO, COCO_IMAGES)
OUTPUTS += (MISTAKES, "metrics.json", "anomaly.png", "localization.png")
STATE, LOCK = ".occlusion-anomaly", ".occlusion-anomaly.lock"
SHEET_START = "\ufefffile_name,part,verdict,anomaly_score,reason,".encode()


def file_stem(name: str) -> str:
    """Of a source's name, for the name of an output."""
    return re.sub(r"[^\w-]", "_", Path(name).stem)[:50]


def outputs_among(folder: Path) -> set[str]:
    """The names in ``folder`` that are ours, if a run has written there."""
    ours = (folder / STATE).exists()
    with suppress(OSError), (folder / SHEET).open("rb") as file:  # a copy may lack the hidden file
        ours |= file.read(len(SHEET_START)) == SHEET_START
    return {*OUTPUTS, EARLIER} if ours else set()


@contextmanager
def new_run(folder: Path, keep_earlier: bool = False) -> Iterator[None]:
    """Clear ``folder`` of an earlier run's files, which wait in ``earlier/`` while the block writes the new ones.

    They are deleted once it has ended well, unless they are to be kept, their run was unfinished, or someone has
    changed them since.
    """
    present = [folder / name for name in OUTPUTS if (folder / name).exists() or (folder / name).is_symlink()]
    if present and not outputs_among(folder):
        raise FileError(present[0], "it is no result of ours, and would be overwritten; choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(timeout=0)
    except Timeout:
        raise FileError(folder, "another run is writing there; choose another --out") from None
    with lock:
        replaceable = _as_finished(folder / STATE, present)
        aside = _move_aside(present, folder / EARLIER) if present else None
        if aside and not replaceable:
            logger.warning("The earlier results were unfinished or have been changed, so they are kept in %s.", aside)
        (folder / STATE).write_text("unfinished")
        yield
        (folder / STATE).write_text("finished")
        if aside and replaceable and not keep_earlier:
            shutil.rmtree(aside, ignore_errors=True)
            with suppress(OSError):
                aside.parent.rmdir()


def _as_finished(state: Path, outputs: Sequence[Path]) -> bool:
    if not state.is_file() or state.read_bytes() != b"finished":
        return False
    end = state.stat().st_mtime_ns  # a folder's own time shows that a file was moved into it
    return all(path.lstat().st_mtime_ns <= end for each in outputs for path in (each, *each.glob("*")))


def _move_aside(paths: Sequence[Path], parent: Path) -> Path:
    """All of them or none. Windows does not move a file that another program holds open."""
    parent.mkdir(exist_ok=True)
    aside = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent))
    shutil.copymode(parent, aside)
    for path in paths:
        try:
            path.rename(aside / path.name)
        except OSError as error:
            for moved in aside.iterdir():
                moved.rename(path.with_name(moved.name))
            aside.rmdir()
            raise FileError(path, f"it cannot be replaced: {error.strerror}; is it open in a program?") from None
    return aside

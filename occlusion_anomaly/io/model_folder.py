"""The folder that holds a model: its files, and how it is written without risk to another."""

import hashlib
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from ..errors import FileError
from .files import read_bytes, read_json, write_json
from .manifest import WEIGHTS, Manifest
from .migrations import FORMAT_VERSION, MIGRATIONS

MANIFEST, CONFIG = "model.json", "config.yaml"
PROPOSAL_GRAPH, HEAD_GRAPH = "finder.onnx", "head.onnx"
CONTACT_SHEET, SCENES, REFERENCES, FIT_PAGE = "cutouts.jpg", "scenes.jpg", "references.jpg", "fit.html"
#: What `refine` goes on from.
LIBRARY, HELD_OUT_LIBRARY, PILES, LABELLED = "library.npz", "held_out.npz", "calibration_piles", "labelled_photos"
LAST_CHECKPOINT = "last_checkpoint"  # of Detectron2
FILES = {MANIFEST, CONFIG, WEIGHTS, PROPOSAL_GRAPH, HEAD_GRAPH, CONTACT_SHEET, SCENES, REFERENCES, FIT_PAGE}
FILES |= {LIBRARY, HELD_OUT_LIBRARY, PILES, LABELLED, "weights.safetensors"}


def read_manifest(folder: Path) -> Manifest:
    """A folder of an earlier format is migrated as it is read, and left as it is on disk."""
    path = folder / MANIFEST
    if not path.is_file():
        raise FileError(folder, f"not a model folder: it has no {MANIFEST}" if folder.exists() else "no such folder")
    data = read_json(path)
    try:
        version = data.pop("format_version")
        if version not in range(1, FORMAT_VERSION + 1):
            versions = f"it has format version {version!r} and this release reads up to {FORMAT_VERSION}"
            raise FileError(path, f"{versions}; upgrade occlusion-anomaly")
        for migrate in MIGRATIONS[int(version) - 1 :]:
            data = migrate(data, folder / CONFIG)
        return msgspec.convert(data, Manifest)
    except (KeyError, TypeError, AttributeError, msgspec.ValidationError) as error:
        raise FileError(path, f"an entry is missing or wrong: {error}") from None


def last_checkpoint(folder: Path) -> str | None:
    """The name of the newest weights, if ``folder`` is a Detectron2 trainer's OUTPUT_DIR."""
    path = folder / LAST_CHECKPOINT
    return Path(read_bytes(path).decode(errors="replace").strip()).name if path.is_file() else None


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, **msgspec.to_builtins(manifest)})


def file_digest(path: Path) -> str:
    return hashlib.sha256(read_bytes(path)).hexdigest()


def checksums(folder: Path, weights: str = WEIGHTS) -> dict[str, str]:
    paths = filter(Path.is_file, (folder / name for name in (weights, PROPOSAL_GRAPH, HEAD_GRAPH)))
    return {path.name: file_digest(path) for path in paths}


def read_checked(folder: Path, name: str, manifest: Manifest) -> bytes:
    """A flipped bit in a weight would load without complaint, and change verdicts."""
    data = read_bytes(folder / name)
    if hashlib.sha256(data).hexdigest() != manifest.sha256.get(name):
        raise FileError(folder / name, f"it is damaged, or is not the file that {MANIFEST} was saved with")
    return data


def check_target(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise FileError(folder, "it is a file; the model needs a folder")
    names = {path.name for path in folder.glob("*")}
    if foreign := names - (FILES if MANIFEST in names else set()):
        raise FileError(folder, f"it holds {min(foreign)}, which is no part of a model; choose a new or empty folder")
    if names and not overwrite:
        raise FileError(folder, "it already holds a model; choose another folder, or pass --overwrite")


@contextmanager
def new_model_folder(folder: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield an empty folder that becomes ``folder`` once the block ends. A bad target is refused at the start."""
    check_target(folder, overwrite)
    folder = folder.resolve()
    staging = folder.with_name(f"{folder.name}.{uuid.uuid4().hex[:8]}.partial")
    staging.mkdir(parents=True)
    try:
        yield staging
    except BaseException:
        shutil.rmtree(staging)
        raise
    old = staging.with_suffix(".old")
    try:
        check_target(folder, overwrite)
        if folder.exists():
            folder.rename(old)
        staging.rename(folder)
    except (FileError, OSError) as error:
        if old.exists():
            old.rename(folder)
        raise FileError(staging, f"the new model was left here, since it could not be moved: {error}") from None
    shutil.rmtree(old, ignore_errors=True)

"""The folder that holds a model: its layout, its manifest, and how it is written without risk to another."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..errors import FileError
from .files import read_json, write_json

FORMAT_VERSION = 1
MANIFEST, CONFIG, WEIGHTS, CONTACT_SHEET = "model.json", "config.yaml", "weights.safetensors", "cutouts.jpg"


@dataclass(frozen=True)
class Calibration:
    threshold: float
    false_reject: float  #: the rate that was asked for
    source: str  #: "pasted scenes" or "real piles"
    parts: int  #: distinct good parts behind the threshold

    @property
    def supported_false_reject(self) -> float:
        """The lowest rate that so few parts can vouch for."""
        return 1 / (self.parts + 1)


@dataclass(frozen=True)
class Manifest:
    categories: list[str]
    calibration: Calibration
    training: dict[str, Any]  #: a record for people; nothing reads it


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise FileError(folder, f"not a model folder: it has no {MANIFEST}" if folder.exists() else "no such folder")
    data = read_json(path)
    try:
        if data["format_version"] != FORMAT_VERSION:
            versions = f"it has format version {data['format_version']!r} and this release reads {FORMAT_VERSION}"
            raise FileError(path, f"{versions}; upgrade occlusion-anomaly")
        calibration = Calibration(**data["calibration"])
        if not -1e6 < calibration.threshold < 1e6:
            raise FileError(path, f"its threshold is {calibration.threshold}")
        return Manifest(list(data["categories"]), calibration, data["training"])
    except (KeyError, TypeError) as error:
        raise FileError(path, f"an entry is missing or wrong: {error}") from None


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, **asdict(manifest)})


def _check_target(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise FileError(folder, "it is a file; the model needs a folder")
    names = {path.name for path in folder.glob("*")}
    if foreign := names - ({MANIFEST, CONFIG, WEIGHTS, CONTACT_SHEET} if MANIFEST in names else set()):
        raise FileError(folder, f"it holds {min(foreign)}, which is no part of a model; choose a new or empty folder")
    if names and not overwrite:
        raise FileError(folder, "it already holds a model; choose another folder, or pass --overwrite")


@contextmanager
def new_model_folder(folder: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield an empty folder that becomes ``folder`` once the block ends. A bad target is refused at the start."""
    _check_target(folder, overwrite)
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
        _check_target(folder, overwrite)
        if folder.exists():
            folder.rename(old)
        staging.rename(folder)
    except (FileError, OSError) as error:
        if old.exists():
            old.rename(folder)
        raise FileError(staging, f"the new model was left here, since it could not be moved: {error}") from None
    shutil.rmtree(old, ignore_errors=True)

"""The folder that holds a model: its layout, its manifest, and how it is written without risk to another."""

import hashlib
import math
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..errors import FileError
from .files import read_bytes, read_json, write_json

FORMAT_VERSION = 1
MANIFEST, CONFIG, WEIGHTS, FINDER, HEAD = "model.json", "config.yaml", "weights.safetensors", "finder.onnx", "head.onnx"
CONTACT_SHEET, SCENES, REFERENCES, FIT_PAGE = "cutouts.jpg", "scenes.jpg", "references.jpg", "fit.html"
FILES = {MANIFEST, CONFIG, WEIGHTS, FINDER, HEAD, CONTACT_SHEET, SCENES, REFERENCES, FIT_PAGE}


@dataclass(frozen=True)
class Calibration:
    threshold: float
    false_reject: float  #: the rate that was asked for
    source: str  #: "pasted scenes" or "real piles"
    parts: int  #: distinct good parts behind the threshold
    cover_allowance: float = 0.0  #: see VerdictRule

    @property
    def supported_false_reject(self) -> float:
        """The lowest rate that so few parts can vouch for."""
        return 1 / (self.parts + 1)


@dataclass(frozen=True)
class Conditions:
    """What the training photos looked like. Brightness is grey, from 0 to 255."""

    white_level: int  #: of 16-bit photos, else 0
    floor_brightness: float
    part_brightness: float
    blown_out: float  #: share of pixels
    sharpness: float


@dataclass(frozen=True)
class Graphs:
    """What finder.onnx and head.onnx need around them."""

    precision: str  #: "int8" or "float"
    image_scale: float
    image_format: str
    min_visible: float
    pipeline: dict[str, Any]  #: a `Pipeline`
    score_shift: float = 0.0  #: taken off their anomaly scores, to put them on the PyTorch model's scale
    check: dict[str, float] = field(default_factory=dict)  #: how they compared with it


@dataclass(frozen=True)
class Manifest:
    categories: list[str]
    calibration: Calibration
    conditions: Conditions
    graphs: Graphs | None = None
    sha256: dict[str, str] = field(default_factory=dict)  #: of the weights and the graphs
    trained_piles: list[str] = field(default_factory=list)  #: SHA-256 of the real piles used in training
    training: dict[str, Any] = field(default_factory=dict)  #: a record for people


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise FileError(folder, f"not a model folder: it has no {MANIFEST}" if folder.exists() else "no such folder")
    data = read_json(path)
    try:
        if data["format_version"] != FORMAT_VERSION:
            versions = f"it has format version {data['format_version']!r} and this release reads {FORMAT_VERSION}"
            raise FileError(path, f"{versions}; upgrade occlusion-anomaly")
        calibration, conditions = Calibration(**data["calibration"]), Conditions(**data["conditions"])
        graphs = Graphs(**data["graphs"]) if data["graphs"] else None
        numbers = [calibration.threshold, calibration.false_reject, calibration.parts, calibration.cover_allowance]
        numbers += [graphs.image_scale, graphs.min_visible, graphs.score_shift] if graphs else []
        if not all(map(math.isfinite, [*numbers, *asdict(conditions).values()])):
            raise FileError(path, "one of its numbers is not finite")
        categories = [str(name) for name in data["categories"]]
        return Manifest(
            categories,
            calibration,
            conditions,
            graphs,
            {**data["sha256"]},
            list(data["trained_piles"]),
            data["training"],
        )
    except (KeyError, TypeError) as error:
        raise FileError(path, f"an entry is missing or wrong: {error}") from None


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, **asdict(manifest)})


def file_digest(path: Path) -> str:
    return hashlib.sha256(read_bytes(path)).hexdigest()


def checksums(folder: Path) -> dict[str, str]:
    paths = filter(Path.is_file, (folder / name for name in (WEIGHTS, FINDER, HEAD)))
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

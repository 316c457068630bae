"""A part library as one file, so that `refine` needs neither the photos nor the segmenter."""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import cv2
import msgspec
import numpy as np

from ..errors import FileError
from ..io.files import read_bytes, write_bytes
from ..structures.regions import Region
from .datasets.records import evenly
from .extraction.alignment import Shape
from .extraction.cutouts import Cutout
from .library import PartLibrary, Specimen
from .synthesis.variation import Variation

MAX_BACKGROUNDS = 16


class _Index(msgspec.Struct):
    scale: float
    shapes: list[Shape]
    variations: list[Variation]
    backgrounds: int
    #: File name, x, y, length, class, the angle in its photo, defective.
    specimens: list[tuple[str, int, int, float, int, float, bool]]


def _encoded(suffix: str, images: Sequence[np.ndarray], name: str) -> dict[str, np.ndarray]:
    options = (cv2.IMWRITE_PNG_COMPRESSION, 9) if suffix == ".png" else (cv2.IMWRITE_JPEG_QUALITY, 90)
    return {f"{name}{index}": cv2.imencode(suffix, image, options)[1] for index, image in enumerate(images)}


def save_library(path: Path, library: PartLibrary) -> None:
    cutouts = [specimen.cutout for specimen in library.specimens]
    names = (Path(specimen.file_name).name.encode(errors="replace").decode() for specimen in library.specimens)
    rows = [
        (name, each.region.x, each.region.y, each.length, each.category_id, each.photo_angle, each.defective)
        for name, each in zip(names, cutouts, strict=True)
    ]
    backgrounds = evenly(library.backgrounds, MAX_BACKGROUNDS)
    index = _Index(library.scale, library.shapes, library.variations, len(backgrounds), rows)
    arrays = _encoded(".png", [each.region.pixels for each in cutouts], "cutout")
    arrays |= _encoded(".jpg", backgrounds, "background")
    arrays["index"] = np.frombuffer(msgspec.json.encode(index, enc_hook=lambda number: number.item()), np.uint8)
    buffer = BytesIO()
    np.savez(buffer, **arrays)  # type: ignore[arg-type]
    write_bytes(path, buffer.getbuffer())


def read_library(path: Path) -> PartLibrary:
    try:
        arrays = np.load(BytesIO(read_bytes(path)))
        index = msgspec.json.decode(arrays["index"].tobytes(), type=_Index)
        backgrounds: Any = [cv2.imdecode(arrays[f"background{i}"], cv2.IMREAD_COLOR) for i in range(index.backgrounds)]
        specimens = []
        for i, row in enumerate(index.specimens):
            pixels: Any = cv2.imdecode(arrays[f"cutout{i}"], cv2.IMREAD_UNCHANGED)
            specimens.append(Specimen(row[0], Cutout(Region(row[1], row[2], pixels), *row[3:])))
    except (BadZipFile, EOFError, KeyError, ValueError) as error:
        raise FileError(path, f"it is damaged ({error})") from None
    return PartLibrary(specimens, backgrounds, index.shapes, index.scale, index.variations)

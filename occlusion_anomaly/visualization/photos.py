"""An image as the report shows it: its pixels once, and its parts as outlines that can be chosen and corrected."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ..io.images import encode_jpeg
from ..io.results import Entry
from ..structures.parts import Part
from ..structures.regions import Region
from ..structures.resizing import resize

MAX_SIDE = 1280
PART_KEYS = ("part", "verdict", "category", "reason", "anomaly_score", "visible_fraction", "bbox", "segmentation")


@dataclass(frozen=True, eq=False)
class Photo:
    name: str
    file: str | None  #: what `refine` is to read: an absolute path, or one within the output folder
    size: tuple[int, int]  #: (width, height)
    jpeg: bytes
    parts: list[dict[str, Any]]  #: PART_KEYS, and the SVG paths "outline" and "defect"


def _svg_path(mask: Region | None) -> str:
    lines = [cv2.approxPolyDP(line, 0.8, True)[:, 0] for line in mask.outlines()] if mask else []
    return "".join(
        f"M{line[0, 0]} {line[0, 1]}l{' '.join(map(str, np.diff(line, axis=0).ravel().tolist()))}z"
        for line in lines
        if len(line) > 1
    )


def photo_of(name: str, file: str | None, image: np.ndarray, parts: Sequence[Part], rows: Sequence[Entry]) -> Photo:
    """``rows`` are the ``parts`` as the results have them, with their numbers."""
    shown = [
        {key: row[key] for key in PART_KEYS}
        | {"outline": _svg_path(part.region), "defect": _svg_path(part.defect_region if part.view else None)}
        for part, row in zip(parts, rows, strict=False)
    ]
    jpeg = encode_jpeg(resize(image, min(1, MAX_SIDE / max(image.shape))), 75)
    return Photo(name, file, (image.shape[1], image.shape[0]), jpeg, shown)

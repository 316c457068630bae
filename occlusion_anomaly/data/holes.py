"""Tell a part's holes from highlights and markings that happen to have the floor's colour.

Left open, those would teach the model that a good part may have a hole anywhere.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from ..structures.regions import Region

MIN_SHARE = 0.4  # of the other photos, that must show a true hole too; some may show the part on its side
SAME_PLACE = 0.06  # in the square root of the part's area
SAME_AREA = 2.0  # a factor
MIN_HOLE = 20  # pixels
MAX_FILLED = 0.05  # of the part's area; a larger hole is a gap that closes in some poses


def without_false_holes(masks: Sequence[Region]) -> list[Region]:
    """Fill each hole unless the class's other masks have one of its size, as far from their centre."""
    found = [_holes(mask.pixels) for mask in masks]
    mended = []
    for mask, (labels, own) in zip(masks, found, strict=True):
        seen = sum((abs(own[:, None] - other) < 1).all(2).any(1) for _, other in found) - 1
        fill = np.concatenate([[False, False], seen < MIN_SHARE * (len(masks) - 1)])
        fill &= np.bincount(labels.ravel(), minlength=len(fill)) < MAX_FILLED * mask.area
        mended.append(Region(mask.x, mask.y, mask.pixels | fill[labels]))
    return mended


def without_holes(mask: np.ndarray) -> np.ndarray:
    return _holes(mask)[0] != 1


def _holes(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A map with the holes numbered from 2, and (holes, 2): place and area, in units of their tolerances."""
    padded = np.pad(mask, 1)
    _, labels, stats, centres = cv2.connectedComponentsWithStats((~padded).view(np.uint8), connectivity=4)
    areas = stats[:, cv2.CC_STAT_AREA]  # 0 is the part, and 1 the floor around it
    places = np.linalg.norm(centres[2:] - centres[0], axis=1) / np.sqrt(areas[0])
    return labels[1:-1, 1:-1], np.column_stack([places / SAME_PLACE, np.log(areas[2:]) / np.log(SAME_AREA)])

"""Tell a part's holes from highlights and markings that happen to have the background's colour.

Left open, those would teach the model that a good part may have a hole anywhere.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from ...structures.regions import Region

MIN_SHARE = 0.4  # of the other photos, that must show a true hole too; some may show the part on its side
SAME_PLACE = 0.06  # in the square root of the part's area
OFF_CENTRE = 2  # times that
SAME_AREA = 2.0  # a factor
SAME_LINE = 0.9  # the length of the mean of the doubled directions from the centre
MIN_HOLE = 20  # pixels
MAX_FILLED = 0.05  # of the part's area; a larger hole is a gap that closes in some poses
MAX_HIGHLIGHT = 0.2  # of its area


def without_false_holes(masks: Sequence[Region]) -> list[Region]:
    """Fill each hole unless the class's other masks have one of its size, as far from their centre.

    A round part has the same highlights in every photo. They give themselves away by not turning with it.
    """
    if not masks:
        return []
    maps, measures, angles = zip(*(_holes(mask.pixels) for mask in masks), strict=True)
    everyone, lines = np.concatenate(measures), np.exp(2j * np.concatenate(angles))
    owners = np.repeat(np.arange(len(masks)), list(map(len, measures)))
    mended = []
    for mask, labels, own in zip(masks, maps, measures, strict=True):
        outlines = cv2.findContours(mask.pixels.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        is_round, fill = roundness(max(outlines, key=len)) > 0.9, [False, False]
        for hole, share in zip(own, np.bincount(labels.ravel())[2:] / mask.area, strict=True):
            alike = (abs(everyone - hole) < 1).all(1)
            rare = len(np.unique(owners[alike])) - 1 < MIN_SHARE * (len(masks) - 1)
            stays = is_round and hole[0] > OFF_CENTRE and abs(lines[alike].mean()) > SAME_LINE
            fill.append((rare and share < MAX_FILLED) or (stays and share < MAX_HIGHLIGHT))
        mended.append(Region(mask.x, mask.y, mask.pixels | np.array(fill)[labels]))
    return mended


def without_holes(mask: np.ndarray) -> np.ndarray:
    return _holes(mask)[0] != 1


def roundness(outline: np.ndarray) -> float:
    """The share of the circle around it that an outline fills: 0.64 for a square."""
    return cv2.contourArea(outline) / (np.pi * cv2.minEnclosingCircle(outline)[1] ** 2)


def _holes(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A map with the holes numbered from 2; (holes, 2): place and area in units of their tolerances; directions."""
    padded = np.pad(mask, 1)
    _, labels, stats, centres = cv2.connectedComponentsWithStats((~padded).view(np.uint8), connectivity=4)
    areas = stats[:, cv2.CC_STAT_AREA]  # 0 is the part, and 1 the background around it
    places = (centres[2:] - centres[0]) @ (1, 1j) / np.sqrt(areas[0])
    measures = np.column_stack([abs(places) / SAME_PLACE, np.log(areas[2:]) / np.log(SAME_AREA)])
    return labels[1:-1, 1:-1], measures, np.angle(places)

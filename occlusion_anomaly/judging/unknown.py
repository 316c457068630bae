"""Objects that no part accounts for: foreign ones, loose fragments, and parts too deformed to match a class."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from ..structures import poses
from ..structures.regions import Region, paste_mask, union
from .candidates import Candidate

# Shares of the smallest part's area.
MIN_ALONE = 0.08  # below this, an object is a crumb
MIN_AMONG_OTHERS = 0.6  # below this, it may be what shows of a part under others or beyond the frame
MIN_FOREIGN = 10  # cells; what looks foreign counts from here, though beside a plump part it has a crumb's share
SCORE = 0.15  # under that of any part that was found


def claimed_cells(parts: Sequence[Candidate], to_output: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """uint8 on the foreground's grid: 1 on and beside the parts' masks."""
    to_cells = np.linalg.inv(to_output)
    masks = (Region(part.region.x, part.region.y, part.region.pixels.view(np.uint8)).warped(to_cells) for part in parts)
    return cv2.dilate(union(masks, (0, 0, shape[1], shape[0])), np.ones((3, 3), np.uint8))


def unknown_objects(
    foreground: np.ndarray, claimed: np.ndarray, to_output: np.ndarray, part_area: float, size: tuple[int, int]
) -> list[Candidate]:
    """``foreground`` is what `Finder.search` gives, and ``part_area`` is in its cells."""
    left_over = foreground[0] & (claimed == 0)
    least = min(MIN_FOREIGN, MIN_ALONE * part_area)
    if np.count_nonzero(left_over) < least:
        return []
    crowded = cv2.dilate(claimed, np.ones((5, 5), np.uint8), borderType=cv2.BORDER_CONSTANT, borderValue=(1,)) > 0
    _, objects, stats, _ = cv2.connectedComponentsWithStats(left_over.view(np.uint8))
    found = []
    for index in 1 + np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] >= least):
        x, y, columns, rows, area = stats[index].tolist()
        box = np.s_[y : y + rows, x : x + columns]
        mask = objects[box] == index
        foreign = np.count_nonzero(foreground[1][box] & mask) >= least
        if foreign or area >= (MIN_AMONG_OTHERS if (crowded[box] & mask).any() else MIN_ALONE) * part_area:
            soft = np.pad(mask, 1).astype(np.float32)
            region = paste_mask(soft, to_output @ poses.translation(x - 1, y - 1), size)
            found.append(Candidate(region, 0, SCORE, math.inf, poses.pose_of_mask(mask).angle, accepted=False))
    return [candidate for candidate in found if candidate.region.area]

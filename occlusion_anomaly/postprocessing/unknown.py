"""Objects that no part accounts for: foreign ones, loose fragments, and parts too deformed to match a class."""

from collections.abc import Sequence

import cv2
import numpy as np

from ..structures import poses
from ..structures.regions import paste_mask, union
from .config import PostprocessingConfig
from .detections import Detection


def claimed_cells(
    parts: Sequence[Detection], to_output: np.ndarray, size: tuple[int, int], shape: tuple[int, ...]
) -> np.ndarray:
    """uint8 on the foreground's grid: 1 on and beside the parts' masks, which are in an image of ``size``."""
    masks = union((part.region for part in parts), (0, 0, *size))
    cells = poses.warp(masks, to_output, (shape[1], shape[0]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return cv2.dilate(cells, np.ones((3, 3), np.uint8))


def unknown_objects(
    foreground: np.ndarray,
    claimed: np.ndarray,
    to_output: np.ndarray,
    part_area: float,
    size: tuple[int, int],
    config: PostprocessingConfig,
) -> list[Detection]:
    """``foreground`` is what `ProposalDecoder.search` gives, and ``part_area`` is in its cells."""
    left_over = foreground[0] & (claimed == 0)
    least = min(config.unknown_min_foreign_cells, config.unknown_min_area * part_area)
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
        min_area = config.unknown_min_area_in_pile if (crowded[box] & mask).any() else config.unknown_min_area
        if foreign or area >= min_area * part_area:
            soft = np.pad(mask, 1).astype(np.float32)
            region = paste_mask(soft, to_output @ poses.translation(x - 1, y - 1), size)
            angle = poses.pose_of_mask(mask).angle
            found.append(Detection(region, -1, config.unknown_confidence, {}, angle, accepted=False, unknown=True))
    return [detection for detection in found if detection.region.area]

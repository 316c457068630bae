"""Account for the whole of a part: what is missing must lie under something, and what adjoins it must be another."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from ..structures.morphology import pieces
from ..structures.regions import Region, boxes_meet, union, with_border
from .config import PostprocessingConfig
from .detections import Detection
from .region_of_interest import on_grid

SEAM = 2  # network pixels by which the masks of two parts that meet may lie apart
REACH = 3  # foreground cells; what lies so near a mask adjoins it


def with_gaps_rejected(
    detections: Sequence[Detection],
    part_areas: Sequence[float],
    size: tuple[int, int],
    config: PostprocessingConfig,
    inside: np.ndarray | None,
) -> list[Detection]:
    """A piece counts as covered only under a found object, or beyond the frame. ``part_areas`` are in network pixels.

    A part that barely shows is left hidden, since its amodal mask is a guess. ``inside`` is the region of interest, at
    any resolution.
    """
    taken, result = None, []
    for each in detections:
        if each.view and config.rule.min_calibrated <= each.visible_fraction < 1 - config.max_gap / 2:
            if taken is None:
                taken = union((other.region for other in detections), (0, 0, *size))
                if inside is not None:
                    taken |= ~on_grid(inside, size)
                taken = cv2.dilate(taken, np.ones((2 * round(SEAM * each.view.scale) + 1,) * 2, np.uint8))
            amodal = each.view.amodal_region.clipped(*size)
            gap = replace(amodal, pixels=amodal.pixels & (Region(0, 0, taken).within(amodal.box) == 0))
            if gap.area > config.max_gap * part_areas[each.category_id] * each.view.scale**2:
                each = replace(each.with_defect("missing material", gap), at_best="defective")
        result.append(each)
    return result


def with_excess_noted(
    detections: Sequence[Detection],
    left_over: np.ndarray,
    to_output: np.ndarray,
    part_areas: Sequence[float],
    config: PostprocessingConfig,
) -> list[Detection]:
    """``left_over`` is the foreground that no mask claims, and ``part_areas`` are in its cells.

    A piece of it beside one part alone is a tab that stands out, or what shows of a part underneath.
    """
    result = list(detections)
    least = config.max_excess * min(part_areas)
    if np.count_nonzero(left_over) <= least:
        return result
    boxes = np.reshape([each.region.box for each in detections], (-1, 4))
    for piece in pieces(left_over, least):
        around = cv2.dilate(with_border(piece.pixels, REACH).view(np.uint8), np.ones((2 * REACH + 1,) * 2, np.uint8))
        near = Region(piece.x - REACH, piece.y - REACH, around).warped(to_output)
        close = np.flatnonzero(boxes_meet(boxes, near.box))
        owners = [index for index in close.tolist() if near.shared_area(detections[index].region)]
        owner = result[owners[0]] if len(owners) == 1 else None
        if owner and owner.at_best == "good" and piece.area > config.max_excess * part_areas[owner.category_id]:
            result[owners[0]] = replace(owner, at_best="unsure")
    return result

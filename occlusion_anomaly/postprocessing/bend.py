"""The bend score: how far a part must be bent for its outline to fit the mean outline of the good ones.

A slight bend shows in no one place, so the head misses it. A fit over the whole outline does not.
"""

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from ..structures import poses
from ..structures.parts import UprightView
from ..structures.regions import distance_to
from .config import BEND_SCORE, MeanOutline, PostprocessingConfig
from .detections import Detection

MAX_POINTS, MIN_POINTS = 300, 20
STEPS, DAMPING = 6, 0.05  # of the Gauss-Newton fit
INLIER = 2.0  # pixels; a point that stays further from the mean outline counts less
MARGIN = 24
NO_BEND = 0.5  # pixels; masks are no more exact


def _amodal_mask(view: UprightView) -> np.ndarray:
    return cv2.resize(view.amodal, view.size)


def mean_outline(views: Sequence[UprightView], length: float, symmetry: int) -> MeanOutline:
    """``views`` are of good parts of one class, which is ``length`` long in them."""
    mean, size = np.mean([_amodal_mask(view) for view in views], 0), views[0].size
    turns = (poses.rotation(360 * turn / symmetry, (size[0] / 2, size[1] / 2)) for turn in range(symmetry))
    mean = np.mean([poses.warp(mean, turn, size) for turn in turns], 0)
    lines = cv2.findContours((mean >= mean.max() / 2).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    return MeanOutline(length, tuple(tuple(line.ravel().tolist()) for line in lines))


@lru_cache(64)
def _mean_mask(outline: MeanOutline, size: tuple[int, int]) -> np.ndarray:
    """(H, W) bool, over the crop and its margin."""
    canvas = np.zeros((size[1] + 2 * MARGIN, size[0] + 2 * MARGIN), np.uint8)
    return cv2.fillPoly(canvas, [np.reshape(each, (-1, 2)) + MARGIN for each in outline.polygons], (1,)) > 0


def area_ratio(view: UprightView, outline: MeanOutline) -> float:
    """Of the part's amodal mask to the mean good one."""
    share = np.count_nonzero(view.amodal > 0.5) / view.amodal.size
    mean_area = int(np.count_nonzero(_mean_mask(outline, view.size)))
    return float(share * view.size[0] * view.size[1] / max(1, mean_area))


@lru_cache(64)
def _distance_field(outline: MeanOutline, size: tuple[int, int]) -> np.ndarray:
    """(H, W, 3) over the crop and its margin: the signed distance from the outline, and its gradient."""
    mask = _mean_mask(outline, size)
    distance = cv2.GaussianBlur(distance_to(mask) - distance_to(~mask), (0, 0), 1)
    return np.dstack([distance, *np.gradient(distance)[::-1]])


def bend(view: UprightView, outline: MeanOutline, image_size: tuple[int, int]) -> float:
    """By how many pixels of the crop the part's ends lie off the tangent at its middle.

    Position, size, slant and taper are fitted too, so that they are not taken for a bend.
    """
    lines = cv2.findContours((_amodal_mask(view) > 0.5).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    points = np.concatenate([np.zeros((0, 1, 2)), *lines])[:, 0] + 0.5
    points = points[:: len(points) // MAX_POINTS + 1]
    in_image = poses.apply(view.matrix, points)
    points = points[((in_image > 3) & (in_image < np.subtract(image_size, 3))).all(1)]
    if len(points) < MIN_POINTS:
        return 0.0
    x, y = (2 * points - view.size).T / outline.length
    along = np.column_stack([np.ones_like(x), x, y])
    across = np.column_stack([along, x * y, x * x * y, x * x])
    field, values = _distance_field(outline, view.size), np.zeros(9)
    for _ in range(STEPS):
        moved = points + np.column_stack([along @ values[:3], across @ values[3:]]) + (MARGIN - 0.5)
        columns, rows = np.array(moved.T[:, None], np.float32, order="C")
        found = cv2.remap(field, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        distance, normal_x, normal_y = found[0].T
        jacobian = np.hstack([normal_x[:, None] * along, normal_y[:, None] * across])
        weighted = jacobian.T / (1 + (distance / INLIER) ** 2)
        values -= np.linalg.solve(weighted @ jacobian + DAMPING * np.eye(9), weighted @ distance + DAMPING * values)
    return abs(float(values[-1]))


def with_bend_score(detection: Detection, config: PostprocessingConfig, size: tuple[int, int]) -> Detection:
    if not (detection.view and config.outlines and BEND_SCORE in config.rule.weights):
        return detection
    score = float(np.log(NO_BEND + bend(detection.view, config.outlines[detection.category_id], size)))
    return detection.with_score(BEND_SCORE, score, "shape", detection.region, config)

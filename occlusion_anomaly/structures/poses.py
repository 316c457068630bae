"""Poses and the affine maps between an image and a part's upright frame.

Points are continuous (x, y) with y down: pixel [row, column] has its centre at (column + 0.5, row + 0.5).
Angles are degrees, counter-clockwise as seen on screen. A matrix is a 3x3 affine map of such points.
A part is *upright* when its axis points along +x.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

_IDENTITY = np.eye(3)


class Pose(NamedTuple):
    """The centre, direction and length in pixels that a part has, or would have if it were whole."""

    x: float
    y: float
    angle: float
    length: float


def translation(x: float, y: float) -> np.ndarray:
    matrix = _IDENTITY.copy()
    matrix[0, 2], matrix[1, 2] = x, y
    return matrix


def scaling(x: float, y: float) -> np.ndarray:
    return np.array([[x, 0, 0], [0, y, 0], [0, 0, 1.0]])


def rotation(angle: float, centre: tuple[float, float] = (0, 0)) -> np.ndarray:
    """The paper's equation 1."""
    matrix = _IDENTITY.copy()
    matrix[:2] = cv2.getRotationMatrix2D(centre, angle, 1)
    return matrix


def apply(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Map (N, 2) points."""
    return points @ matrix[:2, :2].T + matrix[:2, 2]


def crop_to_image(pose: Pose, size: tuple[int, int], length: float) -> np.ndarray:
    """Map an upright crop of ``size`` (width, height), in which the part is ``length`` long, into the image."""
    scale = pose.length / length
    centred = scaling(scale, scale) @ translation(-size[0] / 2, -size[1] / 2)
    return translation(pose.x, pose.y) @ rotation(pose.angle) @ centred


_TO_INDICES, _FROM_INDICES = translation(-0.5, -0.5)[:2], translation(0.5, 0.5)  # OpenCV's centres are whole numbers


def warp(
    pixels: np.ndarray,
    matrix: np.ndarray,
    size: tuple[int, int],
    interpolation: int = cv2.INTER_LINEAR,
    border: int = cv2.BORDER_CONSTANT,
    fill: Sequence[float] = (0,),
) -> np.ndarray:
    """Draw ``pixels`` through ``matrix`` on a new image of ``size`` (width, height)."""
    between_indices = _TO_INDICES @ matrix @ _FROM_INDICES
    return cv2.warpAffine(pixels, between_indices, size, flags=interpolation, borderMode=border, borderValue=fill)


def bounds(matrix: np.ndarray, box: tuple[float, float, float, float]) -> tuple[int, int, int, int]:
    """The whole pixels (x, y, width, height) that hold the mapped ``box`` (x, y, width, height)."""
    x, y, width, height = box
    columns, rows = (
        [a * across + b * down + c for across in (x, x + width) for down in (y, y + height)]
        for a, b, c in matrix[:2].tolist()
    )
    left, top = math.floor(min(columns)), math.floor(min(rows))
    return left, top, max(1, math.ceil(max(columns)) - left), max(1, math.ceil(max(rows)) - top)


def pose_of_mask(mask: np.ndarray, aspect: float = 0) -> Pose:
    """The pose of a non-empty mask's principal axis, pointing at its heavier end.

    The length is at least ``aspect`` times the width, so that the mask fits a crop of that shape.
    """
    pixels = np.ascontiguousarray(mask, bool).view(np.uint8)
    moments = cv2.moments(pixels)
    centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
    angle = -np.degrees(np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"])) / 2
    points = np.concatenate(cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0])[:, 0] + 0.5
    upright = apply(rotation(-angle), points - centroid)
    low, high = upright.min(0), upright.max(0)
    middle, (length, width) = (low + high) / 2, high - low + 1
    x, y = (centroid + apply(rotation(angle), middle[None])[0]).tolist()
    return Pose(x, y, float(angle + 180 * (middle[0] > 0)) % 360, float(max(length, aspect * width)))

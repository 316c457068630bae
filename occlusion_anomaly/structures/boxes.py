"""Boxes at any angle."""

from typing import NamedTuple

import cv2
import numpy as np

from . import poses
from .poses import Pose
from .regions import Region

MAX_SKEW = 0.03  # of the box's diagonal; label files round their numbers


class OrientedBox(NamedTuple):
    """Its centre, and the direction of its longer side, as in ``poses``."""

    x: float
    y: float
    angle: float
    length: float
    width: float

    @classmethod
    def around(cls, points: np.ndarray) -> "OrientedBox":
        """The smallest one that holds (N, 2) points."""
        (x, y), (first, second), angle = cv2.minAreaRect(np.asarray(points, np.float32))
        return cls(x, y, -angle - 90 * (second > first), max(first, second), min(first, second))

    @classmethod
    def of_mask(cls, mask: Region) -> "OrientedBox":
        box = cls.around(cv2.findNonZero(mask.pixels.astype(np.uint8)).reshape(-1, 2) + np.add(mask.box[:2], 0.5))
        return box._replace(length=box.length + 1, width=box.width + 1)

    @property
    def pose(self) -> Pose:
        return Pose(self.x, self.y, self.angle, self.length)

    @property
    def corners(self) -> np.ndarray:
        """(4, 2)"""
        own = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (self.length / 2, self.width / 2)
        return poses.apply(poses.translation(self.x, self.y) @ poses.rotation(self.angle), own)

    @property
    def is_upright(self) -> bool:
        return abs((self.angle + 45) % 90 - 45) < 0.1


def is_box(polygon: np.ndarray) -> bool:
    """Whether (N, 2) points are the corners of a rectangle, or of one that was stretched along with its image."""
    if len(polygon) == 5 and np.allclose(polygon[0], polygon[-1]):
        polygon = polygon[:4]
    if len(polygon) != 4:
        return False
    skew = np.linalg.norm(polygon[0] + polygon[2] - polygon[1] - polygon[3])
    return bool(skew <= MAX_SKEW * np.linalg.norm(polygon[0] - polygon[2]))


def box_corners(x: float, y: float, width: float, height: float, angle: float = 0) -> np.ndarray:
    """(4, 2), of a box with its top left corner at (x, y) that is then turned about its centre."""
    return OrientedBox(x + width / 2, y + height / 2, angle, width, height).corners

"""Give the parts of one class a common upright pose, and find how symmetric they are."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ...structures import poses
from ...structures.poses import Pose
from ...structures.regions import Region, opaque

ANGLES, RADII = 360, 32  # of the polar pictures that are compared
ROUND = 24  # the symmetry of a part without an angle
MAX_ORDER = 8  # a part that repeats more often, such as a gear, counts as round
LARGE = 0.85  # the quantile of the parts' extents that is taken for their class's, so that long ones fit its crop
SAME_WAY = 0.6  # the length of the mean of the photos' directions


@dataclass(frozen=True)
class Shape:
    """A class's extent along and across its axis, and how many times it looks the same in a full turn."""

    length: float
    width: float
    symmetry: int


def align(good: Sequence[Region], defective: Sequence[Region] = ()) -> tuple[list[Pose], Shape]:
    """Poses that put the same features of all parts (BGRA) in the same place. Only good ones set the shape."""
    parts, count = [*good, *defective], len(good)
    points = [np.argwhere(opaque(part.pixels))[:, ::-1] + (part.x + 0.5, part.y + 0.5) for part in parts]
    centroids = [each.mean(0) for each in points]
    pictures = np.stack([_polar(*each) for each in zip(parts, points, centroids, strict=True)])
    typical = int(np.argsort([len(each) for each in points[:count]])[count // 2])
    template = pictures[typical]
    spectra = np.fft.rfft(pictures, axis=1)
    for _ in range(3):
        shifts = np.fft.irfft((spectra * np.fft.rfft(template, axis=0).conj()).sum((2, 3)), axis=1).argmax(1)
        turned = np.stack([np.roll(picture, -shift, 0) for picture, shift in zip(pictures, shifts, strict=True)])
        template = turned[:count].mean(0)
    symmetry = _symmetry(turned[:count])
    # Markings that face the same way in every photo may be the lamp's doing, and would not turn with a part in a pile.
    if abs(np.exp(2j * np.pi * symmetry * shifts[:count] / ANGLES).mean()) > SAME_WAY:
        symmetry = max(symmetry, _symmetry(turned[:count, ..., 3:]))

    # Polar rows run clockwise on screen.
    angles = poses.pose_of_mask(opaque(parts[typical].pixels)).angle - (shifts - shifts[typical]) * 360 / ANGLES
    upright = [poses.apply(poses.rotation(-a), p - c) for p, c, a in zip(points, centroids, angles, strict=True)]
    low = np.quantile([each.min(0) for each in upright[:count]], 1 - LARGE, axis=0)
    high = np.quantile([each.max(0) for each in upright[:count]], LARGE, axis=0)
    middle = (low + high) / 2 if symmetry == 1 else np.zeros(2)  # a symmetric part turns about its centroid
    length, width = (2 * np.maximum(high - middle, middle - low) + 1).tolist()
    if symmetry == ROUND:
        length = width = max(length, width)
    found = []
    for centroid, angle in zip(centroids, angles, strict=True):
        x, y = centroid + poses.apply(poses.rotation(angle), middle[None])[0]
        found.append(Pose(float(x), float(y), float(angle % 360), length))
    return found, Shape(length, width, symmetry)


def _polar(part: Region, points: np.ndarray, centroid: np.ndarray) -> np.ndarray:
    """(ANGLES, RADII, 4): outline and markings around the centroid, at a size-independent scale."""
    radius = 2.2 * np.sqrt(((points - centroid) ** 2).sum(1).mean()) + 1
    pixels = part.pixels.astype(np.float32) / 255
    alpha = pixels[..., 3:]
    markings = (pixels[..., :3] - (pixels[..., :3] * alpha).sum((0, 1)) / alpha.sum()) * alpha
    picture = cv2.GaussianBlur(np.dstack([markings, alpha]), (0, 0), radius / RADII / 2)
    centre = centroid[0] - part.x - 0.5, centroid[1] - part.y - 0.5
    polar = cv2.warpPolar(picture, (RADII, ANGLES), centre, radius, cv2.INTER_LINEAR | cv2.WARP_FILL_OUTLIERS)
    return polar * np.sqrt(np.arange(RADII, dtype=np.float32) + 0.5)[:, None]  # outer rings have more area


def _symmetry(pictures: np.ndarray) -> int:
    """A turn is a symmetry when it changes the mean part little more than parts differ among themselves."""
    template = pictures.mean(0)
    power = (abs(np.fft.fft(template, axis=0)) ** 2).sum((1, 2))
    spread = ((pictures - template) ** 2).mean() / (template**2).mean()

    def repeats(order: int) -> bool:
        phases = np.outer(np.arange(order) * 2 * np.pi / order, np.fft.fftfreq(ANGLES, 1 / ANGLES))
        return bool((2 * (1 - np.cos(phases)) @ power).max() / power.sum() <= min(3 * spread, 0.2) + 0.02)

    order = next(filter(repeats, range(ANGLES // 4, 0, -1)))
    return order if order <= MAX_ORDER else ROUND

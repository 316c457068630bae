"""Synthetic objects that are no part, so that the model learns to tell when something else lies on the belt."""

import cv2
import numpy as np

from ...structures.regions import Region, opaque
from ..extraction.cutouts import FOREIGN, Cutout, box_around
from .sampling import any_colour, either_sign, log_uniform, pick, smooth_noise


def foreign_object(part: Cutout, background: np.ndarray) -> Cutout:
    """A chip of ``part``, or a union of rods, discs and shards up to its length.

    Those are of its material, of any other, or near the colour of the ``background``, where only their texture shows.
    """
    if np.random.rand() < 0.25:
        return _chip(part)
    side = max(16, int(part.length * log_uniform(0.25, 1.0)))
    alpha, flatness = np.zeros((side, side), np.uint8), log_uniform(0.15, 1)
    for _ in range(pick((1, 1, 2, 3))):
        points = (side * (0.5 + np.random.uniform(-0.42, 0.42, (6, 2)) * (1, flatness))).astype(np.int32)
        thickness, form = max(4, int(side * log_uniform(0.04, 0.2))), np.random.randint(3)
        if form == 0:
            cv2.polylines(alpha, [points[: pick((2, 3, 4))]], False, (255,), thickness, cv2.LINE_AA)
        elif form == 1:
            radii = np.maximum(4, side * np.random.uniform(0.15, 0.4) * np.array([1, flatness])).astype(int).tolist()
            cv2.ellipse(alpha, (side // 2,) * 2, radii, 0, 0, 360, (255,), pick((cv2.FILLED, thickness)), cv2.LINE_AA)
        else:
            cv2.fillPoly(alpha, [cv2.convexHull(points)], (255,), cv2.LINE_AA)
    own = part.region.pixels[..., :3][opaque(part.region.pixels)]
    first, second = (
        own[np.random.randint(len(own))] if np.random.rand() < 0.35 else any_colour((0, 15, 70), (10, 245))
        for _ in range(2)
    )
    if np.random.rand() < 0.35:
        first = background + np.random.normal(0, 12) + np.random.standard_normal(3) * pick((0, 12))
        second = first + np.random.uniform(25, 70) * either_sign()
    blend = np.clip(0.3 + np.random.rand() * smooth_noise(alpha.shape, log_uniform(2, side / 2)), 0, 1)[..., None]
    depth = cv2.distanceTransform(alpha, cv2.DIST_L2, 3)
    light = 1 - np.random.uniform(-0.2, 0.6) * np.exp(-depth / log_uniform(1, 6))
    ribs = np.sin(np.arange(side) / log_uniform(0.6, 4)) * pick((0, 0, 0.15, 0.3))
    colours = (first * (1 - blend) + second * blend) * (light + ribs)[..., None]
    pixels = np.dstack([np.clip(colours, 0, 255).astype(np.uint8), alpha])
    return Cutout(Region(-side // 2, -side // 2, pixels), side, FOREIGN, np.random.uniform(0, 360))


def _chip(part: Cutout) -> Cutout:
    """A slice or a wedge that is too little of it to be found as a part."""
    pixels = part.region.pixels.copy()
    rows, columns = np.indices(pixels.shape[:2])
    cuts, share = pick((1, 2)), np.random.uniform(0.05, 0.22)
    for _ in range(cuts):
        x, y = np.random.standard_normal(2) * pixels.shape[1::-1]
        along = columns * x + rows * y
        if opaque(pixels).any():
            pixels[along < np.quantile(along[opaque(pixels)], 1 - share ** (1 / cuts)), 3] = 0
    chip = pixels[box_around(pixels[..., 3])].copy()
    return Cutout(Region(-chip.shape[1] // 2, -len(chip) // 2, chip), part.length, FOREIGN, part.photo_angle)

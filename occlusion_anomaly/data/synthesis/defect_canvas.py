"""What every kind of synthetic defect works on."""

from collections.abc import Callable

import cv2
import numpy as np

from ...structures.regions import opaque
from ..extraction.cutouts import Cutout, padded
from .sampling import log_uniform, smooth_noise

#: New BGRA pixels, and a bool mask of where a viewer could tell the difference.
Damaged = tuple[np.ndarray, np.ndarray]
Kind = Callable[["DefectCanvas"], Damaged]


class DefectCanvas:
    """A padded copy of a cut-out, with the measures that the kinds of defect share."""

    def __init__(self, cutout: Cutout, room: float = 0.15) -> None:
        """``room`` is how far, in lengths, a piece may move out of the cut-out's box."""
        self.length = cutout.length
        self.pad = int(room * cutout.length) + 2
        self.pixels = padded(cutout.region.pixels, self.pad)
        self.mask = opaque(self.pixels)
        self.points = cv2.findNonZero(self.mask.view(np.uint8)).reshape(-1, 2).astype(np.float32)
        self.size = float(np.sqrt(len(self.points)))
        height, width = self.mask.shape
        self.x, self.y = np.arange(width, dtype=np.float32)[None], np.arange(height, dtype=np.float32)[:, None]

    def point(self, on_edge: bool) -> np.ndarray:
        if not on_edge:
            return self.points[np.random.randint(len(self.points))]
        outlines = cv2.findContours(self.mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
        edge = np.concatenate(outlines)[:, 0]
        return edge[np.random.randint(len(edge))].astype(np.float32)

    def roughness(self) -> np.ndarray:
        cell = max(2.0, log_uniform(0.03, 0.3) * self.size)
        return smooth_noise(self.mask.shape, cell) * (cell * np.random.uniform(0, 0.35))

    def beyond(self, *shares: float, crosswise: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """Signed distance from a line that has a share of the part on its positive side, and a point on it.

        Of several ``shares``, that is taken at which the part is thinnest, and so weakest.
        Long parts mostly give way across their length, and the more surely the higher ``crosswise`` is.
        """
        stretch = self.points.std(0) + 1e-3
        direction = np.random.standard_normal(2) * stretch ** (crosswise + np.random.rand())
        direction = (direction / np.linalg.norm(direction)).astype(np.float32)
        along = self.points @ direction
        offset = min(np.quantile(along, 1 - np.array(shares)), key=lambda each: np.sum(abs(along - each) < 2))
        pivot = self.points[abs(along - offset) <= abs(along - offset).min() + 1].mean(0)
        return self.x * direction[0] + self.y * direction[1] - np.float32(offset), pivot

    def blob(self, centre: np.ndarray, radius: float, softness: float = 1) -> np.ndarray:
        """Coverage, 0 to 1, of an uneven ellipse."""
        angle, stretch = np.random.uniform(0, np.pi), log_uniform(1, 1.8)
        cos, sin, x, y = float(np.cos(angle)), float(np.sin(angle)), self.x - centre[0], self.y - centre[1]
        distance = np.hypot((x * cos + y * sin) / stretch, (y * cos - x * sin) * stretch)
        distance += smooth_noise(self.mask.shape, max(2, radius * 0.7)) * (radius * np.random.uniform(0, 0.3))
        return np.clip((radius - distance) / softness + 0.5, 0, 1)

    def removed(self, coverage: np.ndarray) -> Damaged:
        pixels = self.pixels.copy()
        pixels[..., 3] = pixels[..., 3] * (1 - coverage)
        if np.random.rand() < 0.4:  # a broken face catches the light differently
            face = cv2.GaussianBlur((coverage * self.mask).astype(np.float32), (0, 0), np.random.uniform(0.8, 2))
            pixels[..., :3] = np.clip(pixels[..., :3] * (1 + np.random.uniform(-1, 0.7) * face[..., None]), 0, 255)
        return pixels, self.mask & (coverage > 0.5)

    def painted(self, colours: np.ndarray, coverage: np.ndarray) -> Damaged:
        pixels, near = self.pixels.copy(), coverage > 0
        old, new = pixels[near, :3], np.broadcast_to(colours, (*near.shape, 3))[near]
        pixels[near, :3] = np.clip(old + (new - old.astype(np.float32)) * coverage[near, None], 0, 255)
        return pixels, self.difference(pixels)

    def difference(self, pixels: np.ndarray) -> np.ndarray:
        change = cv2.absdiff(pixels, self.pixels)
        colour = np.maximum(np.maximum(change[..., 0], change[..., 1]), change[..., 2])
        return opaque(change) | ((colour > 16) & self.mask & opaque(pixels))


def coordinates(places: np.ndarray, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The x and y of complex numbers that count from ``origin``."""
    return (places.real + origin[0]).astype(np.float32), (places.imag + origin[1]).astype(np.float32)

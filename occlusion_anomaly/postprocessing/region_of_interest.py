"""The part of the frame that is inspected. What lies outside it counts as beyond the frame."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from ..errors import InputError
from ..structures.regions import Region
from .detections import Detection


def blanked_outside(image: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """A copy with the typical colour of ``inside`` (bool) everywhere else, so that nothing there has any effect."""
    if inside.shape != image.shape[:2]:
        sizes = (
            f"it is {image.shape[1]}x{image.shape[0]}, but the model's region is {inside.shape[1]}x{inside.shape[0]}"
        )
        raise InputError(f"{sizes}; give `calibrate --region` a mask of this size")
    step = max(1, min(inside.shape) // 64)
    sample = image[::step, ::step][inside[::step, ::step]]
    colour = np.median(sample if len(sample) else image[inside], axis=0).astype(np.uint8)
    return cv2.copyTo(image, inside.view(np.uint8), np.tile(colour, (*inside.shape, 1)))


def clipped_to(detections: Sequence[Detection], inside: np.ndarray | None) -> Sequence[Detection]:
    if inside is None:
        return detections
    masks = (replace(d.region, pixels=d.region.pixels & Region(0, 0, inside).within(d.region.box)) for d in detections)
    return [replace(each, region=mask.tight()) for each, mask in zip(detections, masks, strict=True) if mask.area]


def on_grid(inside: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """The region at another (width, height)."""
    return cv2.resize(inside.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT) > 0

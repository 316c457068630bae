"""A part's mask, from the segmenter's extent and from colour. Each sees what the other misses.

The segmenter knows that a nail's dark side or a fork's highlight belongs to it, but it fills thin gaps and takes in
shadows. Colour is exact wherever the part differs from the background.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from ...structures.boxes import OrientedBox
from ...structures.morphology import closed, opened, pieces
from ...structures.regions import Region, distance_to, union
from ...structures.resizing import resize
from .foreground import MAX_NOISE, Foreground, find_foreground
from .holes import without_holes
from .segmenter import Extent

WORKING_SIZE = 900  # a larger part's surroundings are shrunk to this
MAX_MISSED = 0.03  # of the extent; if colour misses no more, it has seen the whole part
MAX_CLUTTER = 0.45  # of the ring around the extent; if colour takes more for foreground, it is of no use


def surroundings(image: np.ndarray, box: OrientedBox) -> Region:
    """The pixels around a box that the segmenter and `outline_candidates` need."""
    corners, margin = box.corners, max(16, box.length / 2)
    left, top = np.maximum(0, corners.min(0) - margin).astype(int).tolist()
    right, bottom = np.maximum(0, corners.max(0) + margin).astype(int).tolist()
    return Region(left, top, image[top:bottom, left:right].copy())


def outline_candidates(pixels: Region, rough: Region, extent: Extent | None) -> list[Region]:
    """Masks in the photo, likeliest first. Without an ``extent``, it is what colour finds within ``rough``."""
    scale = min(1, WORKING_SIZE / max(pixels.pixels.shape))
    image = resize(pixels.pixels, scale)

    def resized(mask: np.ndarray, size: Sequence[int]) -> np.ndarray:
        return cv2.resize(mask * np.uint8(255), size) > 127

    colour = find_foreground(image)
    guide = resized((extent.mask if extent else rough).within(pixels.box), image.shape[1::-1])
    if not guide.any():
        return []
    if colour.noise <= MAX_NOISE and colour.tinted_shade[guide].mean() < 0.5:  # else the part itself has that hue
        colour, guide = colour._replace(mask=colour.mask & ~colour.tinted_shade), guide & ~colour.tinted_shade
    if extent:
        masks = _combined(image, colour, guide, extent.tolerance * scale)
    else:
        masks = [colour.mask & (distance_to(guide) < 3)]
    found = (resized(_without_specks(mask), pixels.pixels.shape[1::-1]) for mask in masks if mask.any())
    return [Region(pixels.x, pixels.y, mask).tight() for mask in found if mask.any()]


def _combined(image: np.ndarray, colour: Foreground, extent: np.ndarray, tolerance: float) -> list[np.ndarray]:
    away = distance_to(extent)
    ring = (away > tolerance) & (away < 4 * tolerance + 2)
    exact = colour.mask & (away < 2 * tolerance + 1)
    cluttered = colour.noise > MAX_NOISE or colour.mask[ring].sum() > MAX_CLUTTER * ring.sum()
    if cluttered or exact[extent].mean() < 0.2:
        return [extent]
    hull = without_holes(closed(exact, 4 * tolerance))
    missed = opened(extent & ~hull, 0.6 * tolerance)

    # Colour leads. It gains only what is plainly no background, such as a dark chip in a biscuit's edge.
    by_colour = exact | opened(extent & ~exact & ~colour.shade, tolerance)

    # The extent leads. The background floods into its gaps, until it meets an edge.
    markers = np.zeros(extent.shape, np.int32)
    markers[(away > tolerance) | (~extent & ~hull)] = 1
    markers[exact | missed] = 2
    markers = np.pad(markers, 1, mode="edge")  # OpenCV gives the outermost pixels to neither side
    flooded = cv2.watershed(cv2.copyMakeBorder(image, 1, 1, 1, 1, cv2.BORDER_REPLICATE), markers)[1:-1, 1:-1]
    by_extent = exact | (extent & opened(flooded == 2, 1))
    by_extent |= extent & (flooded < 0) & closed(by_extent, 1)

    whole = len(pieces(closed(exact, 1), 0.02 * exact.sum())) == 1
    colour_suffices = whole and missed.sum() <= MAX_MISSED * extent.sum()
    return [by_colour, by_extent, extent] if colour_suffices else [by_extent, extent]


def _without_specks(mask: np.ndarray) -> np.ndarray:
    kept = pieces(closed(mask, 1), 0.03 * mask.sum())
    return mask & (union(kept, (0, 0, *mask.shape[::-1])) > 0)

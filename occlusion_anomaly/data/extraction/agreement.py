"""Check the cut-outs of one class against each other.

One that lacks what the others have would teach the model that a good part may lack it too.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ...structures import poses
from ...structures.boxes import OrientedBox
from ...structures.morphology import closed
from ...structures.regions import Region
from .alignment import align
from .holes import without_holes

SIZES = ("length", "width", "area")
SHAPES = ("solidity", "outline", "overlap")
NEIGHBOUR = 0.15  # the difference in the logarithm of size within which two objects are of one size
GRID = 96  # the side of the picture in which shapes are compared
MIN_SHAPE_IOU = 0.72  # of the typical cut-out with their mean shape, if they show one kind of part
#: Between those two outlines, in the square root of the area. Piles of plump parts overlap much, but differ by more.
MAX_SHAPE_DISTANCE = 0.022


class Tolerance(NamedTuple):
    """How far a measure may lie from the group's median: ``spreads`` robust standard deviations, within bounds."""

    spreads: float
    least: tuple[float, ...]  #: for SIZES and SHAPES, in their logarithms
    most: tuple[float, ...] = (0.45, 0.6, 0.7, 0.3, 0.14, 0.35)


#: Good parts may differ much before a cut-out is in doubt. Among unsorted ones, any odd one may be defective.
SORTED = Tolerance(3.5, (0.22, 0.35, 0.35, 0.12, 0.1, 0.15))
UNSORTED = Tolerance(3.0, (0.06, 0.06, 0.1, 0.02, 0.06, 0.03))


class Group(NamedTuple):
    """The typical measures of the parts that are alike."""

    centre: np.ndarray
    limits: np.ndarray

    def holds(self, measures: np.ndarray) -> np.ndarray:
        """(N,) bool"""
        return (abs(measures - self.centre) <= self.limits).all(-1)

    def cause(self, measures: np.ndarray) -> str:
        """Why one object is not of the group."""
        excess = abs(measures - self.centre) / self.limits
        index = int(np.argmax(excess[: len(SIZES)] if excess[: len(SIZES)].max() > 1 else excess))
        name, ratio = (*SIZES, *SHAPES)[index], np.exp(measures[index] - self.centre[index])
        if name not in SIZES:
            return "its outline is unlike the others': a piece or a gap is missing, or something is attached"
        guess = "parts that touch" if ratio > 1 else "a broken or partly seen part"
        return f"it has {ratio:.2f} times the usual {name}: {guess}, or a photo at another scale"


def size_measures(masks: Iterable[Region]) -> np.ndarray:
    """(N, 3): the logarithms of SIZES."""
    return np.log([(*OrientedBox.of_mask(mask)[3:], mask.area) for mask in masks]).reshape(-1, 3)


def main_group(measures: np.ndarray, tolerance: Tolerance, members: np.ndarray | None = None) -> Group:
    """It grows from ``members``, or from the objects of one size that together cover the most.

    By area, specks count for little however many they are. By likeness, so do piles.
    """
    count = measures.shape[1]
    if members is None:
        seeds = measures[:: len(measures) // 500 + 1]
        alike = (abs(seeds[:, None, :3] - measures[:, :3]) < (NEIGHBOUR, 2 * NEIGHBOUR, 2 * NEIGHBOUR)).all(2)
        members = alike[np.argmax((alike.sum(1) - 0.999) * np.exp(seeds[:, 2]))]
    for _ in range(5):
        centre = np.quantile(measures[members], 0.5, axis=0)
        spread = 1.48 * np.median(abs(measures[members] - centre), axis=0)
        group = Group(centre, np.clip(tolerance.spreads * spread, tolerance.least[:count], tolerance.most[:count]))
        if not (held := group.holds(measures)).any():
            break
        members = held
    return group


def shape_measures(parts: Sequence[Region], typical: np.ndarray) -> np.ndarray:
    """(N, 3): the logarithms of SHAPES, for BGRA parts. The overlap is with the mean of the ``typical`` (bool) ones."""
    order = np.argsort(~typical, kind="stable")
    count, ordered = int(typical.sum()), [parts[index] for index in order]
    found, _ = align(ordered[:count], ordered[count:])
    masks = [part.opaque() for part in ordered]
    pictures = np.array([_normalised(mask, pose.angle) for mask, pose in zip(masks, found, strict=True)])
    mean = pictures[:count].mean(0) > 0.5
    # A flat part that lands on its other side is its own mirror image.
    sides = [(each & mean).sum((1, 2)) / (each | mean).sum((1, 2)) for each in (pictures, pictures[:, ::-1])]
    rows = np.column_stack([[_convexity(mask) for mask in masks], np.max(sides, axis=0)])
    return np.log(np.maximum(rows, 1e-3))[np.argsort(order)]


def _normalised(mask: Region, angle: float) -> np.ndarray:
    """Upright, without holes and thin gaps, and at unit spread along and across, so that only its shape is left."""
    filled = without_holes(closed(mask.pixels, 0.02 * max(mask.pixels.shape)))
    points = np.argwhere(filled)[:, ::-1] + 0.5
    level = poses.rotation(-angle) @ poses.translation(*-points.mean(0))
    zoom = GRID / 7 / (poses.apply(level, points).std(0) + 0.3)
    matrix = poses.translation(GRID / 2, GRID / 2) @ poses.scaling(*zoom) @ level
    return poses.warp(filled * np.uint8(255), matrix, (GRID, GRID)) > 127


def _convexity(mask: Region) -> tuple[float, float]:
    """Its area and its outline's length, against its convex hull's. A lost tine or gap shortens the outline."""
    outlines = cv2.findContours(mask.pixels.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    outlines = [each for each in outlines if cv2.contourArea(each) > 0.005 * mask.area] or outlines
    hull = cv2.convexHull(np.concatenate(outlines))
    smooth = (cv2.approxPolyDP(each, max(1.5, 0.008 * max(mask.pixels.shape)), True) for each in outlines)
    length = sum(cv2.arcLength(each, True) for each in smooth)
    return mask.area / (cv2.contourArea(hull) + 1), length / (cv2.arcLength(hull, True) + 1)


def _plumpness(mask: Region) -> float:
    """The square root of its area over its outline's length: 0.28 for a disc."""
    outlines = cv2.findContours(mask.pixels.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return math.sqrt(sum(map(cv2.contourArea, outlines))) / (sum(cv2.arcLength(each, True) for each in outlines) + 1)


class Agreement(NamedTuple):
    chosen: list[int]  #: for each object, which of its candidates to use
    causes: list[str | None]  #: for each object, why it is left out
    overlap: float  #: see MIN_SHAPE_IOU
    distance: float  #: see MAX_SHAPE_DISTANCE


def agree(candidates: Sequence[Sequence[Region]], tolerance: Tolerance) -> Agreement:
    """Each object has BGRA ``candidates``, likeliest first. One that is unlike the others is mended by its next."""
    parts = [part for own in candidates for part in own]
    starts = np.cumsum([0, *map(len, candidates)])
    firsts, sizes = starts[:-1], size_measures(part.opaque() for part in parts)
    typical = np.zeros(len(parts), bool)
    typical[firsts] = main_group(sizes[firsts], tolerance).holds(sizes[firsts])
    typical[0] |= not typical.any()
    measures = np.hstack([sizes, shape_measures(parts, typical)])
    group = main_group(measures[firsts], tolerance, typical[firsts])
    measures[:, -1] = np.minimum(measures[:, -1], group.centre[-1])  # no shape is too much like the mean
    holds = np.split(group.holds(measures), starts[1:-1])
    causes = [None if own.any() else group.cause(measures[first]) for own, first in zip(holds, firsts, strict=True)]
    overlap = np.exp(group.centre[-1])
    distance = (1 - overlap) * np.median([_plumpness(parts[index].opaque()) for index in np.flatnonzero(typical)])
    return Agreement([int(own.argmax()) for own in holds], causes, overlap, distance)

"""Masks that store only the box they occupy, so that cost follows the part's size and not the image's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from . import poses

Slices = tuple[slice, slice]


@dataclass(frozen=True, eq=False)
class Region:
    """``pixels`` (H, W) or (H, W, C) with its top left corner at (x, y). It may reach outside the image."""

    x: int
    y: int
    pixels: np.ndarray

    @property
    def box(self) -> tuple[int, int, int, int]:
        """(x, y, width, height)"""
        return self.x, self.y, self.pixels.shape[1], self.pixels.shape[0]

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.pixels))

    @cached_property
    def deepest(self) -> tuple[int, int]:
        """(x, y) of the pixel of a bool mask that is furthest from its outline."""
        x, y = cv2.minMaxLoc(cv2.distanceTransform(with_border(self.pixels, 1).view(np.uint8), cv2.DIST_L2, 5))[3]
        return self.x + x - 1, self.y + y - 1

    def outlines(self) -> list[np.ndarray]:
        """(N, 2) each: the pixels along a bool mask's outlines and holes, without those on straight stretches."""
        lines = cv2.findContours(
            self.pixels.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(self.x, self.y)
        )
        return [line[:, 0] for line in lines[0]]

    def overlap(self, box: Sequence[int]) -> tuple[Slices, Slices]:
        """Indices of the common area, into ``pixels`` and into an array that covers ``box``. They may be empty."""
        x, y, width, height = box
        left, top = max(self.x, x), max(self.y, y)
        right = max(left, min(self.x + self.pixels.shape[1], x + width))
        bottom = max(top, min(self.y + self.pixels.shape[0], y + height))
        own = slice(top - self.y, bottom - self.y), slice(left - self.x, right - self.x)
        return own, (slice(top - y, bottom - y), slice(left - x, right - x))

    def within(self, box: tuple[int, int, int, int]) -> np.ndarray:
        """A new array that covers ``box``, zero where the region does not reach."""
        canvas = np.zeros((box[3], box[2], *self.pixels.shape[2:]), self.pixels.dtype)
        own, other = self.overlap(box)
        canvas[other] = self.pixels[own]
        return canvas

    def clipped(self, width: int, height: int) -> "Region":
        return Region(max(self.x, 0), max(self.y, 0), self.pixels[self.overlap((0, 0, width, height))[0]])

    def tight(self) -> "Region":
        """The same bool or uint8 mask in its smallest box."""
        x, y, width, height = cv2.boundingRect(self.pixels.view(np.uint8))
        return Region(self.x + x, self.y + y, self.pixels[y : y + height, x : x + width].copy())

    def pose(self, aspect: float = 0) -> poses.Pose:
        """The `poses.pose_of_mask` of a non-empty mask, in the image."""
        pose = poses.pose_of_mask(self.pixels, aspect)
        return pose._replace(x=pose.x + self.x, y=pose.y + self.y)

    def opaque(self) -> "Region":
        """The bool mask of BGRA pixels."""
        return Region(self.x, self.y, opaque(self.pixels))

    def shared_area(self, other: "Region") -> int:
        own, theirs = self.overlap(other.box)
        return int(np.count_nonzero(self.pixels[own] & other.pixels[theirs]))

    def warped(self, matrix: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> "Region":
        x, y, width, height = poses.bounds(matrix, self.box)
        local = poses.translation(-x, -y) @ matrix @ poses.translation(self.x, self.y)
        return Region(x, y, poses.warp(self.pixels, local, (width, height), interpolation))

    def rle(self, width: int, height: int) -> dict[str, Any]:
        """The boolean mask as compressed COCO RLE, for an image of that size."""
        inside = self.clipped(width, height)
        by_column = with_border(inside.pixels.T, 1)
        changes = by_column.ravel()[1:] != by_column.ravel()[:-1]
        columns, rows = np.divmod(np.flatnonzero(changes), by_column.shape[1])
        flips, repeats = np.unique((columns - 1 + inside.x) * height + rows + inside.y, return_counts=True)
        flips = flips[(repeats == 1) & (flips < width * height)]  # a run may go on in the next column
        runs = np.diff(flips, prepend=0, append=width * height).tolist()
        encoded = coco_mask.frPyObjects({"size": [height, width], "counts": runs}, height, width)
        return {"size": [height, width], "counts": encoded["counts"].decode()}


def with_border(mask: np.ndarray, width: int) -> np.ndarray:
    """Zeros around an (H, W) array. For a small one, np.pad takes several times as long."""
    padded = np.zeros((mask.shape[0] + 2 * width, mask.shape[1] + 2 * width), mask.dtype)
    padded[width : width + mask.shape[0], width : width + mask.shape[1]] = mask
    return padded


def opaque(pixels: np.ndarray) -> np.ndarray:
    """Where BGRA pixels are more than half opaque."""
    return pixels[..., 3] > 127


def union(masks: Iterable[Region], box: Sequence[int]) -> np.ndarray:
    """uint8 over ``box`` (x, y, width, height): 1 where any of the masks, bool or 0 and 1, is set."""
    canvas = np.zeros((box[3], box[2]), np.uint8)
    for mask in masks:
        own, there = mask.overlap(box)
        canvas[there] |= mask.pixels[own]
    return canvas


def paste_mask(
    probabilities: np.ndarray, matrix: np.ndarray, size: tuple[int, int] | None = None, level: float = 0.5
) -> Region:
    """Where a map, drawn through ``matrix``, is above ``level``: within a frame of ``size``, if given."""
    x, y, width, height = cv2.boundingRect((probabilities > level).view(np.uint8))
    near = Region(0, 0, probabilities).within((x - 1, y - 1, width + 2, height + 2))
    soft = Region(x - 1, y - 1, near).warped(matrix)
    soft = soft.clipped(*size) if size else soft
    return Region(soft.x, soft.y, soft.pixels > level).tight()


class RegionList:
    """Regions as a field of Detectron2's Instances, which indexes its fields with tensors."""

    def __init__(self, regions: Iterable[Region]) -> None:
        self.regions = list(regions)

    def __len__(self) -> int:
        return len(self.regions)

    def __iter__(self) -> Iterator[Region]:
        return iter(self.regions)

    def __getitem__(self, index: Any) -> "RegionList":
        """Select by a slice, by indices or by a boolean mask."""
        if isinstance(index, slice):
            return RegionList(self.regions[index])
        chosen = np.atleast_1d(index.tolist() if hasattr(index, "tolist") else index)
        return RegionList(self.regions[i] for i in (np.flatnonzero(chosen) if chosen.dtype == bool else chosen))

    @staticmethod
    def cat(lists: Iterable["RegionList"]) -> "RegionList":
        return RegionList(region for regions in lists for region in regions)

    def to_masks(self, width: int, height: int) -> np.ndarray:
        """(N, height, width) bool"""
        masks = np.zeros((len(self), height, width), bool)
        for mask, region in zip(masks, self.regions, strict=True):
            own, there = region.overlap((0, 0, width, height))
            mask[there] = region.pixels[own]
        return masks


def distance_to(mask: np.ndarray) -> np.ndarray:
    """Each pixel's distance to the nearest one of a bool mask."""
    return cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 3)


def joined_masks(masks: Sequence[Region]) -> Region:
    """The union of bool masks, in the box that holds them."""
    boxes = np.array([mask.box for mask in masks])
    (x, y), (right, bottom) = boxes[:, :2].min(0).tolist(), (boxes[:, :2] + boxes[:, 2:]).max(0).tolist()
    return Region(x, y, union(masks, (x, y, right - x, bottom - y)).view(bool))


def boxes_meet(boxes: np.ndarray, box: Sequence[int] | np.ndarray) -> np.ndarray:
    """(N,) bool: which of ``boxes`` (N, 4) overlap ``box``. All are (x, y, width, height)."""
    (x, y, width, height), (left, top, wide, high) = boxes.T, box
    return (x < left + wide) & (y < top + high) & (x + width > left) & (y + height > top)

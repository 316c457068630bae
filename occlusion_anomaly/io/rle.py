"""COCO's three forms of mask. Errors are ValueErrors that finish the sentence "the annotation ..."."""

from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from ..structures.regions import Region


def _runs(counts: str | bytes) -> np.ndarray:
    """The run lengths of compressed RLE. pycocotools trusts them, and would write past its buffer."""
    codes = np.frombuffer(counts.encode() if isinstance(counts, str) else counts, np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes < 32)  # each number is 5-bit digits, lowest first; 32 marks that more follow
    digits = np.diff(ends, prepend=-1)
    if not len(ends) or codes[-1] >= 32 or codes.min() < 0 or codes.max() > 63 or digits.max() > 6:
        raise ValueError("has a damaged RLE mask")
    starts = ends - digits + 1
    runs = np.add.reduceat((codes & 31) << 5 * (np.arange(len(codes)) - starts.repeat(digits)), starts)
    runs -= (codes[ends] >= 16) << 5 * digits
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()  # later runs are stored as differences
    return runs


def _checked_runs(rle: dict[str, Any], width: int, height: int) -> np.ndarray:
    if list(rle["size"]) != [height, width]:
        raise ValueError(f"has a mask of size {rle['size']} in an image of size {[height, width]}")
    runs = np.array(rle["counts"], float) if isinstance(rle["counts"], list) else _runs(rle["counts"])
    if runs.ndim != 1 or runs.sum() != width * height or (runs < 0).any() or (runs % 1).any():
        raise ValueError("has run lengths that do not add up to the image's area")
    return runs.astype(np.int64)


def as_polygons(segmentation: Any) -> list[np.ndarray]:
    """Each (N, 2), from a list of polygons or from a single flat one. Those of under three points are dropped."""
    polygons = segmentation if segmentation is not None else []
    if len(polygons) and np.isscalar(polygons[0]):
        polygons = [polygons]
    flat = [np.asarray(polygon, float).ravel() for polygon in polygons if np.size(polygon) >= 6]
    if any(len(each) % 2 or not np.isfinite(each).all() for each in flat):
        raise ValueError("has a polygon that is not a list of x, y pairs in pixels")
    return [each.reshape(-1, 2) for each in flat]


def _merged(rles: list[dict[str, Any]]) -> dict[str, Any]:
    """The union of polygons, in which one that lies wholly inside another is its hole."""
    areas = np.array([coco_mask.area(rle) for rle in rles], float)
    inside = (coco_mask.iou(rles, rles, [True] * len(rles)) >= 0.999) & (areas[:, None] < 0.98 * areas)
    if not inside.any():
        return coco_mask.merge(rles)
    mask = np.zeros(rles[0]["size"], np.uint8, order="F")
    for index in np.argsort(-areas):
        mask[decode_mask(rles[index], *mask.shape[::-1])] = 1 - inside[index].sum() % 2
    return coco_mask.encode(mask)


def to_rle(segmentation: Any, width: int, height: int) -> dict[str, Any]:
    """Compressed RLE from polygons or either kind of RLE."""
    if isinstance(segmentation, dict):
        runs = _checked_runs(segmentation, width, height).tolist()
        rle = coco_mask.frPyObjects({"size": [height, width], "counts": runs}, height, width)
    else:
        if not (polygons := as_polygons(segmentation)):
            raise ValueError("has no mask; to train on boxes, register the labels with register_dataset")
        if not all(np.abs(polygon).max() < 10 * max(width, height) for polygon in polygons):
            raise ValueError("has a polygon that is not a list of x, y pairs in pixels")
        rle = _merged(coco_mask.frPyObjects([polygon.ravel().tolist() for polygon in polygons], height, width))
    return {"size": [height, width], "counts": rle["counts"].decode()}


def decode_region(segmentation: Any, width: int, height: int) -> Region:
    """The mask in its tight box. Only the columns that it touches are ever filled."""
    rle = segmentation if isinstance(segmentation, dict) else to_rle(segmentation, width, height)
    runs = _checked_runs(rle, width, height)
    runs = runs[: len(runs) // 2 * 2]  # without the last run of zeros
    if not runs[1::2].any():
        return Region(0, 0, np.zeros((0, 0), bool))
    left, runs[0] = divmod(int(runs[0]), height)
    runs = np.append(runs, -runs.sum() % height)
    turned = Region(0, left, (np.arange(len(runs)) % 2 > 0).repeat(runs).reshape(-1, height)).tight()
    return Region(turned.y, turned.x, turned.pixels.T.copy())


def decode_mask(segmentation: Any, width: int, height: int) -> np.ndarray:
    """(H, W) bool"""
    return decode_region(segmentation, width, height).within((0, 0, width, height))

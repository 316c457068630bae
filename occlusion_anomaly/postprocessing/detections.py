"""From overlapping detections to one verdict per object."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import cv2
import numpy as np

from ..structures.parts import Part, Reason, UprightView
from ..structures.regions import Region, boxes_meet, joined_masks, paste_mask
from .config import PostprocessingConfig

UNCOVERED = 0.98
NO_SOFT_MASK = 0.15  # how sure an unknown object counts of its pixels: less than a part, more than a part in doubt


@dataclass(frozen=True)
class Detection:
    """A detection before duplicates are removed and verdicts given, in the pixels of the output image."""

    region: Region
    category_id: int
    score: float
    anomaly_scores: Mapping[str, float]  #: by name; the `VerdictRule` weighs them
    angle: float
    visible_fraction: float = 1.0
    #: False if no class accepts it. It then gives way to any accepted detection of the same object.
    accepted: bool = True
    reason: Reason = "unknown object"  #: why, should it be defective
    view: UprightView | None = None
    unknown: bool = False  #: it is like no part, so it has no anomaly scores
    #: The probabilities (2, h, w) of the visible and the amodal mask, and the matrix from their grid to the image.
    soft_masks: tuple[np.ndarray, np.ndarray] | None = None
    at_best: Literal["good", "unsure", "defective"] = "good"  #: whatever its scores

    def with_defect(self, reason: Reason, place: Region) -> "Detection":
        """With another reason and defect map than the head's."""
        assert self.view
        soft = replace(place, pixels=place.pixels * np.float32(1)).warped(np.linalg.inv(self.view.grid_to_image))
        rows, columns = self.view.defects.shape
        heat = cv2.dilate(soft.within((0, 0, columns, rows)), np.ones((3, 3), np.uint8))
        return replace(self, reason=reason, view=replace(self.view, defects=8 * heat - 4))

    def with_score(
        self, name: str, score: float, reason: Reason, place: Region, config: PostprocessingConfig
    ) -> "Detection":
        """With one more anomaly score. If that is what rejects the part, its ``reason`` and ``place`` are given."""
        scored = replace(self, anomaly_scores={**self.anomaly_scores, name: score})
        decides = scored.is_rejected(config) and not self.is_rejected(config)
        return scored.with_defect(reason, place) if decides else scored

    def is_rejected(self, config: PostprocessingConfig) -> bool:
        score = config.rule.score_so_far(self.anomaly_scores, self.visible_fraction)
        return self.at_best == "defective" or score > config.rule.threshold


def mask_nms(detections: Sequence[Detection], config: PostprocessingConfig) -> list[Detection]:
    """One detection per object, across classes. Masks decide, since the boxes of crossing parts coincide."""
    ranked = sorted(detections, key=lambda each: (each.accepted, each.score), reverse=True)
    iou_thresh = config.mask_nms_thresh
    areas = [detection.region.area for detection in ranked]
    boxes = np.reshape([detection.region.box for detection in ranked], (-1, 4))
    kept = np.zeros(len(ranked), bool)
    for i, detection in enumerate(ranked):
        near = np.flatnonzero(kept & boxes_meet(boxes, boxes[i]))
        shared = {j: detection.region.shared_area(ranked[j].region) for j in near}
        if not areas[i] or any(common > iou_thresh * (areas[i] + areas[j] - common) for j, common in shared.items()):
            continue
        # An accepted object may lie within one of another class, like a fork on a table.
        rivals = (j for j in shared if ranked[j].category_id == detection.category_id or not detection.accepted)
        kept[i] = sum(shared[j] for j in rivals) <= config.max_claimed * areas[i]
    return [ranked[i] for i in np.flatnonzero(kept)]


def with_fuller_mask(detection: Detection, size: tuple[int, int], config: PostprocessingConfig) -> Detection:
    """In a crowd the head doubts which pixels are a part's. `without_overlaps` takes back those that are another's."""
    if (
        not detection.soft_masks
        or detection.visible_fraction > UNCOVERED
        or config.unclaimed_mask_thresh >= config.mask_thresh
    ):
        return detection
    (visible, amodal), matrix = detection.soft_masks
    more = paste_mask(np.minimum(visible / (2 * config.unclaimed_mask_thresh), amodal), matrix, size)
    return replace(detection, region=joined_masks([detection.region, more])) if more.area else detection


def without_overlaps(detections: Sequence[Detection], size: tuple[int, int]) -> list[Detection]:
    """Give each pixel that several masks claim to the one that is surest of it."""
    frame, claims = (0, 0, *size), np.zeros(size[::-1], np.uint8)
    boxes = [each.region.overlap(frame)[1] for each in detections]
    for each, box in zip(detections, boxes, strict=True):
        claims[box] += each.region.pixels
    found = [
        np.flatnonzero((claims[box] > 1) & each.region.pixels) for each, box in zip(detections, boxes, strict=True)
    ]
    if not any(map(len, found)):
        return list(detections)
    best, owners, places = np.zeros(claims.size, np.float32), np.zeros(claims.size, np.int32), []
    for index, (each, indices) in enumerate(zip(detections, found, strict=True)):
        rows, columns = np.divmod(indices, each.region.box[2])
        x, y = columns + each.region.x, rows + each.region.y
        own, sureness = y * size[0] + x, 1 + _probabilities(each, x + 0.5, y + 0.5)
        wins = sureness > best[own]
        best[own[wins]], owners[own[wins]] = sureness[wins], index
        places.append(own)
    result = []
    for index, (each, indices, own) in enumerate(zip(detections, found, places, strict=True)):
        lost = owners[own] != index
        if lost.any():
            pixels = each.region.pixels.copy()
            pixels.flat[indices[lost]] = False
            each = replace(each, region=replace(each.region, pixels=pixels).tight())
        result.append(each)
    return [each for each in result if each.region.area]


def _probabilities(detection: Detection, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if detection.soft_masks is None or not len(x):
        return np.full(len(x), NO_SOFT_MASK, np.float32)
    (soft, _), matrix = detection.soft_masks
    columns, rows = ((a * x + b * y + c).astype(int) for a, b, c in np.linalg.inv(matrix)[:2].tolist())
    return soft.take(np.ravel_multi_index((rows, columns), soft.shape, "clip"))


def judge(detection: Detection, config: PostprocessingConfig, categories: Sequence[str], size: tuple[int, int]) -> Part:
    rule, unknown = config.rule, detection.unknown
    if unknown:
        anomaly_score = rule.threshold + config.unknown_margin
    else:
        anomaly_score = rule.anomaly_score(detection.anomaly_scores, detection.visible_fraction)
    if detection.at_best != "good":  # the score stays in step with the verdict
        limit = rule.threshold - rule.unsure_margin * (detection.at_best == "unsure")
        anomaly_score = max(anomaly_score, math.nextafter(limit, math.inf))
    verdict = rule.verdict(anomaly_score, detection.visible_fraction)
    return Part(
        verdict=verdict,
        anomaly_score=anomaly_score,
        reason=detection.reason if verdict == "defective" else None,
        category="unknown" if unknown else categories[detection.category_id],
        category_id=len(categories) if unknown else detection.category_id,
        score=detection.score,
        angle=detection.angle,
        visible_fraction=detection.visible_fraction,
        region=detection.region,
        image_size=size,
        view=detection.view,
        unknown=unknown,
        anomaly_scores=detection.anomaly_scores,
    )

"""From overlapping detections to one verdict per object."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..structures.parts import Part, Reason, UprightView, VerdictRule
from ..structures.regions import Region

MAX_CLAIMED = 0.55  # a detection is a duplicate when better ones have this share of its pixels
UNKNOWN_MARGIN = 10.0  # how far above the threshold an object scores that is like no part


@dataclass(frozen=True)
class Candidate:
    """A detection before duplicates are removed and verdicts given, in the pixels of the output image."""

    region: Region
    category_id: int
    score: float
    anomaly_score: float  #: infinite for an object that is like no part
    angle: float
    visible_fraction: float = 1.0
    #: False if no class accepts it. It then gives way to any accepted detection of the same object.
    accepted: bool = True
    reason: Reason = "unknown object"  #: why, should it be defective
    view: UprightView | None = None


def distinct(candidates: Sequence[Candidate], iou_thresh: float) -> list[Candidate]:
    """One candidate per object, across classes. Masks decide, since the boxes of crossing parts coincide."""
    ranked = sorted(candidates, key=lambda each: (each.accepted, each.score), reverse=True)
    areas = [candidate.region.area for candidate in ranked]
    boxes = np.reshape([candidate.region.box for candidate in ranked], (-1, 4))
    low, high, kept = boxes[:, :2], boxes[:, :2] + boxes[:, 2:], np.zeros(len(ranked), bool)
    for i, candidate in enumerate(ranked):
        near = np.flatnonzero(kept & ((low < high[i]) & (high > low[i])).all(1))
        shared = {j: candidate.region.shared_area(ranked[j].region) for j in near}
        if not areas[i] or any(common > iou_thresh * (areas[i] + areas[j] - common) for j, common in shared.items()):
            continue
        # An accepted object may lie within one of another class, like a fork on a table.
        rivals = (j for j in shared if ranked[j].category_id == candidate.category_id or not candidate.accepted)
        kept[i] = sum(shared[j] for j in rivals) <= MAX_CLAIMED * areas[i]
    return [ranked[i] for i in np.flatnonzero(kept)]


def judged(candidate: Candidate, rule: VerdictRule, categories: Sequence[str], size: tuple[int, int]) -> Part:
    """Without ``categories``, a class is named by its number."""
    unknown = candidate.anomaly_score == math.inf
    own = rule.allowing_for_cover(candidate.anomaly_score, candidate.visible_fraction)
    anomaly_score = rule.threshold + UNKNOWN_MARGIN if unknown else own
    verdict = rule(anomaly_score, candidate.visible_fraction)
    name = categories[candidate.category_id] if categories else str(candidate.category_id)
    return Part(
        verdict=verdict,
        anomaly_score=anomaly_score,
        reason=candidate.reason if verdict == "defective" else None,
        category="unknown" if unknown else name,
        category_id=candidate.category_id,
        score=candidate.score,
        angle=candidate.angle,
        visible_fraction=candidate.visible_fraction,
        region=candidate.region,
        image_size=size,
        view=candidate.view,
        unknown=unknown,
    )

"""Join the pieces of one broken part, each of which may have been proposed as a part of its own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..structures.regions import Region, union
from .config import PostprocessingConfig
from .detections import Detection
from .proposal_decoder import ProposalDecoder, along_and_across, wrapped


def join_fragments(
    detections: Sequence[Detection], decoder: ProposalDecoder, scale: float, config: PostprocessingConfig
) -> list[Detection]:
    """``scale`` is output pixels per network pixel. Only defective pieces join, and the whole is defective too."""

    def anomaly_score(each: Detection) -> float:
        return config.rule.anomaly_score(each.anomaly_scores, each.visible_fraction)

    joined: list[Detection] = []
    defective: list[int] = []
    for part in detections:
        if anomaly_score(part) > config.rule.threshold:
            index = next((i for i in defective if _one_part(joined[i], part, decoder, scale, config)), None)
            if index is not None:
                first = joined[index]
                region = _union(first.region, part.region)
                joined[index] = replace(max(first, part, key=anomaly_score), region=region, score=first.score)
                continue
            defective.append(len(joined))
        joined.append(part)
    return joined


def _one_part(
    first: Detection, second: Detection, decoder: ProposalDecoder, scale: float, config: PostprocessingConfig
) -> bool:
    length, width, period = decoder.class_table[:, first.category_id] * (scale, scale, 1)
    if first.category_id != second.category_id or abs(first.region.x - second.region.x) > 2 * length:
        return False
    assert first.view is not None
    assert second.view is not None
    x, y = np.subtract(first.view.centre, second.view.centre)
    along, across = along_and_across(x, y, np.array(first.angle))
    distance = np.hypot(along / length, across / width)
    turn = abs(wrapped(np.array(first.angle - second.angle), period))
    if distance >= config.fragment_max_distance or turn > config.fragment_max_angle:
        return False
    shared = first.region.shared_area(second.region)
    # Two parts never show in the same pixels. Where both claim some, each takes the other piece for what covers it.
    smaller = min(first.region.area, second.region.area)
    contested = distance < config.fragment_overlap_distance and shared > config.fragment_overlap * smaller
    whole = sum(each.region.area / (1 if contested else each.visible_fraction) for each in (first, second))
    return whole - shared < config.fragment_max_area * decoder.areas[first.category_id] * scale**2


def _union(first: Region, second: Region) -> Region:
    boxes = np.array([first.box, second.box])
    (x, y), (right, bottom) = boxes[:, :2].min(0).tolist(), (boxes[:, :2] + boxes[:, 2:]).max(0).tolist()
    return Region(x, y, union((first, second), (x, y, right - x, bottom - y)).view(bool))

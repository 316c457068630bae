"""Decide which pieces of a broken part are one object."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..structures.morphology import pieces
from ..structures.regions import Region, boxes_meet, distance_to, joined_masks, with_border
from .config import PostprocessingConfig
from .detections import Detection
from .proposal_decoder import ProposalDecoder, along_and_across, wrapped

MAX_REPEATED = 0.75  # the share of a piece that may show the same place of the part as the other does


def join_fragments(
    detections: Sequence[Detection], decoder: ProposalDecoder, scale: float, config: PostprocessingConfig
) -> list[Detection]:
    """``scale`` is output pixels per network pixel. Only defective pieces join, and the whole is defective too."""

    def anomaly_score(each: Detection) -> float:
        return config.rule.score_so_far(each.anomaly_scores, each.visible_fraction)

    joined: list[Detection] = []
    centres = np.full((len(detections), 2), np.inf)  # of the defective ones among those
    for part in detections:
        if part.view and part.is_rejected(config):
            reach = config.fragment_max_distance * decoder.lengths[part.category_id] * scale
            near = np.flatnonzero(np.hypot(*(centres - part.view.centre).T) <= reach).tolist()
            index = next((i for i in near if _one_part(joined[i], part, decoder, scale, config)), None)
            if index is not None:
                first = joined[index]
                worse = max(first, part, key=anomaly_score)
                joined[index] = replace(worse, region=joined_masks((first.region, part.region)), score=first.score)
                centres[index] = part.view.centre if worse is part else centres[index]
                continue
            centres[len(joined)] = part.view.centre
        joined.append(part)
    return joined


def _one_part(
    first: Detection, second: Detection, decoder: ProposalDecoder, scale: float, config: PostprocessingConfig
) -> bool:
    length, width, period = decoder.class_table[:, first.category_id] * (scale, scale, 1)
    if first.category_id != second.category_id:
        return False
    assert first.view is not None
    assert second.view is not None
    x, y = np.subtract(first.view.centre, second.view.centre)
    along, across = along_and_across(x, y, np.array(first.angle))
    turn = abs(wrapped(np.array(first.angle - second.angle), period))
    # Each arm of a bent part has a pose of its own, whose centre lies off the other's axis.
    distance = np.hypot(along / length, across / max(width, length * np.sin(np.radians(turn)) / 2))
    if distance >= config.fragment_max_distance or turn > config.fragment_max_angle:
        return False
    shared = first.region.shared_area(second.region)
    # Two parts never show in the same pixels. Where both claim some, each takes the other piece for what covers it.
    smaller = min(first.region.area, second.region.area)
    contested = distance < config.fragment_overlap_distance and shared > config.fragment_overlap * smaller
    if not contested and period == 360 and _show_the_same(first, second):
        return False
    whole = sum(each.region.area / (1 if contested else each.visible_fraction) for each in (first, second))
    return whole - shared < config.fragment_max_area * decoder.areas[first.category_id] * scale**2


def _show_the_same(first: Detection, second: Detection) -> bool:
    """Two handles are not the pieces of one fork. With a symmetric part, the crop does not tell which end is which."""
    if first.soft_masks is None or second.soft_masks is None:
        return False
    one, other = first.soft_masks[0][0] > 0.5, second.soft_masks[0][0] > 0.5
    return bool((one & other).sum() > MAX_REPEATED * min(one.sum(), other.sum()))


def split_loose_pieces(
    parts: Sequence[Detection], decoder: ProposalDecoder, scale: float, config: PostprocessingConfig
) -> list[Detection]:
    """A small piece of a defective part that has bare background all around it is an object of its own."""
    result, gap = [], max(1, round(config.loose_piece_min_gap * scale))
    boxes = np.reshape([each.region.box for each in parts], (-1, 4))
    for part in parts:
        rest, area = part.region, decoder.areas[part.category_id] * scale**2
        is_broken = part.is_rejected(config) and len(rest.outlines()) > 1
        for piece in pieces(rest.pixels, config.unknown_min_area * area)[1:] if is_broken else ():
            piece = replace(piece, x=piece.x + part.region.x, y=piece.y + part.region.y)
            around = Region(piece.x - gap, piece.y - gap, distance_to(with_border(piece.pixels, gap)) <= gap)
            near = np.flatnonzero(boxes_meet(boxes, around.box))
            touches = sum(around.shared_area(parts[index].region) for index in near.tolist()) > piece.area
            if not touches and piece.area <= config.loose_piece_max_area * area:
                result.append(replace(part, region=piece))
                rest = replace(rest, pixels=rest.pixels & ~piece.within(rest.box))
        result.append(part if rest is part.region else replace(part, region=rest.tight()))
    return result

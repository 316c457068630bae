"""Join the pieces of one broken part, each of which the finder may take for a part of its own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..structures.regions import Region, union
from .candidates import Candidate
from .finder import Finder, along_and_across, wrapped

MAX_AREA = 1.3  # of all pieces together, against a whole part
MAX_TURN = 45  # degrees
MAX_DISTANCE, CONTESTED_DISTANCE = 0.75, 0.5  # between the poses, in the part's lengths and widths
CONTESTED = 0.07  # of the smaller piece


def join_fragments(parts: Sequence[Candidate], finder: Finder, scale: float) -> list[Candidate]:
    """``scale`` is output pixels per network pixel. Only pieces that look damaged join, so none is ever passed."""
    joined: list[Candidate] = []
    damaged: list[int] = []
    for part in parts:
        if part.anomaly_score > 0:
            index = next((i for i in damaged if _one_part(joined[i], part, finder, scale)), None)
            if index is not None:
                worse = max(joined[index], part, key=lambda each: each.anomaly_score)
                joined[index] = replace(
                    worse, region=_union(joined[index].region, part.region), score=joined[index].score
                )
                continue
            damaged.append(len(joined))
        joined.append(part)
    return joined


def _one_part(first: Candidate, second: Candidate, finder: Finder, scale: float) -> bool:
    length, width, period = finder.class_table[:, first.category_id] * (scale, scale, 1)
    if first.category_id != second.category_id or abs(first.region.x - second.region.x) > 2 * length:
        return False
    assert first.view is not None
    assert second.view is not None
    x, y = np.subtract(first.view.centre, second.view.centre)
    along, across = along_and_across(x, y, np.array(first.angle))
    distance = np.hypot(along / length, across / width)
    if distance >= MAX_DISTANCE or abs(wrapped(np.array(first.angle - second.angle), period)) > MAX_TURN:
        return False
    shared = first.region.shared_area(second.region)
    # Two parts never show in the same pixels. Where both claim some, each takes the other piece for what covers it.
    contested = distance < CONTESTED_DISTANCE and shared > CONTESTED * min(first.region.area, second.region.area)
    whole = sum(each.region.area / (1 if contested else each.visible_fraction) for each in (first, second))
    return whole - shared < MAX_AREA * finder.areas[first.category_id] * scale**2


def _union(first: Region, second: Region) -> Region:
    boxes = np.array([first.box, second.box])
    (x, y), (right, bottom) = boxes[:, :2].min(0).tolist(), (boxes[:, :2] + boxes[:, 2:]).max(0).tolist()
    return Region(x, y, union((first, second), (x, y, right - x, bottom - y)).view(bool))

"""Which part lies on which, and the order in which a robot should take them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..structures.parts import Part
from ..structures.regions import boxes_meet

MIN_COVER = 0.025  # of a part's area; the masks of two that only touch overlap by less
SURE = 0.5  # a detection with less confidence, or an unknown object, is picked after the others that lie free


def _covers(parts: Sequence[Part]) -> list[dict[int, float]]:
    """For each part, the share of its amodal mask in which each other part shows."""
    boxes, result = np.reshape([part.region.box for part in parts], (-1, 4)), []
    for index, part in enumerate(parts):
        shares = {}
        if part.view and part.visible_fraction < 1 - MIN_COVER / 2:
            amodal = part.view.amodal_region.clipped(*part.image_size)
            near, area = np.flatnonzero(boxes_meet(boxes, amodal.box)).tolist(), max(1, amodal.area)
            shares = {other: amodal.shared_area(parts[other].region) / area for other in near if other != index}
        result.append(shares)
    return result


def with_pick_order(parts: Sequence[Part], mm_per_pixel: float | None = None) -> list[Part]:
    """A part comes after those that lie on it, unless parts interlock. Of those that are free, the clearest is next."""
    covers = _covers(parts)
    above = [
        {other for other, share in shares.items() if share > max(MIN_COVER, covers[other].get(index, 0))}
        for index, shares in enumerate(covers)
    ]

    def doubt(index: int) -> tuple[bool, float]:
        part = parts[index]
        return part.unknown or part.score < SURE, -part.visible_fraction * part.score**0.25

    waiting, order = sorted(range(len(parts)), key=doubt), dict[int, int]()
    while waiting:
        chosen = next((index for index in waiting if above[index] <= order.keys()), waiting[0])
        waiting.remove(chosen)
        order[chosen] = len(order)
    return [
        replace(part, covered_by=sorted(above[index]), pick_order=order[index], mm_per_pixel=mm_per_pixel)
        for index, part in enumerate(parts)
    ]

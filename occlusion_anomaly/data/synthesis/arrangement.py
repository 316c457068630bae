"""Where pasted parts come to lie: on each other, or side by side."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...structures.regions import Region, joined_masks, opaque
from ..extraction.cutouts import Cutout
from ..targets import Layer

MAX_OVERLAP = 0.06  # of a part that touches others


def pile_centres(cutouts: Sequence[Cutout], size: Sequence[int], boxes: np.ndarray | None) -> np.ndarray:
    """(N, 2) centres. The spread follows the parts' area, so thin and plump parts cover each other about equally."""
    extent = np.array(size, float)
    girth = np.sqrt(np.mean([np.count_nonzero(opaque(cutout.region.pixels)) for cutout in cutouts]))
    spread = np.random.uniform(0.13, 0.42) * girth * np.sqrt(len(cutouts))
    spread *= max(1, len(cutouts) / 8) ** 0.4  # a crowd spreads out; it does not stack ever deeper
    if boxes is not None and len(boxes):
        middle = np.reshape(boxes[np.random.randint(len(boxes))], (2, 2)).mean(0)
    else:
        middle = extent * (0.5 + np.random.uniform(-1, 1, 2) * (0.5 if np.random.rand() < 0.15 else 0.1))
    centres: list[np.ndarray] = []
    for _ in cutouts:
        for _attempt in range(20):
            centre = middle + np.random.standard_normal(2) * spread
            inside = (centre > 0).all() and (centre < extent).all()
            if inside and all(np.linalg.norm(centre - other) > 0.6 * girth**2 / cutouts[0].length for other in centres):
                break
        centres.append(centre)
    return np.array(centres)


def slid_clear(layer: Layer, others: Sequence[Layer], heading: float) -> Layer:
    """Move a part in the direction ``heading`` (degrees) until it only just touches the ``others``."""
    step = max(1.5, np.sqrt(layer.whole.area) / 14) * np.exp(-1j * np.radians(heading))
    allowed = np.random.uniform(0, MAX_OVERLAP) * layer.whole.area
    taken = joined_masks([other.whole for other in others])
    for place in (step * index for index in itertools.count()):
        x, y = round(place.real), round(place.imag)
        whole = Region(layer.whole.x + x, layer.whole.y + y, layer.whole.pixels)
        if whole.shared_area(taken) <= allowed:
            break
    return replace(layer, whole=whole, pose=layer.pose._replace(x=layer.pose.x + x, y=layer.pose.y + y))

"""How good parts differ from the few that were photographed. A model that saw none of this would call it a defect."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from ...structures.morphology import eroded
from ...structures.regions import Region, opaque
from ..extraction.cutouts import Cutout, padded, remapped
from .sampling import pick, smooth_noise

RIGID = 0.008  # a class that varies less is left as it is
IRREGULAR = 0.015  # one that varies more has no left and right
MAX_VARIATION = 0.03
MAX_COMPARED = 24
SPECK_WINDOW = np.outer((0.2, 0.8, 1, 0.8, 0.2), (0.2, 0.8, 1, 0.8, 0.2))[..., None]


class Variation(NamedTuple):
    outline: float  #: how far apart the outlines of two good parts lie, in lengths
    size: float  #: the standard deviation of the logarithm of their size


def measure_variation(cutouts: Sequence[Cutout]) -> Variation:
    """The outlines' is taken among the more alike pairs, so that a rigid part that lies on either side is rigid."""
    side = int(1.3 * cutouts[0].length)
    chosen = cutouts[:: len(cutouts) // MAX_COMPARED + 1]
    masks = [each.region.opaque().within((-side // 2, -side // 2, side, side)) for each in chosen]
    outlines = (cv2.findContours(each.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0] for each in masks)
    perimeter = np.median([sum(cv2.arcLength(line, True) for line in each) for each in outlines])
    apart = [int(np.sum(mask ^ other)) for index, mask in enumerate(masks) for other in masks[:index]]
    outline = float(np.quantile(apart or [0], 0.25) / max(1, perimeter) / cutouts[0].length)
    return Variation(min(MAX_VARIATION, outline), float(np.std([np.log(mask.sum() + 1) / 2 for mask in masks])))


def reshaped(cutout: Cutout, variation: Variation) -> Cutout:
    """Another good part of a class with that variation. The photos hold most of it in size already."""
    if variation.size > RIGID:
        cutout = replace(cutout, scale=float(np.exp(np.random.normal(0, min(0.04, variation.size / 2)))))
    if variation.outline < RIGID:
        return cutout
    region = cutout.region
    if variation.outline > IRREGULAR and np.random.rand() < 0.5:
        region = Region(region.x, -region.y - len(region.pixels), region.pixels[::-1].copy())
    reach = np.random.uniform(0, variation.outline * cutout.length)
    pad = int(3 * reach) + 1
    pixels = padded(region.pixels, pad)
    y, x = (each + reach * smooth_noise(each.shape, cutout.length / 2) for each in np.indices(pixels.shape[:2], "f4"))
    return replace(cutout, region=Region(region.x - pad, region.y - pad, remapped(pixels, x, y)))


def blemished(cutout: Cutout) -> Cutout:
    """With stronger and weaker glints, or with its own specks in other places too. A clean part gets no dust."""
    pixels = cutout.region.pixels.copy()
    if np.random.rand() < 0.55:
        glints = cv2.subtract(pixels, cv2.blur(pixels, (9, 9)))[..., :3]
        gain = np.random.uniform(0.3, 1) * smooth_noise(pixels.shape, max(2, 0.1 * cutout.length)).clip(-0.8, 2)
        pixels[..., :3] = (pixels[..., :3] + glints * gain[..., None]).clip(0, 255)
    else:
        specks = cv2.subtract(pixels, cv2.medianBlur(pixels, 5), dtype=cv2.CV_32F)[..., :3]
        corners = np.argwhere(eroded(opaque(pixels), 5)[2:-2, 2:-2])
        weights = abs(specks[2:, 2:][tuple(corners.T)]).max(1).astype(float) ** 4
        for _ in range(pick((1, 2, 4))) if weights.any() else ():
            (top, left), (y, x) = (
                corners[np.random.choice(len(corners), p=weights / weights.sum())],
                corners[np.random.randint(len(corners))],
            )
            patch = pixels[y : y + 5, x : x + 5, :3]
            patch[:] = (patch + specks[top : top + 5, left : left + 5] * SPECK_WINDOW).clip(0, 255)
    return replace(cutout, region=replace(cutout.region, pixels=pixels))

"""Synthetic defects that only a part with a drilled or punched hole can have."""

import cv2
import numpy as np

from ...structures.morphology import nearest_colours
from ...structures.parts import Reason
from ...structures.regions import distance_to, opaque
from ..extraction.cutouts import remapped
from ..extraction.holes import MIN_HOLE, roundness, without_holes
from .defect_canvas import Damaged, DefectCanvas, Kind, coordinates
from .sampling import either_sign, pick

MIN_ROUNDNESS = 0.6
MIN_HOLLOW = 0.1  # of a ring's material


def bores(mask: np.ndarray) -> list[np.ndarray]:
    """The outlines of the holes that are about as wide as they are long, unlike a gap between limbs."""
    outlines, nesting = cv2.findContours(mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    holes = (outline for index, outline in enumerate(outlines) if nesting[0, index, 3] >= 0)
    return [hole for hole in holes if cv2.contourArea(hole) > MIN_HOLE and roundness(hole) > MIN_ROUNDNESS]


def _any_bore(mask: np.ndarray) -> np.ndarray:
    return (cv2.fillPoly(np.zeros(mask.shape, np.uint8), [pick(bores(mask))], (1,)) > 0) & ~mask


def plug(canvas: DefectCanvas) -> Damaged:
    """A hole was never made."""
    away = distance_to(_any_bore(canvas.mask))
    rim = min(np.random.uniform(2, 5), 0.5 * away[canvas.mask].max())
    colours = cv2.blur(nearest_colours(canvas.pixels[..., :3], canvas.mask & (away > rim)), (7, 7))
    pixels, _ = canvas.painted(colours, np.clip(rim + 1 - away, 0, 1))
    pixels[away < 2, 3] = 255
    return pixels, away == 0


def misdrill(canvas: DefectCanvas) -> Damaged:
    """A hole is off its place, or too wide or narrow. The material around it gives way, and other edges stay."""
    hole = _any_bore(canvas.mask)
    centre, radius = np.argwhere(hole).mean(0)[::-1], np.sqrt(hole.sum() / np.pi)
    to_hole, to_edges = distance_to(hole), distance_to(~canvas.mask & ~hole)
    step = min(0.4 * to_edges[hole].min(), max(3, np.random.uniform(0.2, 0.6) * radius))
    places = canvas.x - centre[0] + 1j * (canvas.y - centre[1])
    if np.random.rand() < 0.6:
        direction = np.exp(2j * np.pi * np.random.rand())
    else:
        direction = places / np.maximum(abs(places), radius) * either_sign()
    follows = np.clip((to_edges - 1.5) / np.maximum(1, to_edges - 1.5 + to_hole - step), 0, 1)
    pixels = remapped(canvas.pixels, *coordinates(places - step * direction * follows, centre))
    return pixels, (opaque(pixels) != canvas.mask) & (to_hole < 2 * step) & (step >= 2.5)


def crush(canvas: DefectCanvas) -> Damaged:
    """A ring is pressed oval. That also makes it longer one way, which tilting does not."""
    centre, turn = canvas.points.mean(0), np.exp(1j * np.random.uniform(0, np.pi))
    places, stretch = (canvas.x - centre[0] + 1j * (canvas.y - centre[1])) / turn, np.random.uniform(1.08, 1.2)
    if without_holes(canvas.mask).sum() <= (1 + MIN_HOLLOW) * len(canvas.points):
        return canvas.pixels, np.zeros_like(canvas.mask)
    pixels = remapped(canvas.pixels, *coordinates((places.real / stretch + 1j * places.imag * stretch) * turn, centre))
    return pixels, opaque(pixels) != canvas.mask


#: As ``defects.KINDS``, beside which these are drawn.
HOLE_KINDS: dict[Kind, tuple[float, Reason]] = {
    plug: (0.09, "shape"),
    misdrill: (0.12, "shape"),
    crush: (0.09, "shape"),
}

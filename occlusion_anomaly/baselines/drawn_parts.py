"""Four parts, their defects and their belts, given as formulas: a thin one, two round ones and a dark one.

Lengths are pixels. A shape is a signed distance from its outline, positive inside.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Colour = tuple[int, int, int]
#: (height of a feature, its width) -> smooth noise over the whole image
Noise = Callable[[float, float], np.ndarray]


class Form(NamedTuple):
    distance: np.ndarray
    bevel: float  #: the radius of the edges
    relief: np.ndarray | float
    stain: tuple[float, float, float]  #: x, y and radius of a stain, should the part have one


@dataclass(frozen=True)
class DrawnPart:
    #: From x, y, the defect or None, and three numbers from 0 to 1 that vary it.
    form: Callable[[np.ndarray, np.ndarray, str | None, np.ndarray], Form]
    defects: tuple[str, ...]
    reach: int  #: from the centre
    spread: float  #: of a pile
    colour: Colour
    gloss: float
    stain: Colour
    belt: Colour
    grain: Callable[[Noise, np.ndarray], np.ndarray]  #: of the belt; the array counts the pixels along a side


def disc(x: np.ndarray, y: np.ndarray, centre_x: float, centre_y: float, radius: float) -> np.ndarray:
    return np.subtract(radius, np.hypot(x - centre_x, y - centre_y))


def _bar(x: np.ndarray, y: np.ndarray, half_length: float, half_width: float, corner: float = 2) -> np.ndarray:
    along, across = abs(x) - half_length + corner, abs(y) - half_width + corner
    beyond = np.hypot(np.maximum(along, 0), np.maximum(across, 0))
    return np.subtract(corner - beyond, np.minimum(np.maximum(along, across), 0))


def _nail(x: np.ndarray, y: np.ndarray, defect: str | None, luck: np.ndarray) -> Form:
    if defect == "bent":
        y = y - np.maximum(x - (90 * luck[0] - 40), 0) * (0.22 + 0.2 * luck[1])
    distance = np.maximum(np.minimum(_bar(x, y, 150, 5), (150 - x) * 0.2 - abs(y)), _bar(x + 147, y, 4, 13))
    if defect == "no_tip":
        distance = np.minimum(distance, 120 - 50 * luck[0] - x + 0.3 * y)
    if defect == "no_head":
        distance = np.minimum(distance, x + 138 - 15 * luck[0])
    return Form(distance, 5, np.sin(x * 1.3) * 0.5 * (abs(x + 115) < 20), (200 * luck[0] - 90, 0, 7))


def _washer(x: np.ndarray, y: np.ndarray, defect: str | None, luck: np.ndarray) -> Form:
    if defect == "oval":
        x, y = x * 0.88, y * 1.12
    distance = np.minimum(disc(x, y, 0, 0, 70), -disc(x, y, 9 + 5 * luck[0] if defect == "off_centre" else 0, 0, 33))
    if defect == "chip":
        distance = np.minimum(distance, -disc(x, y, 72, 0, 10 + 10 * luck[0]))
    if defect == "split":
        distance = np.minimum(distance, -_bar(x - 52, y, 30, 1.5 + 3 * luck[0], 1))
    return Form(distance, 3, 0, (52, 0, 6 + 4 * luck[0]))


def _gear(x: np.ndarray, y: np.ndarray, defect: str | None, luck: np.ndarray) -> Form:
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    teeth = np.clip(np.cos(14 * angle) * 1.6 + 0.5, 0, 1)
    if defect in ("no_tooth", "short_tooth"):
        teeth = np.where(abs(angle) < np.pi / 14, np.minimum(teeth, 0.4 * (defect == "short_tooth")), teeth)
    distance = np.minimum((64 + 15 * teeth - radius) * 0.7, np.inf if defect == "no_bore" else radius - 14)
    if defect == "broken":
        distance = np.minimum(distance, 45 - x + 3 * np.sin(y * 0.3) + 10 * luck[0])
    relief = 2.5 * np.tanh((28 - radius) / 2) + 2 * np.tanh((radius - 54) / 2)
    return Form(distance, 3, relief, (40, 0, 6 + 4 * luck[0]))


def _bracket(x: np.ndarray, y: np.ndarray, defect: str | None, luck: np.ndarray) -> Form:
    y = y if luck[2] < 0.5 else -y  # it lands on either side
    if defect == "bent":
        y = y - np.maximum(x, 0) * (0.25 + 0.15 * luck[0])
    distance = np.maximum(_bar(x, y + 25, 100, 20, 8), _bar(x + 80, y - 8, 20, 53, 8))
    for index, centre in enumerate([(78, -25), (20, -25), (-80, 40)]):
        if defect != "no_hole" or index != int(3 * luck[0]):
            distance = np.minimum(distance, -disc(x, y, *centre, 8))
    if defect == "corner":
        distance = np.minimum(distance, (x + y + 123 - 14 * luck[0]) * 0.7)
    if defect == "short":
        distance = np.minimum(distance, 65 - 25 * luck[0] - x)
    return Form(distance, 3, 0, (60 * luck[0] - 70, -25, 6 + 3 * luck[1]))


PARTS = {
    "nails": DrawnPart(
        _nail,
        ("bent", "no_tip", "no_head", "stain"),
        reach=160,
        spread=55,
        colour=(135, 130, 128),
        gloss=0.7,
        stain=(30, 65, 135),
        belt=(110, 155, 195),
        grain=lambda noise, _: 0.06 * noise(3, 150) + 0.07 * noise(25, 300),
    ),
    "washers": DrawnPart(
        _washer,
        ("oval", "off_centre", "chip", "split", "stain"),
        reach=85,
        spread=62,
        colour=(185, 182, 180),
        gloss=0.5,
        stain=(50, 90, 150),
        belt=(75, 115, 45),
        grain=lambda noise, _: 0.05 * noise(2, 2) + 0.03 * noise(80, 80),
    ),
    "gears": DrawnPart(
        _gear,
        ("no_tooth", "short_tooth", "no_bore", "broken", "stain"),
        reach=85,
        spread=72,
        colour=(70, 160, 195),
        gloss=0.5,
        stain=(50, 70, 60),
        belt=(160, 95, 50),
        grain=lambda noise, at: 0.05 * np.sin(0.9 * at) + 0.05 * np.sin(0.9 * at)[:, None] + 0.02 * noise(60, 60),
    ),
    "brackets": DrawnPart(
        _bracket,
        ("bent", "no_hole", "corner", "short", "stain"),
        reach=130,
        spread=68,
        colour=(38, 36, 36),
        gloss=0.22,
        stain=(120, 125, 130),
        belt=(88, 86, 85),
        grain=lambda noise, _: 0.07 * noise(2.5, 2.5) + 0.03 * noise(70, 70),
    ),
}

"""Draw verdicts on an image. Images are (H, W, 3) uint8 BGR."""

from collections.abc import Iterator, Sequence
from itertools import count

import cv2
import numpy as np

from ..structures.parts import Part, Verdict
from ..structures.regions import Region
from ..structures.resizing import resize

#: Blue, dark red, yellow and pink differ in lightness too, so they stay apart for colour-blind viewers.
COLOURS: dict[Verdict, tuple[int, int, int]] = {
    "good": (215, 140, 20),
    "defective": (20, 60, 200),
    "hidden": (60, 215, 240),
    "unsure": (200, 170, 225),
}
DEFECT_COLOUR = (255, 0, 255)
URGENCY: tuple[Verdict, ...] = ("defective", "unsure", "hidden", "good")
MAX_SIDE = 1600
MAX_HIDDEN = 0.35  # the most that a label may cover, as a share of its part's area
FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw_parts(image: np.ndarray, parts: Sequence[Part], numbers: Sequence[int] = ()) -> np.ndarray:
    """Outline each part by its verdict and number it as the results do. Large images are shrunk to MAX_SIDE."""
    labels = [f"{number} {part.verdict}" for number, part in zip(numbers or count(1), parts, strict=False)]
    defects = [defect for part in parts if part.view and (defect := part.defect_region)]
    return draw_regions(image, [part.region for part in parts], [part.verdict for part in parts], labels, defects)


def draw_regions(
    image: np.ndarray,
    regions: Sequence[Region],
    verdicts: Sequence[Verdict],
    labels: Sequence[str],
    defects: Sequence[Region] = (),
    shrink: bool = True,
) -> np.ndarray:
    scale = min(1, MAX_SIDE / max(image.shape[:2])) if shrink else 1
    canvas = resize(image, scale)

    def outline(region: Region, colour: Sequence[int]) -> None:
        lines = [np.rint(16 * ((line + 0.5) * scale - 0.5)).astype(np.int32) for line in region.outlines()]
        cv2.polylines(canvas, lines, True, colour, 1, cv2.LINE_AA, shift=4)

    ranked = sorted(zip(regions, verdicts, labels, strict=True), key=lambda each: URGENCY.index(each[1]))
    for region, verdict, _ in reversed(ranked):
        outline(region, COLOURS[verdict])
    taken = np.zeros(canvas.shape[:2], bool)
    for defect in defects:
        outline(defect, DEFECT_COLOUR)
        x, y, width, height = (max(0, round(each * scale)) for each in defect.box)
        taken[y : y + height, x : x + width] = True
    for region, verdict, label in ranked:
        _label(canvas, taken, region, scale, verdict, label)
    return canvas


def _places_on(region: Region) -> Iterator[tuple[int, int]]:
    yield region.deepest
    inside = np.flatnonzero(region.pixels)
    rows, columns = np.divmod(inside[len(inside) // 12 :: len(inside) // 6 + 1], region.box[2])
    yield from zip(columns + region.x, rows + region.y, strict=True)


def _label(canvas: np.ndarray, taken: np.ndarray, region: Region, scale: float, verdict: Verdict, label: str) -> None:
    """On its part: whole or as its first word, unless it would hide much of the part, a defect or another label."""
    size = max(0.4, max(canvas.shape[:2]) / 1800)
    for text in (label, label.split()[0]):
        width, height = np.add(cv2.getTextSize(text, FONT, size, 1)[0], (4, 6)).tolist()
        if width * height > MAX_HIDDEN * region.area * scale**2:
            continue
        for place in _places_on(region):
            corner = np.multiply(place, scale) - (width / 2, height / 2)
            x, y = np.minimum(corner, np.subtract(canvas.shape[1::-1], (width, height))).clip(0).astype(int).tolist()
            box = np.s_[y : y + height, x : x + width]
            if not taken[box].any():
                canvas[box], taken[box] = COLOURS[verdict], True
                ink = (0, 0, 0) if verdict in ("hidden", "unsure") else (255, 255, 255)
                cv2.putText(canvas, text, (x + 2, y + height - 4), FONT, size, ink, 1, cv2.LINE_AA)
                return

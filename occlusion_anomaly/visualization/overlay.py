"""Draw verdicts on an image. Images are (H, W, 3) uint8 BGR."""

from collections.abc import Sequence
from itertools import count

import cv2
import numpy as np

from ..structures import poses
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
MAX_SIDE = 1600
FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw_parts(image: np.ndarray, parts: Sequence[Part], numbers: Sequence[int] = ()) -> np.ndarray:
    """Tint each part by its verdict and number it as the results do. Large images are shrunk to MAX_SIDE."""
    labels = [f"{number} {part.verdict}" for number, part in zip(numbers or count(1), parts, strict=False)]
    return draw_regions(image, [part.region for part in parts], [part.verdict for part in parts], labels)


def draw_regions(
    image: np.ndarray,
    regions: Sequence[Region],
    verdicts: Sequence[Verdict],
    labels: Sequence[str],
    shrink: bool = True,
) -> np.ndarray:
    scale = min(1, MAX_SIDE / max(image.shape[:2])) if shrink else 1
    canvas = resize(image, scale)
    height, width = canvas.shape[:2]
    anchors = []
    for region, verdict in zip(regions, verdicts, strict=True):
        mask = Region(region.x, region.y, region.pixels.astype(np.uint8))
        mask = mask.warped(poses.scaling(scale, scale), cv2.INTER_NEAREST).clipped(width, height)
        area = canvas[mask.overlap((0, 0, width, height))[1]]
        if area.size:
            tint = np.column_stack([0.7 * np.eye(3), 0.3 * np.array(COLOURS[verdict])])
            area[:] = cv2.copyTo(cv2.transform(area, tint), mask.pixels, area.copy())
        padded = np.pad(mask.pixels, 1)
        outlines = cv2.findContours(padded, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(mask.x - 1, mask.y - 1))[0]
        cv2.drawContours(canvas, outlines, -1, COLOURS[verdict], 1, cv2.LINE_AA)
        x, y = cv2.minMaxLoc(cv2.distanceTransform(padded, cv2.DIST_L2, 3))[3]  # the thickest place
        anchors.append((mask.x + x, mask.y + y))
    size = max(0.4, max(height, width) / 1800)
    for (x, y), verdict, label in zip(anchors, verdicts, labels, strict=True):
        (text_width, text_height), _ = cv2.getTextSize(label, FONT, size, 1)
        x, y = max(2, min(x - text_width // 2, width - text_width - 2)), max(y, text_height + 2)
        cv2.rectangle(canvas, (x - 2, y - text_height - 2), (x + text_width + 2, y + 4), COLOURS[verdict], cv2.FILLED)
        ink = (0, 0, 0) if verdict in ("hidden", "unsure") else (255, 255, 255)
        cv2.putText(canvas, label, (x, y), FONT, size, ink, 1, cv2.LINE_AA)
    return canvas

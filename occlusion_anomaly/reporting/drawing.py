"""Draw verdicts on an image, and cut-outs on a contact sheet. Images are (H, W, 3) uint8 BGR."""

from collections.abc import Sequence

import cv2
import numpy as np

from ..io.images import resize
from ..structures import poses
from ..structures.parts import Part, Verdict
from ..structures.regions import Region

#: Blue, red and amber stay apart for colour-blind viewers too.
COLOURS: dict[Verdict, tuple[int, int, int]] = {
    "good": (215, 140, 20),
    "defective": (40, 40, 225),
    "hidden": (0, 175, 235),
}
MAX_SIDE = 1600
FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw_parts(image: np.ndarray, parts: Sequence[Part]) -> np.ndarray:
    """Tint each part by its verdict and number it as the results do. Large images are shrunk to MAX_SIDE."""
    labels = [f"{number} {part.verdict}" for number, part in enumerate(parts, 1)]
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
        area, inside = canvas[mask.overlap((0, 0, width, height))[1]], mask.pixels > 0
        area[inside] = 0.7 * area[inside] + 0.3 * np.array(COLOURS[verdict])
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
        ink = (0, 0, 0) if verdict == "hidden" else (255, 255, 255)
        cv2.putText(canvas, label, (x, y), FONT, size, ink, 1, cv2.LINE_AA)
    return canvas


def contact_sheet(cutouts: Sequence[np.ndarray], names: Sequence[str], width: int = 1500) -> np.ndarray:
    """BGRA cut-outs on magenta, against which a lost tine or a kept shadow stands out."""
    cell_height, cell_width = np.max([cutout.shape[:2] for cutout in cutouts], axis=0) + np.array([22, 8])
    columns = min(len(cutouts), max(1, width // cell_width))
    sheet = np.full((-(-len(cutouts) // columns) * cell_height, columns * cell_width, 3), (150, 60, 170), np.uint8)
    for index, (cutout, name) in enumerate(zip(cutouts, names, strict=True)):
        cell = sheet[index // columns * cell_height :, index % columns * cell_width :][:cell_height, :cell_width]
        area, opacity = cell[18 : 18 + cutout.shape[0], 4 : 4 + cutout.shape[1]], cutout[..., 3:] / 255
        area[:] = cutout[..., :3] * opacity + area * (1 - opacity)
        cv2.putText(cell, name.encode(errors="replace").decode(), (4, 13), FONT, 0.4, (255, 255, 255), 1, cv2.LINE_AA)
    return sheet

"""The small pictures that pages show. Images are (H, W, 3) uint8 BGR."""

from collections.abc import Sequence

import cv2
import numpy as np

from ..structures import poses
from ..structures.parts import Part
from ..structures.regions import Region
from ..structures.resizing import resize
from .overlay import COLOURS, FONT

CLOSE_UP_SIZE = (240, 120)  # of an object that has no upright view
MAX_CELL = 360  # of the contact sheet, so that 400 cut-outs stay within JPEG's limit
HEAT = (255, 0, 255)


def close_up(surroundings: Region, part: Part) -> np.ndarray:
    """The part upright, above the same with its outline and its defect map. ``surroundings`` is BGR."""
    if part.view:
        matrix, size = part.view.matrix, part.view.size
    else:
        pose = part.region.pose(aspect=CLOSE_UP_SIZE[0] / CLOSE_UP_SIZE[1])
        matrix, size = poses.crop_to_image(pose, CLOSE_UP_SIZE, 0.8 * CLOSE_UP_SIZE[0]), CLOSE_UP_SIZE

    def turned(region: Region) -> np.ndarray:
        return poses.warp(region.pixels, np.linalg.inv(matrix) @ poses.translation(region.x, region.y), size)

    plain = turned(surroundings)
    marked = plain.copy()
    if part.view and part.verdict == "defective":
        weight = 0.65 * cv2.resize(part.view.heat, size)
        marked = cv2.blendLinear(np.full_like(plain, HEAT), plain, weight, 1 - weight)
    mask = turned(Region(part.region.x, part.region.y, part.region.pixels.view(np.uint8)))
    outlines = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    cv2.drawContours(marked, outlines, -1, COLOURS[part.verdict], 1, cv2.LINE_AA)
    return np.vstack([plain, marked])


def outlined(surroundings: Region, mask: Region) -> np.ndarray:
    """A small copy of the BGR ``surroundings`` with the outline of a mask in them."""
    scale = min(1, CLOSE_UP_SIZE[0] / max(surroundings.pixels.shape))
    shown = resize(mask.within(surroundings.box) * np.uint8(255), scale) // 128
    outlines = cv2.findContours(shown, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    return cv2.drawContours(resize(surroundings.pixels, scale), outlines, -1, HEAT, 1, cv2.LINE_AA)


def contact_sheet(cutouts: Sequence[np.ndarray], names: Sequence[str], width: int = 1500) -> np.ndarray:
    """BGRA cut-outs on magenta, against which a lost tine or a kept shadow stands out."""
    cutouts = [resize(each, min(1, MAX_CELL / max(each.shape))) for each in cutouts]
    cell_height, cell_width = np.max([cutout.shape[:2] for cutout in cutouts], axis=0) + np.array([22, 8])
    columns = min(len(cutouts), max(1, width // cell_width))
    sheet = np.full((-(-len(cutouts) // columns) * cell_height, columns * cell_width, 3), (150, 60, 170), np.uint8)
    for index, (cutout, name) in enumerate(zip(cutouts, names, strict=True)):
        cell = sheet[index // columns * cell_height :, index % columns * cell_width :][:cell_height, :cell_width]
        area, opacity = cell[18 : 18 + cutout.shape[0], 4 : 4 + cutout.shape[1]], cutout[..., 3:] / 255
        area[:] = cutout[..., :3] * opacity + area * (1 - opacity)
        cv2.putText(cell, name.encode(errors="replace").decode(), (4, 13), FONT, 0.4, (255, 255, 255), 1, cv2.LINE_AA)
    return sheet

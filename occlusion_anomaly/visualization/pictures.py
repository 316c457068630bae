"""The small pictures that pages show. Images are (H, W, 3) uint8 BGR."""

from collections.abc import Sequence

import cv2
import numpy as np

from ..structures import poses
from ..structures.parts import UprightView, Verdict
from ..structures.regions import Region
from ..structures.resizing import resize
from .overlay import COLOURS, DEFECT_COLOUR, FONT

CLOSE_UP_SIZE = (240, 120)  # of an object that has no upright view
BACKDROP = (150, 60, 170)
MAX_CELL = 360  # of the contact sheet, so that 400 cut-outs stay within JPEG's limit


def close_up(surroundings: Region, mask: Region, verdict: Verdict, view: UprightView | None = None) -> np.ndarray:
    """The part upright, above the same with its outline and its defect map. ``surroundings`` is BGR."""
    if view:
        matrix, size = view.matrix, view.size
    else:
        pose = mask.pose(aspect=CLOSE_UP_SIZE[0] / CLOSE_UP_SIZE[1])
        matrix, size = poses.crop_to_image(pose, CLOSE_UP_SIZE, 0.8 * CLOSE_UP_SIZE[0]), CLOSE_UP_SIZE

    def turned(region: Region) -> np.ndarray:
        return poses.warp(region.pixels, np.linalg.inv(matrix) @ poses.translation(region.x, region.y), size)

    plain = turned(surroundings)
    marked = plain.copy()
    if view and verdict == "defective":
        weight = 0.65 * cv2.resize(view.heat, size)
        marked = cv2.blendLinear(np.full_like(plain, DEFECT_COLOUR), plain, weight, 1 - weight)
    upright = Region(0, 0, turned(Region(mask.x, mask.y, mask.pixels.view(np.uint8))))
    cv2.polylines(marked, upright.outlines(), True, COLOURS[verdict], 1, cv2.LINE_AA)
    return np.vstack([plain, marked])


def outlined(surroundings: Region, mask: Region) -> np.ndarray:
    """A small copy of the BGR ``surroundings`` with the outline of a mask in them."""
    scale = min(1, CLOSE_UP_SIZE[0] / max(surroundings.pixels.shape))
    shown = resize(mask.within(surroundings.box) * np.uint8(255), scale) // 128
    small = resize(surroundings.pixels, scale)
    return cv2.polylines(small, Region(0, 0, shown).outlines(), True, DEFECT_COLOUR, 1, cv2.LINE_AA)


def on_backdrop(cutout: np.ndarray) -> np.ndarray:
    """A small copy of a BGRA cut-out on purple, against which a lost tine or a kept shadow stands out."""
    cutout = np.pad(resize(cutout, min(1, MAX_CELL / max(cutout.shape))), ((4, 4), (4, 4), (0, 0)))
    opacity = cutout[..., 3:] / 255
    return (cutout[..., :3] * opacity + BACKDROP * (1 - opacity)).astype(np.uint8)


def contact_sheet(cutouts: Sequence[np.ndarray], names: Sequence[str], width: int = 1500) -> np.ndarray:
    cutouts = list(map(on_backdrop, cutouts))
    cell_height, cell_width = np.max([cutout.shape[:2] for cutout in cutouts], axis=0) + np.array([14, 0])
    columns = min(len(cutouts), max(1, width // cell_width))
    sheet = np.full((-(-len(cutouts) // columns) * cell_height, columns * cell_width, 3), BACKDROP, np.uint8)
    for index, (cutout, name) in enumerate(zip(cutouts, names, strict=True)):
        cell = sheet[index // columns * cell_height :, index % columns * cell_width :][:cell_height, :cell_width]
        cell[14 : 14 + cutout.shape[0], : cutout.shape[1]] = cutout
        cv2.putText(cell, name.encode(errors="replace").decode(), (4, 13), FONT, 0.4, (255, 255, 255), 1, cv2.LINE_AA)
    return sheet

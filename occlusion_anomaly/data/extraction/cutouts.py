"""A part lifted out of its photo and turned upright, ready to be damaged and pasted."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ...structures import poses
from ...structures.morphology import nearest_colours
from ...structures.poses import Pose
from ...structures.regions import Region, distance_to, opaque


@dataclass(frozen=True)
class Cutout:
    #: uint8 BGRA, with the pose's centre at the origin. Transparent pixels repeat the nearest colour.
    region: Region
    length: float
    category_id: int
    photo_angle: float
    defective: bool = False
    #: Where a synthetic defect lies, in the same box: 0 nowhere, FAR or NEAR. None if there is none or it is unknown.
    defect: np.ndarray | None = None
    reason: int = -1  #: of one synthetic defect, as an index into REASONS
    scale: float = 1.0  #: by which it is enlarged when it is pasted


FOREIGN = -1  # the category of an object that is no part
FAR, NEAR = 128, 255  # changed pixels away from what is left of the part, and on or beside it


def lift(image: np.ndarray, mask: Region) -> Region:
    """The BGRA pixels under a mask, given as bool or as coverage from 0 to 255."""
    x, y, width, height = mask.box
    box = x - 2, y - 2, width + 4, height + 4
    alpha = mask.within(box)
    alpha = alpha.astype(np.uint8) * 255 if alpha.dtype == bool else alpha
    known = alpha >= min(128, alpha.max())
    return Region(box[0], box[1], np.dstack([nearest_colours(Region(0, 0, image).within(box), known), alpha]))


def without_rim(cutout: Cutout, width: float = 1.9) -> Cutout:
    """A part's outermost pixels mix in the background's colour. This repaints them from further in."""
    pixels = cutout.region.pixels
    depth = distance_to(~opaque(pixels))
    known = (depth > 0) & (depth >= np.minimum(width, cv2.dilate(depth, np.ones((3, 3)))))  # thin pieces keep a spine
    if not known.any():
        return cutout
    trimmed = nearest_colours(pixels.view(np.uint32)[..., 0], known)[..., None].view(np.uint8)
    trimmed[..., 3] = pixels[..., 3]
    return replace(cutout, region=replace(cutout.region, pixels=trimmed))


def upright(part: Region, pose: Pose, category_id: int, defective: bool) -> Cutout:
    """Turn what `lift` gave so that ``pose`` lies at the origin and points along +x."""
    matrix = poses.rotation(-pose.angle) @ poses.translation(-pose.x, -pose.y)
    x, y, width, height = poses.bounds(matrix, part.box)
    local = poses.translation(-x, -y) @ matrix @ poses.translation(part.x, part.y)
    pixels = poses.warp(part.pixels, local, (width, height), cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
    rows, columns = box_around(pixels[..., 3])
    region = Region(x + columns.start, y + rows.start, pixels[rows, columns].copy())
    return Cutout(region, pose.length, category_id, pose.angle, defective)


def padded(pixels: np.ndarray, pad: int) -> np.ndarray:
    """BGRA pixels with a transparent margin."""
    larger = cv2.copyMakeBorder(pixels, pad, pad, pad, pad, cv2.BORDER_REPLICATE)
    larger[..., 3] = np.pad(pixels[..., 3], pad)
    return larger


def remapped(pixels: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Cubic, or the model would know a reshaped part by its blur."""
    x, y = x.astype(np.float32), y.astype(np.float32)
    return cv2.remap(pixels, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def box_around(mask: np.ndarray, margin: int = 2) -> tuple[slice, slice]:
    x, y, width, height = cv2.boundingRect(mask)
    return np.s_[max(0, y - margin) : y + height + margin, max(0, x - margin) : x + width + margin]

"""Find the one part in an unlabelled photo.

The background is whatever a smooth colour surface explains, and whatever can be reached from there without crossing
an edge, which takes in soft shadows. Pixels along edges go to the side whose colour is nearer.
"""

import cv2
import numpy as np

from ...errors import InputError
from ...structures.resizing import resize
from .holes import MIN_HOLE, without_holes

WORKING_SIZE = 900  # larger photos are searched at this size, then again around the part
MIN_CONTRAST = 5.0  # in Lab units
MIN_LENGTH = 24  # pixels
SHADOW_REACH = 20  # pixels
BLACK = np.array([-16, 0, 0], np.float32)  # in Lab, without its linear stretch near zero


def find_part(image: np.ndarray, in_pieces: bool = False) -> np.ndarray:
    """The (H, W) bool mask of the photo's part. Raises InputError if it shows none, several or half of one.

    With ``in_pieces``, several objects are one broken part.
    """
    height, width = image.shape[:2]
    mask = _find_at_working_size(image, in_pieces)
    x, y, box_width, box_height = cv2.boundingRect(mask.astype(np.uint8))
    length = max(box_width, box_height)
    if length < MIN_LENGTH:
        raise InputError(f"no part found: the largest object is only {length} pixels long")
    if max(height, width) > max(WORKING_SIZE, 3 * length):
        margin = length // 2
        near = np.s_[max(0, y - margin) : y + box_height + margin, max(0, x - margin) : x + box_width + margin]
        mask[near] = _find_at_working_size(image[near], in_pieces)
    return mask


def _find_at_working_size(image: np.ndarray, in_pieces: bool) -> np.ndarray:
    small = resize(image, min(1, WORKING_SIZE / max(image.shape[:2])))
    mask = _only_part(_foreground(small), in_pieces).astype(np.uint8) * 255
    return cv2.resize(mask, (image.shape[1], image.shape[0])) > 127


def _foreground(image: np.ndarray) -> np.ndarray:
    lab = cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_BGR2Lab)
    soft = cv2.GaussianBlur(lab, (0, 0), 1.0)
    surface = background_colours(lab)
    contrast = np.linalg.norm(soft - surface, axis=2)
    level = cv2.threshold(cv2.convertScaleAbs(contrast, alpha=2), 0, 1, cv2.THRESH_OTSU)[0] / 2
    noise = float(np.median(contrast))
    level = max(level, 3 * noise, MIN_CONTRAST)
    strong = contrast > level
    if not strong.any():
        raise InputError("no part found: nothing stands out from the background")

    slope = np.linalg.norm(np.dstack(np.gradient(soft, axis=(0, 1))), axis=2)
    outline = strong & ~_eroded(strong, 3)
    edge = float(np.percentile(slope[outline], 75))
    smooth = slope < max(2.5 * np.median(slope), 0.15 * edge)
    count, patches = cv2.connectedComponents(smooth.astype(np.uint8), connectivity=4)
    sizes = np.bincount(patches.ravel(), minlength=count)
    plain = contrast < max(0.4 * level, 2 * noise)
    is_background = (np.bincount(patches[plain], minlength=count) > 0.3 * sizes) & (sizes >= 12)
    is_background[0] = False
    background = _with_deep_shadows(is_background[patches], slope / edge)
    core = strong & ~background & (contrast > 0.8 * cv2.dilate(contrast, np.ones((5, 5), np.uint8)))
    core &= contrast > 0.6 * cv2.dilate(contrast, np.ones((15, 15), np.uint8))  # not the shade in a notch
    if not core.any() or not background.any():
        raise InputError("no part found: nothing with a clear outline stands out from the background")
    to_part = np.linalg.norm(lab - nearest_colours(soft, core), axis=2)
    to_background = np.linalg.norm(lab - nearest_colours(soft, background), axis=2)
    mask = ~background & (to_part < to_background) & (contrast > 0.4 * level)
    mask = _without_highlights(mask, background | plain)
    return mask & ~_shaded_holes(mask, soft, surface)


def _with_deep_shadows(background: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """Grow a little way over steady slopes: a shadow fades evenly, where an edge is a narrow ridge of slope.

    ``slope`` is 1 on a typical stretch of the outline.
    """
    steady = cv2.morphologyEx(slope, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    fading = (slope < np.minimum(steady + 0.1, 0.4)).astype(np.uint8)
    fading = cv2.morphologyEx(fading, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))  # no way in through a gap in an edge
    grown = background.astype(np.uint8)
    for _ in range(SHADOW_REACH):
        cv2.copyTo(cv2.dilate(grown, cross), fading, grown)
    return grown > 0


def background_colours(lab: np.ndarray) -> np.ndarray:
    """A cubic surface through the background's colours, grown inwards from the photo's rim."""
    side = 64
    colours = cv2.resize(lab, (side, side), interpolation=cv2.INTER_AREA).reshape(-1, 3)
    y, x = (np.mgrid[:side, :side].reshape(2, -1) + 0.5) / side * 2 - 1
    powers = sorted(((i, j) for i in range(4) for j in range(4 - i)), key=sum)
    basis = np.stack([x**i * y**j for i, j in powers], axis=1)
    rim = np.maximum(abs(x), abs(y)) > 0.8
    error = np.linalg.norm(colours - np.median(colours[rim], axis=0), axis=1)
    background = rim & (error <= np.percentile(error[rim], 70))
    for terms in (3, 3, 6, 6, 10, 10):
        surface = basis[:, :terms] @ np.linalg.lstsq(basis[background, :terms], colours[background], rcond=None)[0]
        error = np.linalg.norm(colours - surface, axis=1)
        background = error <= 3 * np.median(error[background]) + 1
    return cv2.resize(surface.reshape(side, side, 3).astype(np.float32), (lab.shape[1], lab.shape[0]))


def nearest_colours(image: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Give every pixel the colour of the nearest ``known`` one."""
    _, nearest = cv2.distanceTransformWithLabels(
        (~known).astype(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return image[known][nearest - 1]


def _eroded(mask: np.ndarray, size: int) -> np.ndarray:
    return cv2.erode(mask.astype(np.uint8), np.ones((size, size), np.uint8)) > 0


def _without_highlights(mask: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Fill the gaps that show no background. Those that do are the part's holes."""
    count, gaps = cv2.connectedComponents((~mask).astype(np.uint8), connectivity=4)
    shown = np.bincount(gaps[background].astype(int), minlength=count)
    return mask | (shown < 0.001 * mask.sum() + 1)[gaps]


def _shaded_holes(mask: np.ndarray, lab: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Compact islands in an even surface that have the colour of background in shadow.

    Were they kept, a pasted part would show background in its holes even where it lies on another part.
    """
    holes = np.zeros_like(mask)
    if not mask.any():
        return holes
    # Counted from BLACK, a colour in shadow is a multiple of itself in the light.
    colours, lit, body = lab[mask] - BLACK, background[mask] - BLACK, np.median(lab[mask], axis=0) - BLACK
    light = (colours * lit).sum(1) / (lit * lit).sum(1)
    shaded = (np.linalg.norm(colours - light[:, None] * lit, axis=1) < MIN_CONTRAST) & (light > 0.4) & (light < 1)
    apart = np.linalg.norm(colours - body, axis=1)
    holes[mask] = shaded & (apart > np.maximum(0.2 * np.linalg.norm(lit - body, axis=1), 5 * np.median(apart)))
    _, islands, stats, _ = cv2.connectedComponentsWithStats(holes.view(np.uint8))
    width, height, area = stats[:, 2:].T
    is_hole = (area >= MIN_HOLE) & (area > 0.4 * np.maximum(width, height) ** 2)
    is_hole[0] = is_hole[islands[~_eroded(without_holes(mask), 5)]] = False
    return is_hole[islands]


def _only_part(mask: np.ndarray, in_pieces: bool) -> np.ndarray:
    """Drop crumbs and whatever runs along or out of the frame, such as a belt's edge."""
    joined = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    count, objects = cv2.connectedComponents(joined)
    areas = np.bincount(objects[mask], minlength=count)
    rim = np.concatenate([objects[0], objects[-1], objects[:, 0], objects[:, -1]])
    at_rim = np.bincount(rim, minlength=count) > 0
    inner = np.where(at_rim, 0, areas)
    best = int(inner.argmax())
    if inner[best] <= 0.1 * areas.max():
        raise InputError("no part found that lies wholly inside the frame")
    if in_pieces:
        return mask & (inner > 0.05 * inner[best])[objects]
    others = int((inner > 0.3 * inner[best]).sum())
    if others > 1:
        raise InputError(f"it shows {others} separate objects, not one part")
    return mask & (objects == best)

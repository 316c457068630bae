"""Refuse a frame that the model cannot speak for, since it could pass for a clean tray."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from ..errors import InputError
from ..io.images import resize
from ..io.model_folder import Conditions
from ..judging.runtime import Runtime
from ..structures.parts import Part

EXPOSURE = 2.5  # times darker or brighter than the training photos
BLACK, WHITE = 4, 252
MIN_SHARPNESS = 0.7  # of the training photos'
MIN_CONTRAST = 14  # grey levels within a window; below it there is no edge to be sharp
WINDOW = np.ones((13, 13), np.uint8)
SURE = 0.58  # the confidence in a frame's parts from which their size is not in doubt


def _grey(image: np.ndarray, scale: float) -> np.ndarray:
    return resize(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), min(1, scale / 2))


def _sharpness(grey: np.ndarray) -> float | None:
    """The share of the strongest edges' contrast that lies within three pixels."""
    contrast = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, WINDOW)
    if contrast.max() < MIN_CONTRAST:
        return None
    edges = (contrast > contrast.max() // 2).view(np.uint8)
    steps = cv2.dilate(cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, WINDOW[:3, :3]), WINDOW)
    return cv2.mean(steps, edges)[0] / cv2.mean(contrast, edges)[0]


def measure_conditions(photos: Iterable[tuple[np.ndarray, np.ndarray]], scale: float, white_level: int) -> Conditions:
    """``photos`` are BGR images, each with the bool mask of its parts."""
    rows = []
    for image, mask in photos:
        grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        levels = [np.median(grey[where]) if where.any() else np.median(grey) for where in (~mask, mask)]
        rows.append([*levels, np.mean(grey >= WHITE), _sharpness(_grey(image, scale)) or 0])
    return Conditions(white_level, *np.median(np.array(rows), axis=0).round(3).tolist())


def check_picture(image: np.ndarray, conditions: Conditions, scale: float) -> None:
    grey = _grey(image, scale)
    shares = cv2.calcHist([grey], [0], None, [256], [0, 256]).ravel().cumsum() / grey.size
    darkest, middle, brightest = np.searchsorted(shares, (0.01, 0.5, 0.99)) + BLACK
    floor = conditions.floor_brightness + BLACK
    dark, light = sorted((floor, conditions.part_brightness + BLACK))  # a frame may be all floor, or nearly all parts
    if grey.max() <= BLACK or brightest * EXPOSURE < floor or middle * EXPOSURE < dark:
        raise InputError("the frame is far darker than the model's photos; check the light and the lens cap")
    blown_out = 1 - shares[WHITE - 1] > conditions.blown_out + 0.4 and floor < WHITE - 20
    if grey.min() >= WHITE or blown_out or darkest > floor * EXPOSURE + 20 or middle > light * EXPOSURE:
        raise InputError("the frame is blown out, or far brighter than the model's photos; check the exposure")
    if (sharpness := _sharpness(grey)) is not None and sharpness < MIN_SHARPNESS * conditions.sharpness:
        raise InputError("the frame is badly blurred; check the focus and the shutter time")


def _uncovered(part: Part) -> float:
    """What the frame cuts off says nothing of a part's size."""
    x, y, width, height = part.bbox
    cut = min(x, y, part.image_size[0] - x - width, part.image_size[1] - y - height) <= 1
    return 1.0 if cut else part.visible_fraction


def _confidence(parts: Sequence[Part]) -> float:
    """At a wrong size, the model finds parts that are doubtful or seem mostly covered."""
    areas = [part.region.area for part in parts]
    return float(np.average([part.score * _uncovered(part) for part in parts], weights=areas)) if parts else 0.0


def check_parts(image: np.ndarray, parts: Sequence[Part], runtime: Runtime) -> None:
    """Where the model is unsure of a frame's parts, see whether it is far surer at half or at twice the size."""
    if not parts and np.mean(_grey(image, runtime.image_scale) >= WHITE) > 0.97:  # on a white belt, parts can wash out
        raise InputError("the frame is blown out, and no part shows in it; check the exposure")
    own = _confidence(parts)
    if not parts or own >= SURE or any(part.verdict == "good" and _confidence([part]) > 0.8 for part in parts):
        return
    x, y = map(int, max(parts, key=lambda part: part.region.area).centre)
    for zoom, size in ((0.5, "twice"), (2, "half")):
        reach = int(400 / zoom / runtime.image_scale)
        near = image[max(0, y - reach) : max(0, y) + reach, max(0, x - reach) : max(0, x) + reach]
        if near.size and _confidence(runtime(near, runtime.image_scale * zoom)) > max(SURE, own + 0.2):
            raise InputError(f"the parts look about {size} their size in the model's photos; check the camera's zoom")

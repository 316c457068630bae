"""Refuse an image that is too dark, bright, blurred or zoomed to judge, since it could pass for an empty belt."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from ..errors import InputError
from ..io.manifest import ImageQuality
from ..postprocessing.predictor import Predictor
from ..structures.parts import Part
from ..structures.resizing import resize

BLACK, WHITE = 4, 252
MIN_CONTRAST = 14  # grey levels within a window; below it there is no edge to be sharp
WINDOW = np.ones((13, 13), np.uint8)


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


def measure_image_quality(
    photos: Iterable[tuple[np.ndarray, np.ndarray]], scale: float, white_level: int
) -> ImageQuality:
    """``photos`` are BGR images, each with the bool mask of its parts."""
    rows = []
    for image, mask in photos:
        grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        levels = [np.median(grey[where]) if where.any() else np.median(grey) for where in (~mask, mask)]
        rows.append([*levels, np.mean(grey >= WHITE), _sharpness(_grey(image, scale)) or 0])
    background, part, blown_out, sharpness = np.median(np.array(rows), axis=0).round(3).tolist()
    limits = {"max_exposure_ratio": 2.5, "min_sharpness_ratio": 0.7, "min_confidence": 0.58}
    return ImageQuality(white_level, background, part, blown_out, sharpness, **limits)


def check_image(image: np.ndarray, quality: ImageQuality, scale: float) -> None:
    grey, ratio = _grey(image, scale), quality.max_exposure_ratio
    shares = cv2.calcHist([grey], [0], None, [256], [0, 256]).ravel().cumsum() / grey.size
    darkest, middle, brightest = np.searchsorted(shares, (0.01, 0.5, 0.99)) + BLACK
    background = quality.background_brightness + BLACK
    dark, light = sorted(
        (background, quality.part_brightness + BLACK)
    )  # a frame may be all background, or nearly all parts
    if grey.max() <= BLACK or brightest * ratio < background or middle * ratio < dark:
        raise InputError("the frame is far darker than the model's photos; check the light and the lens cap")
    blown_out = 1 - shares[WHITE - 1] > quality.blown_out + 0.4 and background < WHITE - 20
    if grey.min() >= WHITE or blown_out or darkest > background * ratio + 20 or middle > light * ratio:
        raise InputError("the frame is blown out, or far brighter than the model's photos; check the exposure")
    if (sharpness := _sharpness(grey)) is not None and sharpness < quality.min_sharpness_ratio * quality.sharpness:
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


def check_parts(image: np.ndarray, parts: Sequence[Part], predictor: Predictor, quality: ImageQuality) -> None:
    """Where the model is unsure of a frame's parts, see whether it is far surer at half or at twice the size."""
    if (
        not parts and np.mean(_grey(image, predictor.image_scale) >= WHITE) > 0.97
    ):  # on a white belt, parts can wash out
        raise InputError("the frame is blown out, and no part shows in it; check the exposure")
    own = _confidence(parts)
    if (
        not parts
        or own >= quality.min_confidence
        or any(part.verdict == "good" and _confidence([part]) > 0.8 for part in parts)
    ):
        return
    x, y = map(int, max(parts, key=lambda part: part.region.area).centre)
    for zoom, size in ((0.5, "twice"), (2, "half")):
        reach = int(400 / zoom / predictor.image_scale)
        near = image[max(0, y - reach) : max(0, y) + reach, max(0, x - reach) : max(0, x) + reach]
        if near.size and _confidence(predictor(near, predictor.image_scale * zoom)) > max(
            quality.min_confidence, own + 0.2
        ):
            raise InputError(f"the parts look about {size} their size in the model's photos; check the camera's zoom")

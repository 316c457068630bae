"""Refuse a frame in which no part could be found, since it would pass for an empty belt."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from msgspec import structs

from ...errors import InputError
from ...io.manifest import ImageQuality
from ...postprocessing.predictor import Predictor
from ...structures.parts import Part
from ...structures.resizing import resize

BLACK, WHITE = 4, 252
MILD_GAIN = 1.3  # a belt that so little more light turns white may be blown out
MIN_CONTRAST = 14  # grey levels within a window; below it there is no edge to be sharp
MIN_SIDE, MIN_PIXELS = 16, 1600  # at the network's scale
SIZES = {1 / 3: "a third of", 1 / 2: "half", 2: "twice", 3: "three times"}
PROBE_REACH, PROBE_PROPOSAL = 300, 0.5  # network pixels, and objectness
WINDOW = np.ones((13, 13), np.uint8)


def _grey(image: np.ndarray, scale: float) -> np.ndarray:
    return resize(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), min(1, (scale or 1) / 2))


def _sharpness(grey: np.ndarray) -> float | None:
    """The share of the strongest edges' contrast that lies within three pixels."""
    contrast = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, WINDOW)
    if contrast.max() < MIN_CONTRAST:
        return None
    edges = (contrast > contrast.max() // 2).view(np.uint8)
    steps = cv2.dilate(cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, WINDOW[:3, :3]), WINDOW)
    return cv2.mean(steps, edges)[0] / cv2.mean(contrast, edges)[0]


def _like_parts(grey: np.ndarray, contrast: float) -> np.ndarray:
    """Where a frame stands out from its background by half the ``contrast`` that parts have."""
    return (grey - np.median(grey)) * np.sign(contrast) > max(MIN_CONTRAST, abs(contrast) / 2)


def measure_image_quality(
    photos: Iterable[tuple[np.ndarray, np.ndarray]], scale: float, white_level: int
) -> ImageQuality:
    """``photos`` are BGR images, each with the bool mask of its parts."""
    rows = []
    for image, mask in photos:
        grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        levels = [np.median(grey[where]) if where.any() else np.median(grey) for where in (~mask, mask)]
        clutter = np.mean(_like_parts(grey, levels[1] - levels[0]) & ~mask)
        rows.append([*levels, np.mean(grey >= WHITE), _sharpness(_grey(image, scale)) or 0, clutter])
    background, part, blown_out, sharpness, clutter = np.median(np.array(rows), axis=0).round(3).tolist()
    limits: dict[str, Any] = {"max_exposure_ratio": 2.5, "min_sharpness_ratio": 0.7, "min_confidence": 0.58}
    return ImageQuality(white_level, background, part, blown_out, sharpness, clutter=clutter, **limits)


def check_image(image: np.ndarray, quality: ImageQuality, scale: float) -> None:
    height, width = np.multiply(image.shape[:2], scale or 1)
    if min(height, width) < MIN_SIDE or height * width < MIN_PIXELS:
        raise InputError(f"at {image.shape[1]}x{image.shape[0]} it is too small to show a part")
    grey, ratio = _grey(image, scale), quality.max_exposure_ratio
    shares = cv2.calcHist([grey], [0], None, [256], [0, 256]).ravel().cumsum() / grey.size
    darkest, middle, brightest = np.searchsorted(shares, (0.01, 0.5, 0.99)) + BLACK
    background = quality.background_brightness + BLACK
    dark, light = sorted(
        (background, quality.part_brightness + BLACK)
    )  # a frame may be all background, or nearly all parts
    levels = f"(grey level {middle - BLACK}, against {quality.background_brightness:.0f})"
    if grey.max() <= BLACK or brightest * ratio < background or middle * ratio < dark:
        raise InputError(
            f"the frame is far darker than the model's photos {levels}; check light, lens cap and bit depth"
        )
    blown_out = 1 - shares[WHITE - 1] > quality.blown_out + 0.4 and background * MILD_GAIN < WHITE
    if grey.min() >= WHITE or blown_out or darkest > background * ratio + 20 or middle > light * ratio:
        raise InputError(
            f"the frame is blown out, or far brighter than the model's photos {levels}; check the exposure"
        )
    if (sharpness := _sharpness(grey)) is not None and sharpness < quality.min_sharpness_ratio * quality.sharpness:
        share = sharpness / quality.sharpness
        raise InputError(
            f"it is badly blurred, with {share:.0%} of the photos' sharpness; check the focus and the shutter time"
        )


def _uncovered(part: Part) -> float:
    """What the frame cuts off says nothing of a part's size."""
    x, y, width, height = part.bbox
    cut = min(x, y, part.image_size[0] - x - width, part.image_size[1] - y - height) <= 1
    return 1.0 if cut else part.visible_fraction


def confidence(parts: Sequence[Part]) -> float:
    """At a wrong size, the model finds parts that are doubtful or seem mostly covered."""
    areas = [part.region.area for part in parts]
    return float(np.average([part.score * _uncovered(part) for part in parts], weights=areas)) if parts else 0.0


def _odd_place(image: np.ndarray, scale: float, quality: ImageQuality) -> tuple[float, float] | None:
    """In a frame without parts: a place that has their brightness, where the model's photos had no such clutter."""
    grey, contrast = _grey(image, scale), quality.part_brightness - quality.background_brightness
    odd = np.argwhere(_like_parts(grey, contrast))
    if len(odd) < MIN_SIDE + 2 * quality.clutter * grey.size:
        return None
    y, x = odd[len(odd) // 2] * len(image) / len(grey)
    return x, y


def check_parts(
    image: np.ndarray, parts: Sequence[Part], predictor: Predictor, quality: ImageQuality, scale: float
) -> None:
    """Where the model is unsure of what a frame shows, see whether it is far surer at quite another size."""
    if not parts and np.mean(_grey(image, scale) >= WHITE) > 0.97:  # on a white belt, parts can wash out
        raise InputError("the frame is blown out, and no part shows in it; check the exposure")
    own = confidence(parts)
    if own >= quality.min_confidence or any(part.verdict == "good" and confidence([part]) > 0.8 for part in parts):
        return
    place = max(parts, key=lambda part: part.region.area).centre if parts else _odd_place(image, scale, quality)
    if place is None or not scale:
        return
    best, (x, y) = (max(quality.min_confidence, own + 0.2), ""), map(int, place)
    # At a wrong size the head would be asked about hundreds of doubtful proposals. Only sure parts count here.
    config = predictor.config
    quick = structs.replace(config, confident_proposal=PROBE_PROPOSAL, round_distances=config.round_distances[:1])
    predictor = replace(predictor, config=quick)
    for zoom, size in SIZES.items():
        reach = int(PROBE_REACH * zoom / scale)
        near = image[max(0, y - reach) : max(0, y) + reach, max(0, x - reach) : max(0, x) + reach]
        found = predictor(near, scale / zoom) if near.size else []
        # One badly deformed part may match at another size too, but not as a good one.
        if sum(part.score > 0.8 for part in found) > 2 or any(part.verdict == "good" for part in found):
            best = max(best, (confidence(found), size))
    if best[1]:
        raise InputError(f"the parts look about {best[1]} their size in the model's photos; check the camera's zoom")

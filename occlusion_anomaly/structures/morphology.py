"""Operations on bool masks."""

import cv2
import numpy as np

from .regions import Region


def _disc(radius: float) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * max(1, round(radius)) + 1,) * 2)


def opened(mask: np.ndarray, radius: float) -> np.ndarray:
    return cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, _disc(radius)) > 0


def closed(mask: np.ndarray, radius: float) -> np.ndarray:
    pad = round(radius) + 1
    return cv2.morphologyEx(np.pad(mask.astype(np.uint8), pad), cv2.MORPH_CLOSE, _disc(radius))[pad:-pad, pad:-pad] > 0


def eroded(mask: np.ndarray, size: int) -> np.ndarray:
    return cv2.erode(mask.astype(np.uint8), np.ones((size, size), np.uint8)) > 0


def pieces(mask: np.ndarray, min_area: float = 1) -> list[Region]:
    """Its connected components, largest first."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    order = 1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA], kind="stable")
    rows = ((index, *stats[index].tolist()) for index in order)
    return [Region(x, y, labels[y : y + h, x : x + w] == index) for index, x, y, w, h, area in rows if area >= min_area]


def nearest_colours(image: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Give every pixel the colour of the nearest ``known`` one."""
    _, nearest = cv2.distanceTransformWithLabels(
        (~known).astype(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return image[known][nearest - 1]

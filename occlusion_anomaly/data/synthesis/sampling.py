"""Random draws that the scene code shares. All use NumPy's global generator, which loader workers reseed."""

from collections.abc import Sequence
from typing import TypeVar

import cv2
import numpy as np

Item = TypeVar("Item")


def pick(items: Sequence[Item]) -> Item:
    return items[np.random.randint(len(items))]


def log_uniform(low: float, high: float) -> float:
    return float(np.exp(np.random.uniform(np.log(low), np.log(high))))


def either_sign() -> int:
    return pick((-1, 1))


def any_colour(tints: Sequence[float], greys: tuple[int, int] = (0, 255)) -> np.ndarray:
    """A grey whose channels differ by about one of ``tints``. It may lie beyond 0 to 255."""
    return np.random.uniform(*greys) + np.random.standard_normal(3) * pick(tints)


def smooth_noise(shape: tuple[int, ...], cell: float) -> np.ndarray:
    """(H, W) float32 noise of about unit spread whose features are ``cell`` pixels wide."""
    coarse = np.random.standard_normal((int(shape[0] / cell) + 2, int(shape[1] / cell) + 2))
    return cv2.resize(coarse.astype(np.float32), (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)

"""How far the belt has moved between two frames, from the masks of all its parts together."""

from collections.abc import Sequence

import cv2
import numpy as np

from ...structures.regions import Region, union

MIN_FIT = 0.45  # normalised cross-correlation; unrelated piles reach about 0.3


def belt_shift(
    before: Sequence[Region], after: Sequence[Region], guess: np.ndarray, size: tuple[int, int], reach: float
) -> np.ndarray | None:
    """The (x, y) that lays ``before`` best on ``after``, within ``reach`` frames of ``guess``. None if none fits."""
    cell = max(2, int(np.sqrt(np.median([mask.area for mask in after])) / 14))
    cells, start = np.maximum(1, np.array(size) // cell), np.round(guess).astype(int)
    margin = int(max(cells) * reach) + 1

    def canvas(masks: Sequence[Region], corner: np.ndarray, extent: np.ndarray) -> np.ndarray:
        pixels = union(masks, (*corner, *(extent * cell))) * np.uint8(255)
        return cv2.resize(pixels, extent.tolist(), interpolation=cv2.INTER_AREA) / np.float32(255)

    old, new = canvas(before, -start - margin * cell, cells + 2 * margin), canvas(after, 0 * start, cells)
    side = 2 * margin + 1
    in_view = cv2.sqrBoxFilter(old, -1, cells.tolist(), anchor=(0, 0), normalize=False)[:side, :side]
    fit = cv2.matchTemplate(old, new, cv2.TM_CCORR) / np.sqrt(np.maximum(in_view, 1) * max(1, np.sum(new**2)))
    steps = np.arange(margin, -margin - 1, -1)
    nearness = 1 - 0.3 * np.hypot(steps, steps[:, None]) / margin  # a row of like parts fits at several shifts
    row, column = np.unravel_index(np.argmax(fit * nearness * (fit > MIN_FIT)), fit.shape)
    return start + steps[[column, row]] * float(cell) if fit[row, column] > MIN_FIT else None

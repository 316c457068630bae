"""Pair two sets of objects by their overlaps."""

import numpy as np


def match(overlaps: np.ndarray, at_least: float = 0.5) -> dict[int, int]:
    """Row -> column, one to one, best overlap first."""
    pairs: dict[int, int] = {}
    rows, columns = np.nonzero(overlaps >= at_least)
    for index in np.argsort(-overlaps[rows, columns], kind="stable"):
        if rows[index] not in pairs and columns[index] not in pairs.values():
            pairs[int(rows[index])] = int(columns[index])
    return pairs

"""Limits for anomaly scores, from the scores of good parts."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

MAX_OCCLUSION_CORRECTION = 2.0
MIN_ABOVE = 3  # scores above the one that becomes a limit, so that no single odd one decides it
OUTLIER = 4.0  # robust standard deviations above the median

_probit = NormalDist().inv_cdf


def upper_limit(scores: Sequence[float] | np.ndarray, rate: float) -> float:
    """The score that a further good part exceeds with a chance of about ``rate``, if it is like these.

    It is as likely to take any of the n + 1 ranks, so with enough scores this is the conformal quantile: the score
    of rank (n + 1)(1 - rate). With fewer, a normal tail is fitted to their upper half without the highest.
    """
    ranked, count = np.sort(scores), len(scores)
    rank = math.ceil((count + 1) * (1 - rate) - 1e-9)
    if rank <= count - MIN_ABOVE:
        return float(ranked[rank - 1])
    ranks = np.arange(count // 2, count - 1)
    if len(ranks) < 3:
        return float(ranked[-1])
    places = np.array([_probit((each + 1) / (count + 1)) for each in ranks])
    slope, intercept = np.polyfit(places, ranked[ranks], 1)
    return float(intercept + slope * _probit(1 - rate))


def outlier_limit(scores: Sequence[float] | np.ndarray) -> float:
    """Above it, a part is likelier defective than good. Up to a quarter of such scores hardly move it."""
    median, quartile = np.quantile(scores, (0.5, 0.75))
    return float(median + OUTLIER * max(0.5, (quartile - median) / _probit(0.75)))  # scores are log odds


def occlusion_correction(scores: np.ndarray, visible_fractions: np.ndarray) -> float:
    """How fast the high scores of good parts rise with the share that is covered."""
    if len(scores) < 60:
        return 0.0
    covered, clear = np.array_split(np.argsort(visible_fractions), 2)
    rise = np.quantile(scores[covered], 0.9) - np.quantile(scores[clear], 0.9)
    cover = max(0.05, visible_fractions[clear].mean() - visible_fractions[covered].mean())
    return float(np.clip(rise / cover, 0, MAX_OCCLUSION_CORRECTION))

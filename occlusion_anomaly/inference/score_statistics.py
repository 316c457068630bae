"""Weights and limits for anomaly scores, from the scores of good parts and of synthetic defects."""

import math
from collections.abc import Collection, Mapping, Sequence
from statistics import NormalDist

import numpy as np

from ..postprocessing.config import HEAD_SCORE

MAX_OCCLUSION_CORRECTION = 2.0
MIN_ABOVE = 3  # scores above the one that becomes a limit, so that no single odd one decides it
OUTLIER = 4.0  # robust standard deviations above the median
OFFSET, GAIN = 1.0, 2.0  # in standard deviations: from where a further score counts, and how much beside the head's
CHANCE = 0.6  # a gain in recall of this much over the root of the number of good parts may be luck
MAX_LOSS = 0.02  # in recall
MIN_SPREAD = 0.02
RATES = np.linspace(0.01, 0.1, 10)  # the false-reject rates over which weights are compared

_probit = NormalDist().inv_cdf


def upper_limit(scores: Sequence[float] | np.ndarray, rate: float) -> float:
    """The score that a further good part exceeds with a chance of about ``rate``, if it is like these.

    It is as likely to take any of the n + 1 ranks, so with enough scores this is the conformal quantile: the score
    of rank (n + 1)(1 - rate). With fewer, a normal tail is fitted to their upper half without the highest. It is
    never taken above the conformal quantile, where there is one.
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
    fitted = float(intercept + slope * _probit(1 - rate))
    return min(fitted, float(ranked[rank - 1])) if rank <= count else fitted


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


def _median_and_spread(scores: np.ndarray) -> tuple[float, float]:
    median, high = np.quantile(scores, (0.5, 0.84))
    return float(median), max(MIN_SPREAD, float(high - median))


def weigh_scores(
    good: Mapping[str, np.ndarray],
    defective: Mapping[str, np.ndarray],
    unless_worse: bool = False,
    kept: Collection[str] = (),
) -> tuple[dict[str, float], dict[str, float]]:
    """A `VerdictRule`'s weights and offsets, from the named scores of good and of defective parts.

    A score is added to the head's if more defects are then caught at the same false-reject rates; with ``unless_worse``
    it is enough that no fewer are. One that is noise for this part, as the surface is where parts glint, is left out.
    Those in ``kept`` are added in any case.
    """

    def recall(totals: Sequence[np.ndarray]) -> float:
        return float(np.mean(totals[1][:, None] > np.quantile(totals[0], 1 - RATES)))

    weights, offsets = {HEAD_SCORE: 1.0}, {}
    names = sorted((good.keys() & defective.keys()) - {HEAD_SCORE})
    totals = [each[HEAD_SCORE] for each in (good, defective)] if names else []
    for name in names:
        median, spread = _median_and_spread(good[name])
        offset, weight = median + OFFSET * spread, GAIN * _median_and_spread(good[HEAD_SCORE])[1] / spread
        more = [t + weight * np.maximum(s[name] - offset, 0) for t, s in zip(totals, (good, defective), strict=True)]
        least_gain = -MAX_LOSS if unless_worse else CHANCE / math.sqrt(len(totals[0]))
        if name in kept or recall(more) > recall(totals) + least_gain:
            weights[name], offsets[name], totals = round(weight, 4), round(offset, 4), more
    return weights, offsets

"""Set a refined model's weights and limits, with real defects beside the synthetic ones."""

import math
from collections.abc import Sequence

import numpy as np

from ...inference.calibration import (
    MIN_PILE_PARTS,
    VISIBLE,
    score_table,
    total_scores,
    with_limits,
    with_weights,
)
from ...inference.score_statistics import outlier_limit, upper_limit
from ...io.manifest import Manifest
from ...structures.parts import Part

MAX_UNSURE_RATE = 0.1  # of the good parts that show well enough to pass


def with_real_parts(manifest: Manifest, good: Sequence[Part], defective: Sequence[Part]) -> Manifest:
    """``manifest`` has its rule from pasted scenes. ``good`` parts were not trained on. All have every score."""
    if len(good) < MIN_PILE_PARTS:
        return manifest
    synthetic, real, table = manifest.calibration.synthetic_defects, score_table(defective), score_table(good)
    repeats = math.ceil(len(synthetic.get(VISIBLE, [0])) / max(1, len(defective)))  # so that both kinds weigh the same
    both = {name: synthetic.get(name, []) + np.tile(values, repeats).tolist() for name, values in real.items()}
    weighed = with_weights(manifest.with_calibration(synthetic_defects=both or synthetic), table)
    scores = total_scores(table, weighed.postprocessing.rule)
    table = {name: values[scores <= outlier_limit(scores)] for name, values in table.items()}
    weighed = weighed.with_calibration(synthetic_defects=synthetic)
    manifest = with_limits(weighed, table, source="real piles", parts=len(table[VISIBLE]))
    rule = manifest.postprocessing.rule
    scores, bad = total_scores(table, rule), total_scores(real, rule)
    threshold = _lowered(rule.threshold, bad, scores[scores <= rule.threshold].max(initial=-np.inf))
    could_pass = bad[real.get(VISIBLE, np.zeros(0)) >= rule.min_visible]
    passing = _lowered(rule.threshold - rule.unsure_margin, could_pass, upper_limit(scores, MAX_UNSURE_RATE))
    margin = max(threshold - passing, manifest.graphs.score_drop if manifest.graphs else 0.0)
    return manifest.with_rule(threshold=threshold, unsure_margin=margin)


def _lowered(limit: float, defective: np.ndarray, floor: float) -> float:
    """Halfway between ``floor`` and the lowest defective score above it, if that is within the ``limit``."""
    return min(limit, float(floor + defective[defective > floor].min(initial=np.inf)) / 2)

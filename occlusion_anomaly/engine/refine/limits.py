"""Set a refined model's weights and limits, with real defects beside the synthetic ones."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from ...inference.calibration import (
    MIN_PILE_PARTS,
    VISIBLE,
    Table,
    score_table,
    total_scores,
    with_limits,
    with_pasted_limits,
    with_weights,
    without_outliers,
)
from ...inference.score_statistics import upper_limit
from ...io.manifest import Manifest
from ...postprocessing.config import SURFACE_SCORE
from ...structures.parts import Part

MIN_UNSEEN = 20
MAX_UNSURE_RATE = 0.1


def with_real_parts(
    manifest: Manifest,
    pasted: Table,
    unseen: Sequence[Part],
    trained: Sequence[Part],
    defective: Sequence[Part],
    kept: Collection[str] = (),
) -> Manifest:
    """``manifest`` has its rule from the ``pasted`` good parts. ``unseen`` and ``trained`` are real good ones.

    The limits are those of the unseen parts, or of the pasted ones if these are few. Real defects can only lower them,
    and never so far that twice as many good parts as otherwise lie above them. The scores in ``kept`` stay in the
    rule, since a few corrections cannot show that one is of no use.
    """
    has_real = len(unseen) >= MIN_UNSEEN
    synthetic, real = manifest.calibration.synthetic_defects, score_table(defective)
    table = score_table(unseen) if has_real else pasted
    repeats = math.ceil(len(synthetic.get(VISIBLE, [0])) / max(1, len(defective)))  # so that both kinds weigh the same
    both = {name: synthetic.get(name, []) + np.tile(values, repeats).tolist() for name, values in real.items()}
    # Training has fitted the head alone, so the other scores of trained parts are as true as any.
    photographed = pasted
    if len(unseen) + len(trained) >= MIN_PILE_PARTS:
        photographed = score_table([*unseen, *trained])
        manifest = with_weights(
            manifest.with_calibration(synthetic_defects=both or synthetic), photographed, not has_real, kept
        )
        manifest = manifest.with_calibration(synthetic_defects=synthetic)
    if not has_real:  # pasting leaves marks on a surface, which would now weigh as much as real ones
        table = {k: np.resize(photographed[k], len(v)) if k == SURFACE_SCORE else v for k, v in table.items()}
    if has_real:
        table = without_outliers(table, manifest.postprocessing.rule)
        manifest = manifest.with_calibration(source="real piles", parts=len(table[VISIBLE]))
    manifest = (with_limits if has_real else with_pasted_limits)(manifest, table)
    rule = manifest.postprocessing.rule
    good, bad = total_scores(score_table([*unseen, *trained]), rule), total_scores(real, rule)
    if len(good) < MIN_PILE_PARTS:
        return manifest
    floor = upper_limit(total_scores(table, rule), 2 * manifest.calibration.false_reject)
    threshold = _lowered(rule.threshold, bad, good[good <= rule.threshold].max(initial=floor))
    could_pass = bad[real.get(VISIBLE, np.zeros(0)) >= rule.min_visible]
    passing = _lowered(rule.threshold - rule.unsure_margin, could_pass, upper_limit(good, MAX_UNSURE_RATE))
    margin = max(threshold - passing, manifest.graphs.score_drop if manifest.graphs else 0.0)
    return manifest.with_rule(threshold=threshold, unsure_margin=margin)


def _lowered(limit: float, defective: np.ndarray, floor: float) -> float:
    """Halfway between ``floor`` and the lowest defective score above it, if that is within the ``limit``."""
    return min(limit, float(floor + defective[defective > floor].min(initial=np.inf)) / 2)

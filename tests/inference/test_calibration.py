import numpy as np
import pytest

from occlusion_anomaly.inference.calibration import conformal_quantile, occlusion_correction


@pytest.mark.parametrize("count", [19, 49, 120])
def test_the_threshold_holds_its_rate_on_new_parts(count):
    """With uniform scores, the chance that a new one is above a threshold is one minus that threshold."""
    rates = [1 - conformal_quantile(np.random.rand(count), 0.05) for _ in range(2000)]
    assert 0.05 - 1 / (count + 1) < np.mean(rates) < 0.053


def test_too_few_scores_give_the_largest():
    assert conformal_quantile([3, 1, 2], 0.02) == 3


@pytest.mark.parametrize(("slope", "expected"), [(0, 0), (1.5, 1.5), (-2, 0)])
def test_the_occlusion_correction_is_how_fast_scores_rise_with_cover(slope, expected):
    visible = np.random.uniform(0.5, 1, 4000)
    scores = np.random.normal(0, 1, 4000) + slope * (1 - visible)
    assert occlusion_correction(scores, visible) == pytest.approx(expected, abs=0.5)

import shutil

import cv2
import numpy as np
import pytest
from conftest import MODEL, PILES, SAMPLE, cli

from occlusion_anomaly.inference.calibration import conformal_quantile, occlusion_correction
from occlusion_anomaly.inference.inspector import Inspector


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


def test_calibrate_saves_a_region(tmp_path, capsys):
    folder, mask = shutil.copytree(MODEL, tmp_path / "model"), np.zeros((384, 384), np.uint8)
    cv2.imwrite(str(tmp_path / "black.png"), mask)
    mask[:, 20:] = 255
    cv2.imwrite(str(tmp_path / "mask.jpg"), mask)
    for wrong, cause in ((tmp_path / "black.png", "all black"), (PILES[0], "no mask")):
        assert cli("calibrate", folder, SAMPLE / "good", "--region", wrong) == 2
        assert cause in capsys.readouterr().err
    assert cli("calibrate", folder, SAMPLE / "good", "--region", tmp_path / "mask.jpg") == 0
    assert np.array_equal(Inspector(folder).region, mask > 0)

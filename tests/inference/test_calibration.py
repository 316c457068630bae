import json
import shutil
from statistics import NormalDist

import cv2
import numpy as np
import pytest
from conftest import MODEL, PILES, SAMPLE, cli

from occlusion_anomaly import calibrate
from occlusion_anomaly.inference.inspector import Inspector
from occlusion_anomaly.inference.score_statistics import occlusion_correction, upper_limit
from occlusion_anomaly.io.model_folder import read_manifest


@pytest.mark.parametrize("count", [79, 120, 400])
def test_with_enough_scores_a_limit_holds_its_rate_whatever_their_distribution(count):
    """With uniform scores, the chance that a new one is above a limit is one minus that limit."""
    rates = [1 - upper_limit(np.random.rand(count), 0.05) for _ in range(2000)]
    assert 0.05 - 1 / (count + 1) < np.mean(rates) < 0.053


@pytest.mark.parametrize("count", [19, 49, 120])
def test_with_few_scores_it_holds_about_its_rate_for_normal_ones(count):
    rates = [1 - NormalDist().cdf(upper_limit(np.random.randn(count), 0.02)) for _ in range(500)]
    assert 0.01 < np.mean(rates) < 0.04


@pytest.mark.parametrize("count", [12, 57, 98, 500])
def test_one_odd_score_does_not_carry_a_limit_with_it(count):
    scores = [NormalDist().inv_cdf((rank + 1) / (count + 1)) for rank in range(count)]
    assert upper_limit([*scores[:-1], 50], 0.02) == pytest.approx(upper_limit(scores, 0.02))


def test_a_limit_is_not_above_every_score_when_they_are_enough_for_its_rate():
    assert upper_limit(np.linspace(0, 1, 60) ** 2, 0.02) <= 1


def test_too_few_scores_give_the_largest():
    assert upper_limit([3, 1, 2], 0.02) == 3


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


def test_a_stray_defective_part_is_named_and_left_out(tmp_path, caplog):
    folder, piles = shutil.copytree(MODEL, tmp_path / "model"), shutil.copytree(SAMPLE / "good", tmp_path / "piles")
    clean, image = calibrate(folder, piles), cv2.imread(str(piles / "000.jpg"))
    image[:150] = image[0, 0]
    cv2.imwrite(str(piles / "stray.png"), image)
    assert calibrate(folder, piles) == pytest.approx(clean, abs=0.2)
    assert "stray.png" in caplog.text


def test_labels_keep_defective_parts_out_of_calibration(tmp_path):
    folder = shutil.copytree(MODEL, tmp_path / "model")
    calibrate(folder, SAMPLE / "piles", min_visible=0.7)
    labels = json.loads((SAMPLE / "piles/labels.json").read_text())["annotations"]
    manifest = read_manifest(folder)
    assert 25 < manifest.calibration.parts <= sum(not each["defective"] for each in labels)
    assert manifest.postprocessing.rule.min_visible == 0.7

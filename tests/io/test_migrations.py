"""``format_1/`` is the sample model of the release that wrote format 1. ``format_1_parts.json`` is what it gave."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from conftest import MODEL, PILES, SAMPLE, cli
from safetensors.torch import save_file

from occlusion_anomaly import Inspector, calibrate
from occlusion_anomaly.io.migrations import FORMAT_VERSION
from occlusion_anomaly.io.model_folder import checksums

FORMAT_1 = Path(__file__).parent / "format_1"
RELEASED = json.loads(FORMAT_1.with_name("format_1_parts.json").read_text())


def assert_judges_as_released(inspector, tolerance):
    parts = inspector(PILES[0]).parts
    assert [part.verdict for part in parts] == [part["verdict"] for part in RELEASED]
    assert [part.anomaly_score for part in parts] == pytest.approx(
        [p["anomaly_score"] for p in RELEASED], abs=tolerance
    )


def test_a_format_1_model_judges_as_it_did():
    assert_judges_as_released(Inspector(FORMAT_1), 0.3)  # int8 arithmetic differs a little between CPUs


def test_without_graphs_its_settings_come_from_its_config(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "model")
    (folder / "model.json").write_text(json.dumps(json.loads((folder / "model.json").read_text()) | {"graphs": None}))
    inspector = Inspector(folder)
    assert inspector.manifest.postprocessing == Inspector(FORMAT_1).manifest.postprocessing
    assert inspector.predictor.config.rule.threshold == pytest.approx(0.78278, abs=1e-5)
    assert sorted(part.verdict for part in inspector(PILES[0]).parts) == sorted(part["verdict"] for part in RELEASED)


def test_it_can_be_calibrated_and_is_then_of_the_current_format(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "model")
    threshold = calibrate(folder, SAMPLE / "good")
    assert json.loads((folder / "model.json").read_text())["format_version"] == FORMAT_VERSION
    old, new = Inspector(FORMAT_1).predictor.config.rule, Inspector(folder, runtime="torch").predictor.config.rule
    assert (old.min_visible, old.unsure_margin) == (0.5, 0)
    assert (new.threshold, new.min_visible, new.unsure_margin > 0) == (threshold, 0.85, True)


def test_a_format_2_model_judges_as_it_did(tmp_path):
    """The sample has that release's weights still. ``format_2_model.json`` is its manifest."""
    folder = shutil.copytree(MODEL, tmp_path / "model", ignore=shutil.ignore_patterns("weights.*", "library.npz"))
    save_file(torch.load(MODEL / "weights.pth")["model"], folder / "weights.safetensors")
    manifest = json.loads(FORMAT_1.with_name("format_2_model.json").read_text())
    (folder / "model.json").write_text(json.dumps(manifest | {"sha256": checksums(folder, "weights.safetensors")}))
    for runtime in ("openvino", "torch"):
        old, new = (Inspector(each, runtime=runtime) for each in (folder, MODEL))
        before, now = ([part.anomaly_scores["head"] for part in each(PILES[0]).parts] for each in (old, new))
        assert before == pytest.approx(now, abs=0.3)
    assert old.predictor.config.rule.threshold == pytest.approx(-0.0932, abs=1e-4)
    assert old.predictor.config.unclaimed_mask_thresh == old.predictor.config.mask_thresh


def test_refine_says_what_an_older_model_needs(tmp_path, capsys):
    assert cli("refine", FORMAT_1, SAMPLE / "piles/labels.json", "--out", tmp_path / "new") == 2
    assert "fitted on as --good" in capsys.readouterr().err

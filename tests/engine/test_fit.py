"""Fit tiny models on generated parts."""

import itertools
import json
import math
import shutil
from contextlib import contextmanager
from functools import partial

import cv2
import numpy as np
import pytest
from conftest import MODEL, OFFLINE, cli, iou, key_mask, photo, write_photos

from occlusion_anomaly import InputError, Inspector, calibrate, fit, refine
from occlusion_anomaly.data.pseudo_labels import PseudoLabel
from occlusion_anomaly.engine.fit import run as fitting
from occlusion_anomaly.engine.fit import training
from occlusion_anomaly.engine.fit.checkpoint import FitCheckpoint
from occlusion_anomaly.engine.timed_trainer import Budget
from occlusion_anomaly.structures.regions import Region

TINY = [*OFFLINE, "OCCLUSION_ANOMALY.SCENES.CROP_PIXELS", 4000, "OCCLUSION_ANOMALY.SCENES.SIZE", 160]
TINY += ["OCCLUSION_ANOMALY.PASTE.COUNT", (1, 3), "OCCLUSION_ANOMALY.PROPOSALS.CHANNELS", 48]
IMAGENET = "timm://resnet18.a1_in1k"
BLUE = (220, 120, 40)


def tiny_fit(good, out, overrides=(), **options):
    return fit(good, out, overrides=[*TINY, *overrides], precision="float", progress=False, **options)


def cross_mask(angle=0, centre=(80, 80)):
    mask = np.zeros((160, 160), np.uint8)
    for size in ((70, 12), (12, 70)):
        cv2.fillPoly(mask, [np.rint(cv2.boxPoints((centre, size, angle))).astype(np.int32)], 1)
    return mask > 0


def crossed_keys(index):
    image = photo(key_mask(33 * index), seed=index)
    image[key_mask(33 * index + 70, (85, 75))] = (35, 135, 190)
    return image


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two types")
    write_photos(folder / "good/key", 10)
    for name in ("good/cross", "piles"):
        (folder / name).mkdir()
    for index in range(10):
        cv2.imwrite(str(folder / f"good/cross/{index}.png"), photo(cross_mask(13 * index), BLUE, seed=index))
    for index in range(14):
        cv2.imwrite(str(folder / f"piles/{index}.png"), crossed_keys(index))
    cv2.imwrite(str(folder / "good/key/empty.png"), photo(np.zeros((160, 160), bool)))
    cv2.imwrite(str(folder / "good/key/crossed.png"), crossed_keys(0))
    return folder


@pytest.fixture(scope="module")
def model(data):
    plain = ["OCCLUSION_ANOMALY.PASTE.FOREIGN", 0.05, "OCCLUSION_ANOMALY.PASTE.BLEMISHES", 0.0]  # quicker to learn
    plain += ["MODEL.WEIGHTS", IMAGENET, "OCCLUSION_ANOMALY.HEAD.WEIGHTS", IMAGENET]
    return tiny_fit(data / "good", data / "model", plain, steps=700, piles=data / "piles")


def test_a_tiny_model_learns_to_find_and_name_both_types(model):
    inspector = Inspector(model)
    for angle in (10, 100, 215):
        for name, mask, colour in (("key", key_mask(angle), (40, 150, 210)), ("cross", cross_mask(angle), BLUE)):
            part = inspector(photo(mask, colour)).parts[0]
            assert part.category == name
            assert iou(part.mask, mask) > 0.65


def test_a_tiny_model_learns_that_a_broken_part_is_worse_than_a_covered_one(model, data, tmp_path):
    copy = shutil.copytree(model, tmp_path / "model")
    calibrate(copy, data / "piles", false_reject=0.25)
    inspector = Inspector(copy)
    photos = [photo(key_mask(angle, broken=True)) for angle in range(0, 360, 45)]
    broken = [part for each in photos for part in inspector(each).parts[:1]]
    covered = [part for index in range(20, 28) for part in inspector(crossed_keys(index)).parts[:2]]
    wins = [first.anomaly_score > second.anomaly_score for first in broken for second in covered]
    assert sum(wins) / (len(photos) * len(covered)) > 0.85  # a key that is not found loses to all
    assert sum(part.verdict == "defective" for part in broken) >= 5


def test_the_model_folder_says_how_it_was_made(model):
    manifest, page = json.loads((model / "model.json").read_text()), (model / "fit.html").read_text()
    assert manifest["categories"] == ["cross", "key"]
    assert (manifest["calibration"]["source"], len(manifest["trained_piles"])) == ("real piles", 7)
    assert sorted(manifest["training"]["left_out"]) == ["key/crossed.png", "key/empty.png"]
    assert all(
        text in page
        for text in (
            "20 more good parts",
            "empty.png again",
            "crossed.png, at x",
            "<figcaption>cross/3.png",
            "confirm no rate below",
        )
    )
    assert not list(model.parent.glob("model.*"))


def test_calibrate_passes_over_the_piles_that_training_saw(model, data, tmp_path):
    shutil.copytree(model, tmp_path / "model")
    before = Inspector(model).manifest
    threshold = calibrate(tmp_path / "model", data / "piles", false_reject=0.5)
    after = Inspector(tmp_path / "model")
    assert after.manifest.calibration.parts == before.calibration.parts
    assert after.predictor.config.rule.threshold == threshold < before.postprocessing.rule.threshold
    assert f"Threshold {threshold:.2f}, for a false-reject rate of 50.0%" in (tmp_path / "model/fit.html").read_text()


def test_refine_adds_a_type_and_keeps_the_others(model, tmp_path, monkeypatch):
    monkeypatch.setattr("occlusion_anomaly.inference.quality.measures.SURE", 0.4)  # so few steps leave it doubtful

    def ring(index):
        return cv2.circle(np.zeros((160, 160), np.uint8), (70 + 2 * index, 85), 22, 1, 13) > 0

    (tmp_path / "new/ring").mkdir(parents=True)
    for index in range(8):
        cv2.imwrite(str(tmp_path / f"new/ring/{index}.png"), photo(ring(index), (60, 200, 60), seed=index))
    options = {"segmenter": "none", "precision": "float", "progress": False}
    inspector = Inspector(refine(model, tmp_path / "new", tmp_path / "model", steps=140, **options))
    photos = photo(cross_mask(20), BLUE), photo(key_mask(100)), photo(ring(9), (60, 200, 60))
    assert [inspector(each).parts[0].category for each in photos] == ["cross", "key", "ring"]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def cut_off(monkeypatch, step):
    def save_and_stop(checkpoint, trainer, labels, save=FitCheckpoint.save):
        save(checkpoint, trainer, labels)
        if trainer.iter == step:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(training, "CHECKPOINT_SECONDS", 0)
        patch.setattr(FitCheckpoint, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            yield


def test_a_fit_that_is_cut_off_keeps_the_old_model_and_resumes_to_the_same_weights(
    good_keys, data, tmp_path, monkeypatch
):
    """It stops after real piles have come in. Their pseudo-labels must be those of halfway, not of a later model."""
    overrides = ["OCCLUSION_ANOMALY.SCENES.REAL", 0.9]
    run = partial(tiny_fit, good_keys, tmp_path / "model", overrides, steps=8, piles=data / "piles", overwrite=True)
    key = Region(0, 0, key_mask()).rle(160, 160)
    calls = itertools.count()
    monkeypatch.setattr(training, "pseudo_labels", lambda _: [PseudoLabel(0, (80.0, 80.0), 9.0 * next(calls), key)])
    monkeypatch.setattr(fitting, "set_threshold", lambda folder, manifest, *_: manifest)  # eight steps find nothing
    run(seed=4)
    first, calls = files(tmp_path / "model"), itertools.count()
    with cut_off(monkeypatch, 6):
        run(seed=4)
    assert files(tmp_path / "model") == first
    with pytest.raises(InputError, match="other photos or options"):
        run(seed=5, resume=True)
    run(seed=4, resume=True)
    assert files(tmp_path / "model")["weights.pth"] == first["weights.pth"]
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_model_that_finds_nothing_is_an_error_and_replaces_no_other(good_keys, tmp_path):
    before = files(shutil.copytree(MODEL, tmp_path / "model"))
    with pytest.raises(InputError, match="finds none"):
        tiny_fit(good_keys, tmp_path / "model", steps=1, overwrite=True)
    assert files(tmp_path / "model") == before


def planned(seconds_per_step):
    budget, step = Budget(600), 0
    while budget.progress(step) < 1:
        step += 1
        budget.record(step, seconds_per_step(step))
    return step, budget.spent


def test_the_clock_decides_only_roughly_how_many_steps_are_taken():
    runs = [planned(lambda _, speed=speed: speed) for speed in np.linspace(0.2, 0.21, 20)]
    assert len({steps for steps, _ in runs}) <= 2
    assert all(520 < seconds <= 600 for _, seconds in runs)
    assert planned(lambda step: 0.2 if step < 1500 else 0.6)[1] < 660  # the machine becomes busy
    assert planned(lambda _: 400)[0] == 2
    assert Budget(math.inf, 10).progress(5) == 0.5


def test_a_diverging_loss_is_one_clear_error(good_keys, tmp_path):
    with pytest.raises(InputError, match="diverged at step"):
        tiny_fit(good_keys, tmp_path / "model", ["SOLVER.BASE_LR", 1e30], steps=20)
    assert not (tmp_path / "model").exists()


WRONG_CALLS = {
    "positive": ["--minutes", "nan"],
    "such as 0.02": ["--false-reject", 2],
    "no checkpoint": ["--resume"],
    "no such weights": ["--weights", "gone"],
    "not a safetensors": ["--weights", __file__],
    "gone/config.json: no such": ["--segmenter", "gone"],
    "gone.png": ["--region", "gone.png"],
    "gone: No such": ["--piles", "gone"],
    "bad config override": ["--set", "NO.KEY", 1],
    "cannot be used": ["--device", "abacus"],
}


@pytest.mark.parametrize("cause", WRONG_CALLS)
def test_a_wrong_call_is_one_line(good_keys, tmp_path, capsys, cause):
    assert (
        cli("fit", good_keys, "--out", tmp_path / "model", "--no-progress", "--segmenter", "none", *WRONG_CALLS[cause])
        == 2
    )
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())

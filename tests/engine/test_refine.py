"""From a wrong verdict in a report to a model that gives the right one."""

import json
import logging

import cv2
import numpy as np
import pytest
from conftest import BY_COLOUR, MODEL, PILES, SAMPLE, cli, key_mask, photo

from occlusion_anomaly import Inspector, refine
from occlusion_anomaly.data.datasets.load import load_dataset
from occlusion_anomaly.data.extraction.cutouts import Cutout
from occlusion_anomaly.data.saved_library import read_library, save_library
from occlusion_anomaly.data.synthesis.transplant import RealDefect
from occlusion_anomaly.engine.refine.corrections import Tally
from occlusion_anomaly.evaluation.matching import compare
from occlusion_anomaly.io.labels.load import load_labels
from occlusion_anomaly.structures.regions import Region


def test_a_verdict_that_is_corrected_in_the_report_is_right_after_refine(page, tmp_path, monkeypatch, caplog):
    """The sample overlooks the stain on a covered fork of its last pile."""
    truth = load_labels(SAMPLE / "piles/labels.json").records[-1]

    def stained(inspector):
        labels = compare(truth, inspector(truth["file_name"]).to_json()["parts"]).labels
        return [each for each in labels if each.defect == "stain"], [e.verdict for e in labels if not e.defective]

    (missed,) = (label for label in stained(Inspector(MODEL))[0] if label.verdict != "defective")
    assert cli("inspect", MODEL, truth["file_name"], "--out", tmp_path / "out") == 0
    page.goto((tmp_path / "out/report.html").as_uri())
    page.locator(".image").click(position={"x": 20, "y": 10})
    page.locator(f"dialog [data-number='{missed.part + 1}']").dispatch_event("click")
    page.keyboard.press("d")
    page.reload()  # the mark is kept
    with page.expect_download() as download:
        page.get_by_text("Save corrections (1)").click()
    download.value.save_as(tmp_path / "downloads/corrections.json")

    monkeypatch.setattr("occlusion_anomaly.engine.fit.limits.MIN_SCENES", 4)
    caplog.set_level(logging.INFO, "occlusion_anomaly")
    new = refine(MODEL, tmp_path / "downloads/corrections.json", tmp_path / "new", steps=40, precision="float")
    stains, good = stained(Inspector(new))
    assert ({label.verdict for label in stains}, "defective" in good) == ({"defective"}, False)
    assert "after:  0 of 1 defective parts not rejected" in caplog.text
    kept, *_ = load_labels(new / "labelled_photos/labels.json").records
    assert [label["defective"] for label in kept["annotations"]] == [True]


def test_what_inspect_exports_is_read_back_wherever_the_folder_goes(pile, tmp_path):
    (tmp_path / "in/day 1").mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "in/day 1/pile.png"), cv2.circle(pile.copy(), (60, 580), 30, (30, 40, 220), -1))
    assert cli("inspect", MODEL, tmp_path / "in", "--out", tmp_path / "out", "--coco") == 0
    assert "unknown" in [
        each["name"] for each in json.loads((tmp_path / "out/results_coco.json").read_text())["categories"]
    ]
    (tmp_path / "in").rename(tmp_path / "gone")
    dataset = load_dataset((tmp_path / "out").rename(tmp_path / "moved") / "results_coco.json", BY_COLOUR)
    assert dataset.categories == ["forks"]
    assert sum(label["iscrowd"] for label in dataset.records[0]["annotations"]) == 1


@pytest.mark.parametrize(("out", "cause"), [(MODEL, "the model itself"), (SAMPLE / "good", "no part of a model")])
def test_refine_replaces_nothing(out, cause, capsys):
    assert cli("refine", MODEL, PILES[0].parents[1], "--out", out, "--overwrite") == 2
    assert cause in capsys.readouterr().err


def test_a_model_that_trades_false_rejects_for_an_escape_is_no_better():
    before = Tally(good=20, rejected=5, defective=9, not_rejected=2, escapes=0)
    assert before._replace(rejected=4).is_better_than(before)
    assert not before.is_better_than(before)
    assert not before._replace(rejected=0, escapes=1).is_better_than(before)


def test_a_real_defect_lands_at_its_own_place_on_another_part():
    def upright(mask, colour):
        return Region(-80, -80, np.dstack([photo(mask, colour), mask * np.uint8(255)]))

    area = np.zeros((160, 160), bool)
    area[70:100, 110:135] = True
    defect = RealDefect(0, 0, upright(key_mask(broken=True), (40, 150, 210)), area)
    moved = defect.on(Cutout(upright(key_mask(), (30, 120, 170)), 100, 0, 0), symmetry=1)
    left = moved.region.opaque().within((-80, -80, 160, 160))
    assert moved.defective
    assert not left[area].any()
    assert (left == key_mask())[:, :105].all()


def test_a_saved_library_has_the_same_cutouts(tmp_path):
    library = read_library(MODEL / "library.npz")
    save_library(tmp_path / "library.npz", library)
    again = read_library(tmp_path / "library.npz")
    assert (again.shapes, again.good_counts) == (library.shapes, [40])
    assert all(
        (a.cutout.region.pixels == b.cutout.region.pixels).all()
        for a, b in zip(library.specimens, again.specimens, strict=True)
    )

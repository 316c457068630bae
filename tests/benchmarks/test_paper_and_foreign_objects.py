import json
import shutil

import pytest
import torch
from conftest import MODEL, OFFLINE, SAMPLE

from benchmarks import paper
from benchmarks.foreign_objects import benchmark_foreign_objects
from benchmarks.paper import reproduce

SMALL = [*OFFLINE, "OCCLUSION_ANOMALY.SCENES.CROP_PIXELS", 2000, "OCCLUSION_ANOMALY.SCENES.SIZE", 128]


@pytest.mark.parametrize("row", ["default", "yolov2_no", "yolov3_no"])
def test_a_row_of_the_papers_tables_is_trained_scored_and_kept(good_keys, coco_file, tmp_path, row, monkeypatch):
    def prepare(good, cfg, original=paper.prepare):
        torch.empty(0, device=cfg.MODEL.DEVICE)  # the segmenter would run there
        return original(good, cfg)

    monkeypatch.setattr(paper, "prepare", prepare)
    shutil.copytree(good_keys, tmp_path / "good")
    for split in ("singles", "pairs"):
        shutil.copytree(coco_file.parent, tmp_path / split)
    tables = reproduce(tmp_path, tmp_path / "out", 0.01, only=row, overrides=SMALL)
    (saved,) = (json.loads(path.read_text()) for path in (tmp_path / "out").glob("*.json"))
    assert (saved["pairs"]["good"], saved["pairs"]["defective"], saved["starting_weights"]) == (6, 1, "random")
    assert reproduce(tmp_path, tmp_path / "out", 0.01, only="nothing", overrides=SMALL) == tables


def test_keys_among_forks_are_rejected(good_keys):
    assert benchmark_foreign_objects(MODEL, SAMPLE, [good_keys.parent], 6).split("|")[-2].strip() in ("5", "6")

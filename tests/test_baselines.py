import json
import shutil

import cv2
import numpy as np
import pytest
from conftest import MODEL, OFFLINE, SAMPLE, iou

from occlusion_anomaly.baselines.drawn_sets import draw_sets
from occlusion_anomaly.baselines.paper import reproduce
from occlusion_anomaly.baselines.strangers import benchmark_strangers
from occlusion_anomaly.data.annotations import annotation_mask
from occlusion_anomaly.engine.benchmark import find_sets
from occlusion_anomaly.io.labels import load_labels

SMALL = [*OFFLINE, "OCCLUSION_ANOMALY.SCENES.CROP_PIXELS", 2000, "OCCLUSION_ANOMALY.SCENES.SIZE", 128]


@pytest.mark.parametrize("row", ["default", "yolov2_no", "yolov3_no"])
def test_a_row_of_the_papers_tables_is_trained_scored_and_kept(good_keys, coco_file, tmp_path, row):
    if "yolo" in row:
        pytest.importorskip("ultralytics")
    shutil.copytree(good_keys, tmp_path / "good")
    for split in ("singles", "piles"):
        shutil.copytree(coco_file.parent, tmp_path / split)
    tables = reproduce(tmp_path, tmp_path / "out", 0.01, only=row, overrides=SMALL)
    (saved,) = (json.loads(path.read_text()) for path in (tmp_path / "out").glob("*.json"))
    assert (saved["piles"]["good"], saved["piles"]["defective"], saved["starting_weights"]) == (6, 1, "random")
    assert reproduce(tmp_path, tmp_path / "out", 0.01, only="nothing", overrides=SMALL) == tables


def test_keys_among_forks_are_rejected(good_keys):
    assert benchmark_strangers(MODEL, SAMPLE, [good_keys.parent], 6).split("|")[-2].strip() in ("5", "6")


def test_the_drawn_sets_labels_match_their_pictures(tmp_path):
    draw_sets(tmp_path / "sets", {"good": 1, "singles": 3, "piles": 1})
    assert len(find_sets(tmp_path / "sets")) == 4
    for split in ("singles", "piles"):
        for record in load_labels(tmp_path / "sets/gears" / split / "labels.json").records:
            blue, _, red = cv2.split(cv2.imread(record["file_name"]))
            masks = np.sum([annotation_mask(record, each) for each in record["annotations"]], axis=0)
            assert masks.max() == 1
            assert iou(masks > 0, red > blue) > 0.95  # brass on a blue belt

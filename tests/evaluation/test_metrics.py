import json
import math

import cv2
import numpy as np
import pytest
import torch
from conftest import SAMPLE, key_mask, rle
from detectron2.data import DatasetCatalog
from detectron2.data.datasets import register_coco_instances
from detectron2.structures import Boxes, Instances

from occlusion_anomaly.config import DEFAULT_CONFIG, config_file, load_config
from occlusion_anomaly.data import register_dataset
from occlusion_anomaly.data.datasets.catalog import dataset_records
from occlusion_anomaly.evaluation import AnomalyEvaluator, LocalizationEvaluator
from occlusion_anomaly.evaluation.coco import build_coco_evaluator
from occlusion_anomaly.evaluation.matching import compare
from occlusion_anomaly.evaluation.metrics import all_metrics
from occlusion_anomaly.io.labels.dataset import Dataset
from occlusion_anomaly.io.rle import decode_mask
from occlusion_anomaly.structures.boxes import box_corners
from occlusion_anomaly.structures.matching import match


def bar(row, length=10):
    mask = np.zeros((10, 10), bool)
    mask[row, :length] = True
    return {"segmentation": rle(mask), "bbox": [0, row, length, 1]}


def outcome(labels, parts):
    return compare({"width": 10, "height": 10, "annotations": labels}, parts)


def part(row, verdict, anomaly_score=0.0, length=10):
    return {**bar(row, length), "verdict": verdict, "anomaly_score": anomaly_score, "score": 0.8}


def test_the_papers_counts_give_the_papers_figures():
    counts = {(True, "defective"): 172, (True, "good"): 28, (False, "defective"): 25, (False, "good"): 175}
    images = []
    for (defective, verdict), count in counts.items():
        images += [outcome([{**bar(0), "defective": defective}], [part(0, verdict)])] * count
    metrics = all_metrics(images)
    assert (round(metrics["precision"], 2), metrics["recall"]) == (0.87, 0.86)
    assert metrics["f1"] == pytest.approx(2 * 172 / (2 * 172 + 25 + 28), abs=1e-4)


def test_missed_hidden_spurious_and_uncounted_parts():
    labels = [
        bar(0),
        bar(1),
        bar(2),  # missed
        {**bar(3), "defective": True, "defect": "bent"},
        {**bar(4), "defective": True, "defect": "stain"},
        {**bar(5), "defective": True, "defect": "stain", "defect_visible": 0.4},  # does not count
        {**bar(6), "visible_fraction": 0.49},  # does not count
        {**bar(7), "iscrowd": 1},
    ]
    parts = [part(0, "good", 0, length=6), part(1, "hidden", 2), part(3, "defective", 5), part(4, "good", 2)]
    parts += [part(6, "defective"), part(7, "defective", length=2), part(9, "defective")]
    metrics = all_metrics([outcome(labels, parts)])
    expected = {"good": 3, "defective": 2, "found": 0.8, "mask_iou": 0.9, "spurious": 0.2, "recall": 0.5}
    expected |= {"false_reject": 0.3333, "precision": 0.6, "good_passed": 0.3333, "auroc": round(3.5 / 6, 4)}
    assert {key: metrics[key] for key in expected} == expected
    assert metrics["confusion"]["good"] == {"good": 1, "defective": 0, "hidden": 1, "unsure": 0, "missed": 1}
    assert {name: kind["recall"] for name, kind in metrics["recall_by_defect"].items()} == {"bent": 1, "stain": 0}


def test_matching_takes_the_best_overlap_first():
    assert match(np.array([[0.6, 0.5], [0.9, 0.499]])) == {1: 0, 0: 1}


def test_an_undefined_figure_says_so():
    metrics = all_metrics([outcome([bar(0)], [])])
    assert (metrics["recall"], metrics["auroc"], metrics["found"]) == (None, None, 0)
    assert "defective parts" in metrics["undefined"]["recall"]


def fed_back(record):
    labels = record["annotations"]
    defective = torch.tensor([label["defective"] for label in labels])
    boxes = torch.tensor([label["bbox"] for label in labels], dtype=torch.float32)
    masks = [decode_mask(label["segmentation"], record["width"], record["height"]) for label in labels]
    return Instances(
        (record["height"], record["width"]),
        pred_boxes=Boxes(torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1)),
        pred_masks=torch.from_numpy(np.array(masks)),
        scores=torch.ones(len(labels)),
        pred_verdicts=defective.long(),
        anomaly_scores=defective.float(),
    )


@pytest.mark.parametrize("on", ["segmentation", "bbox"])
def test_labels_fed_back_score_one(tmp_path, on):
    register_dataset("piles", SAMPLE / "piles/labels.json")
    results = {}
    for evaluator in (LocalizationEvaluator("piles", tmp_path, on), AnomalyEvaluator("piles", tmp_path, on)):
        for record in DatasetCatalog.get("piles"):
            evaluator.process([record], [{"instances": fed_back(record)}])
        results |= evaluator.evaluate()[evaluator.name]
        assert (tmp_path / f"{evaluator.name}.png").stat().st_size > 10_000
    for key in ("found", "box_iou", "mask_iou", "confidence", "precision", "recall", "f1", "auroc", "good_passed"):
        assert results[key] == 1, key
    assert results["false_reject"] == results["spurious"] == 0
    saved = json.loads((tmp_path / "localization.json").read_text())
    for breakdown in ("by_angle", "by_occlusion"):
        assert sum(group["parts"] for group in saved[breakdown].values()) == results["parts"]


def test_evaluators_survive_having_nothing_to_score(tmp_path, coco_file):
    register_dataset("keys", coco_file)
    assert math.isnan(AnomalyEvaluator("keys", tmp_path).evaluate()["anomaly"]["recall"])
    assert math.isnan(LocalizationEvaluator("keys", tmp_path).evaluate()["localization"]["found"])


def test_150_perfect_predictions_score_100_against_the_current_labels(tmp_path):
    for shift in (0, 3):  # the second run must not see the first one's labels
        masks = np.zeros((150, 40, 160), bool)
        masks[np.arange(150), 10 + shift : 12 + shift, np.arange(150)] = True
        labels = [
            {
                "segmentation": rle(mask),
                "bbox": [x, 10 + shift, 1, 2],
                "bbox_mode": 1,
                "category_id": 0,
                "defective": False,
            }
            for x, mask in enumerate(masks)
        ]
        record = {"file_name": "a.png", "image_id": 1, "width": 160, "height": 40, "annotations": labels}
        register_dataset("many", Dataset([record], ["pin"]))
        instances = fed_back(record)
        instances.pred_classes = torch.zeros(150, dtype=torch.int64)
        evaluator = build_coco_evaluator(
            "many", tmp_path, load_config(config_file(DEFAULT_CONFIG)).TEST.DETECTIONS_PER_IMAGE
        )
        evaluator.reset()
        evaluator.process([record], [{"instances": instances}])
        assert evaluator.evaluate()["segm"]["AP"] == pytest.approx(100)


def test_coco_ap_passes_over_unknown_objects(coco_file, tmp_path):
    register_coco_instances("with_unknown", {}, str(coco_file), str(coco_file.parent))
    record = dataset_records(["with_unknown"])[0]
    instances = fed_back(record)
    instances.pred_classes = torch.tensor([0, 2])
    evaluator = build_coco_evaluator("with_unknown", tmp_path)
    evaluator.reset()
    evaluator.process([record], [{"instances": instances}])
    assert evaluator.evaluate(img_ids=[record["image_id"]])["segm"]["AP-key"] == pytest.approx(100)


def test_an_oriented_box_tells_crossing_parts_apart():
    masks = [key_mask(angle) for angle in (45, 135)]
    parts = [
        {**part(0, v), "segmentation": rle(m), "bbox": list(cv2.boundingRect(m.view(np.uint8)))}
        for m, v in zip(masks, ("good", "defective"), strict=True)
    ]
    label = {"box": [80, 80, 135, 100, 30], "segmentation": [box_corners(30, 65, 100, 30, 135)]}
    found = compare({"width": 160, "height": 160, "annotations": [label]}, parts)
    assert (found.labels[0].verdict, found.spurious) == ("defective", ["good"])


def test_escapes_count_covered_defects_too_and_are_given_per_class():
    labels = [
        {**bar(0), "defective": True, "defect_visible": 0.1},
        {**bar(1), "defective": True},
        {**bar(2), "defective": True, "category_id": 1},
        {**bar(3), "visible_fraction": 0.95},
        {**bar(4), "visible_fraction": 1.0},
        {**bar(5), "visible_fraction": 0.9},
    ]
    verdicts = ["good", "unsure", "defective", "good", "unsure", "hidden", "good"]
    metrics = all_metrics([outcome(labels, list(map(part, range(7), verdicts)))], ["nut", "bolt"])
    assert (metrics["escape"], metrics["clear_passed"], metrics["phantom_good"]) == (0.3333, 0.5, 0.2)
    assert {name: (own["escape"], own["recall"]) for name, own in metrics["by_class"].items()} == {
        "nut": (0.5, 0),
        "bolt": (0, 1),
    }

import json

import pytest
import torch
from detectron2.data import MetadataCatalog
from detectron2.data.datasets import register_coco_instances
from detectron2.structures import Boxes, Instances

from occlusion_anomaly.evaluation.coco import build_coco_evaluator


def test_exact_predictions_get_full_ap_though_annotation_ids_begin_at_0(tmp_path):
    labels = [
        {"id": n, "image_id": 1, "category_id": 1, "bbox": [50 * n, 0, 40, 40], "area": 1600, "iscrowd": 0}
        for n in range(2)
    ]
    images = [{"id": 1, "file_name": "a.png", "width": 100, "height": 100}]
    coco = {"info": {}, "images": images, "annotations": labels, "categories": [{"id": 1, "name": "block"}]}
    (tmp_path / "labels.json").write_text(json.dumps(coco))
    register_coco_instances("from_0", {"thing_classes": ["block"]}, str(tmp_path / "labels.json"), str(tmp_path))
    MetadataCatalog.get("from_0").thing_dataset_id_to_contiguous_id = {1: 0}
    boxes = Boxes(torch.tensor([[0.0, 0, 40, 40], [50, 0, 90, 40]]))
    found = Instances(
        (100, 100), pred_boxes=boxes, scores=torch.ones(2), pred_classes=torch.zeros(2, dtype=torch.int64)
    )
    evaluator = build_coco_evaluator("from_0", tmp_path / "out")
    evaluator.reset()
    evaluator.process([{"image_id": 1}], [{"instances": found}])
    assert evaluator.evaluate()["bbox"]["AP50"] == pytest.approx(100)
    assert MetadataCatalog.get("from_0").json_file == str(tmp_path / "labels.json")

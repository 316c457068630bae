"""Detectron2's COCOEvaluator for any dataset, with or without a COCO file of its own."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.data import MetadataCatalog
from detectron2.data.datasets.coco import convert_to_coco_dict
from detectron2.evaluation import COCOEvaluator
from detectron2.utils.file_io import PathManager

from ..io.files import read_json, write_bytes


class KnownClassesEvaluator(COCOEvaluator):
    """COCO's AP is per class, so it passes over unknown objects. COCOEvaluator would stop at their class."""

    def process(self, inputs: Sequence[dict[str, Any]], outputs: Sequence[dict[str, Any]]) -> None:
        count = len(self._metadata.thing_classes)
        known = [each["instances"][each["instances"].pred_classes != count] for each in outputs]
        super().process(inputs, [{"instances": each} for each in known])


def build_coco_evaluator(dataset_name: str, folder: Path, max_detections: int = 100) -> COCOEvaluator:
    """On a fresh copy of the labels, numbered from 1, since pycocotools takes a match with the id 0 for none.

    Left alone, COCOEvaluator would also score against whichever converted labels an earlier run left in ``folder``.
    """
    metadata, path = MetadataCatalog.get(dataset_name), folder / "labels_coco.json"
    own = vars(metadata).pop("json_file", None)
    try:
        coco = read_json(Path(PathManager.get_local_path(own))) if own else convert_to_coco_dict(dataset_name)
        for number, annotation in enumerate(coco.get("annotations", ()), 1):
            annotation["id"] = number
        write_bytes(path, json.dumps(coco).encode())
        metadata.json_file = str(path)
        return KnownClassesEvaluator(dataset_name, output_dir=str(folder), max_dets_per_image=max_detections)
    finally:
        vars(metadata).pop("json_file", None)
        if own:
            metadata.json_file = own

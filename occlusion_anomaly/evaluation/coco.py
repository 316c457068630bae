"""Detectron2's COCOEvaluator for datasets that have no COCO file of their own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.data import MetadataCatalog
from detectron2.data.datasets.coco import convert_to_coco_dict
from detectron2.evaluation import COCOEvaluator

from ..io.files import write_json


class KnownClassesEvaluator(COCOEvaluator):
    """COCO's AP is per class, so it passes over unknown objects. COCOEvaluator would stop at their class."""

    def process(self, inputs: Sequence[dict[str, Any]], outputs: Sequence[dict[str, Any]]) -> None:
        count = len(self._metadata.thing_classes)
        known = [each["instances"][each["instances"].pred_classes != count] for each in outputs]
        super().process(inputs, [{"instances": each} for each in known])


def build_coco_evaluator(dataset_name: str, folder: Path, max_detections: int = 100) -> COCOEvaluator:
    """Left alone, COCOEvaluator would score against whichever converted labels an earlier run left in ``folder``."""
    metadata = MetadataCatalog.get(dataset_name)
    if hasattr(metadata, "json_file"):
        return KnownClassesEvaluator(dataset_name, output_dir=str(folder), max_dets_per_image=max_detections)
    path = folder / "labels_coco.json"
    write_json(path, convert_to_coco_dict(dataset_name))
    metadata.json_file = str(path)
    try:
        return build_coco_evaluator(dataset_name, folder, max_detections)
    finally:
        del metadata.json_file

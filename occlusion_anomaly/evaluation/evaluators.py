"""DatasetEvaluators that run beside COCOEvaluator."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.data import MetadataCatalog
from detectron2.evaluation import DatasetEvaluator
from detectron2.structures import Instances
from detectron2.utils import comm

from ..data.datasets.catalog import dataset_records
from ..errors import InputError
from ..io.files import write_json
from ..structures.parts import VERDICTS
from ..structures.regions import Region
from .matching import Geometry, ImageOutcome, compare
from .metrics import Metrics, anomaly_metrics, localization_metrics
from .plots import plot_anomaly, plot_localization


def _parts_of(instances: Instances) -> list[dict[str, Any]]:
    """Any detector's output, with as many of results.json's keys as it can fill."""
    instances = instances.to("cpu")
    height, width = instances.image_size
    parts = []
    for index, (left, top, right, bottom) in enumerate(instances.pred_boxes.tensor.tolist()):
        part = {"bbox": [left, top, right - left, bottom - top], "score": float(instances.scores[index])}
        if instances.has("pred_masks"):
            part["segmentation"] = Region(0, 0, instances.pred_masks[index].numpy() > 0.5).tight().rle(width, height)
        if instances.has("pred_verdicts"):
            part["verdict"] = VERDICTS[int(instances.pred_verdicts[index])]
            part["anomaly_score"] = float(instances.anomaly_scores[index])
        parts.append(part)
    return parts


class _PartEvaluator(DatasetEvaluator):
    name: str

    def __init__(self, dataset_name: str, output_dir: str | Path | None = None, on: Geometry = "segmentation") -> None:
        """Parts are matched at IoU 0.5 of their visible masks, or of their boxes with ``on="bbox"``."""
        self.records = {record["image_id"]: record for record in dataset_records([dataset_name])}
        self.categories = MetadataCatalog.get(dataset_name).get("thing_classes", ())
        self.output_dir, self.on = output_dir, on
        self.reset()

    def reset(self) -> None:
        self.outcomes: dict[Any, ImageOutcome] = {}

    def process(self, inputs: Sequence[dict[str, Any]], outputs: Sequence[dict[str, Any]]) -> None:
        for image, output in zip(inputs, outputs, strict=True):
            self.add(image["image_id"], _parts_of(output["instances"]))

    def add(self, image_id: Any, parts: Sequence[dict[str, Any]]) -> None:
        """Score one image's parts, as results.json has them."""
        if not all(self.on in part for part in parts):
            raise InputError("the model gives no masks; build the evaluator with on='bbox'")
        self.outcomes[image_id] = compare(self.records[image_id], parts, self.on)

    def evaluate(self) -> dict[str, dict[str, float]]:
        """The headline metrics; an undefined one is NaN. The JSON file has the rest, and the reason."""
        gathered = {key: outcome for outcomes in comm.gather(self.outcomes) for key, outcome in outcomes.items()}
        if not comm.is_main_process():
            return {}
        images = [gathered[image_id] for image_id in self.records if image_id in gathered]
        metrics = self._metrics(images)
        if self.output_dir:
            write_json(Path(self.output_dir, f"{self.name}.json"), metrics)
            self._plot(metrics, images, Path(self.output_dir, f"{self.name}.png"))
        flat = {key: value for key, value in metrics.items() if not isinstance(value, dict)}
        return {self.name: {key: float("nan") if value is None else value for key, value in flat.items()}}

    def _metrics(self, images: Sequence[ImageOutcome]) -> Metrics:
        raise NotImplementedError

    def _plot(self, metrics: Metrics, images: Sequence[ImageOutcome], path: Path) -> None:
        raise NotImplementedError


class LocalizationEvaluator(_PartEvaluator):
    """Share found, box and mask IoU and mean confidence, also by angle and by occlusion. Works with any detector."""

    name = "localization"

    def _metrics(self, images: Sequence[ImageOutcome]) -> Metrics:
        return localization_metrics(images)

    def _plot(self, metrics: Metrics, images: Sequence[ImageOutcome], path: Path) -> None:
        plot_localization(metrics, path)


class AnomalyEvaluator(_PartEvaluator):
    """The confusion matrix, precision, recall, F1, AUROC, and recall by defect kind and by occlusion."""

    name = "anomaly"

    def add(self, image_id: Any, parts: Sequence[dict[str, Any]]) -> None:
        if not all("verdict" in part for part in parts):
            raise InputError("the model gives no verdicts; set MODEL.META_ARCHITECTURE to OcclusionAnomalyRCNN")
        super().add(image_id, parts)

    def _metrics(self, images: Sequence[ImageOutcome]) -> Metrics:
        return anomaly_metrics(images, self.categories)

    def _plot(self, metrics: Metrics, images: Sequence[ImageOutcome], path: Path) -> None:
        plot_anomaly(metrics, images, path)

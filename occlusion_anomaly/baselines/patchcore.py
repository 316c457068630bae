"""anomalib's PatchCore on each part by itself: what one would do without this package, given masks."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tabulate import tabulate

from ..data.datasets.load import load_dataset
from ..data.datasets.records import Record, annotation_region, objects, read_record_image
from ..data.extraction.harvest import Harvester
from ..errors import InputError
from ..evaluation.matching import compare
from ..evaluation.metrics import Metrics, all_metrics, format_metric
from ..inference.inspector import Inspector
from ..inference.score_statistics import upper_limit
from ..io.labels.load import load_labels
from ..io.manifest import DEFAULT_FALSE_REJECT
from ..io.rle import decode_region
from ..modeling.blocks import Normalise
from ..structures import poses
from ..structures.regions import Region

SIDE, LENGTH = 160, 144  # of a crop, and of a part in it
MAX_PHOTOS, CORESET = 30, 0.1
METRICS = ("recall", "false_reject", "auroc")


class PartPatchCore:
    """Each part is cut out by its visible mask and turned to its long axis, on a plain ground."""

    def __init__(self, good: Path) -> None:
        try:
            from anomalib.models.image.patchcore.torch_model import PatchcoreModel
        except ImportError as error:
            raise InputError(f"this baseline needs anomalib ({error}): pip install '.[patchcore]'") from None
        self.model: Any = PatchcoreModel(["layer2", "layer3"], "wide_resnet50_2.racm_in1k")
        self.normalise = Normalise((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
        records = [record for record in load_dataset(good, Harvester(None)).records if objects(record)]
        parts = [
            (read_record_image(r), annotation_region(r, objects(r)[0]))
            for r in records[:: len(records) // MAX_PHOTOS + 1]
        ]
        self.length = float(np.median([poses.pose_of_mask(mask.pixels).length for _, mask in parts]))
        self.ground = np.median(parts[0][0], axis=(0, 1))
        for index, (image, mask) in enumerate(parts):
            if index % 5:  # the others set the threshold
                crop = self._crop(image, mask)
                self._run(self.model.train(), [crop, crop[::-1, ::-1]])  # a covered part's heavier end may be either
        self.model.subsample_embedding(CORESET)
        self.threshold = upper_limit([self.score(*part) for part in parts[::5]], DEFAULT_FALSE_REJECT)

    def _crop(self, image: np.ndarray, mask: Region) -> np.ndarray:
        pose = poses.pose_of_mask(mask.pixels)._replace(length=self.length)
        to_crop = np.linalg.inv(poses.crop_to_image(pose, (SIDE, SIDE), LENGTH))
        part = np.where(mask.pixels[..., None], Region(0, 0, image).within(mask.box), self.ground).astype(np.uint8)
        return poses.warp(part, to_crop, (SIDE, SIDE), fill=self.ground.tolist())[..., ::-1]

    @torch.no_grad()
    def _run(self, model: Any, crops: Sequence[np.ndarray]) -> Any:
        return model(self.normalise(torch.from_numpy(np.array(crops))))

    def score(self, image: np.ndarray, mask: Region) -> float:
        return float(self._run(self.model.eval(), [self._crop(image, mask)]).pred_score)

    def judge(self, record: Record, segmentations: Iterable[Any]) -> list[dict[str, Any]]:
        image, size, parts = read_record_image(record), (record["width"], record["height"]), []
        for segmentation in segmentations:
            mask = decode_region(segmentation, *size)
            if mask.area:
                score = self.score(image, mask)
                verdict = {"verdict": "defective" if score > self.threshold else "good", "anomaly_score": score}
                parts.append({**verdict, "score": 1.0, "bbox": list(mask.box), "segmentation": segmentation})
        return parts


def score_patchcore(data: Path, model: Path, piles: int | None) -> str:
    """A Markdown table for a set's first ``piles``, with ``model``'s own verdicts on the same ones."""
    baseline, inspector = PartPatchCore(data / "good"), Inspector(model)
    outcomes: dict[str, list[Any]] = {"Ours": [], "PatchCore, our masks": [], "PatchCore, true masks": []}
    for record in load_labels(data / "piles/labels.json").records[:piles]:
        ours = inspector(record["file_name"]).to_json()["parts"]
        theirs = [baseline.judge(record, (each["segmentation"] for each in masks)) for masks in (ours, objects(record))]
        for own, parts in zip(outcomes.values(), (ours, *theirs), strict=True):
            own.append(compare(record, parts))
    metrics: dict[str, Metrics] = {name: all_metrics(own) for name, own in outcomes.items()}
    rows = [[name, *(format_metric(each[key]) for key in METRICS)] for name, each in metrics.items()]
    return tabulate(rows, [data.resolve().name, *METRICS], "github", disable_numparse=True)

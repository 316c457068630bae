"""anomalib's PatchCore and Dinomaly on each part by itself: what one would do without this package, given masks."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tabulate import tabulate
from torch import Tensor, nn

from ..data.datasets.load import load_dataset
from ..data.datasets.records import Record, annotation_region, objects, read_record_image
from ..data.extraction.harvest import Harvester
from ..devices import cpu_has_bfloat16
from ..errors import InputError
from ..evaluation.matching import compare
from ..evaluation.metrics import all_metrics, format_metric
from ..inference.inspector import Inspector
from ..inference.score_statistics import upper_limit
from ..io.labels.load import load_labels
from ..io.manifest import DEFAULT_FALSE_REJECT
from ..io.pretrained import configure_hub
from ..io.rle import decode_region
from ..modeling.blocks import Normalise
from ..structures import poses
from ..structures.regions import Region

SIDE, LENGTH = 168, 152  # of a crop, and of a part in it
MAX_PHOTOS, CORESET = 30, 0.1
DINOMALY_STEPS, DINOMALY_BATCH = 300, 8
METRICS = ("recall", "false_reject", "auroc")


@torch.no_grad()
def patchcore(crops: Tensor) -> nn.Module:
    from anomalib.models.image.patchcore.torch_model import PatchcoreModel

    model = PatchcoreModel(["layer2", "layer3"], "wide_resnet50_2.racm_in1k").train()
    for batch in crops.split(8):
        model(batch)
    model.subsample_embedding(CORESET)
    return model


def dinomaly(crops: Tensor) -> nn.Module:
    """Its smallest encoder, with anomalib's optimizer on a schedule that a CPU can afford."""
    from anomalib.models import Dinomaly
    from anomalib.models.image.dinomaly.components import StableAdamW, WarmCosineScheduler
    from anomalib.models.image.dinomaly.lightning_model import TRAINING_CONFIG

    module = Dinomaly("vit_small_patch14_reg4_dinov2")
    weights = list(module.trainable_modules.parameters())
    optimizer = StableAdamW([{"params": weights}], **TRAINING_CONFIG["optimizer"])
    lengths = {"total_iters": DINOMALY_STEPS, "warmup_iters": DINOMALY_STEPS // 10}
    schedule = WarmCosineScheduler(optimizer, **TRAINING_CONFIG["scheduler"] | lengths)
    for step in range(DINOMALY_STEPS):
        with torch.autocast("cpu", torch.bfloat16, enabled=cpu_has_bfloat16()):
            loss = module.model.train()(crops[torch.randperm(len(crops))[:DINOMALY_BATCH]], step)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(weights, TRAINING_CONFIG["trainer"]["gradient_clip_val"])
        optimizer.step()
        schedule.step()
    return module.model


class PartBaseline:
    """Each part is cut out by its visible mask and turned to its long axis, on a plain ground."""

    def __init__(self, good: Path, train: Callable[[Tensor], nn.Module]) -> None:
        self.normalise = Normalise((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
        records = [record for record in load_dataset(good, Harvester(None)).records if objects(record)]
        parts = [
            (read_record_image(r), annotation_region(r, objects(r)[0]))
            for r in records[:: len(records) // MAX_PHOTOS + 1]
        ]
        self.length = float(np.median([poses.pose_of_mask(mask.pixels).length for _, mask in parts]))
        self.ground = np.median(parts[0][0], axis=(0, 1))
        crops = [self._crop(*part) for index, part in enumerate(parts) if index % 5]  # the others set the threshold
        crops += [crop[::-1, ::-1] for crop in crops]  # a covered part's heavier end may be either
        self.model = train(self._batch(crops)).eval()
        self.threshold = upper_limit([self.score(*part) for part in parts[::5]], DEFAULT_FALSE_REJECT)

    def _crop(self, image: np.ndarray, mask: Region) -> np.ndarray:
        pose = poses.pose_of_mask(mask.pixels)._replace(length=self.length)
        to_crop = np.linalg.inv(poses.crop_to_image(pose, (SIDE, SIDE), LENGTH))
        part = np.where(mask.pixels[..., None], Region(0, 0, image).within(mask.box), self.ground).astype(np.uint8)
        return poses.warp(part, to_crop, (SIDE, SIDE), fill=self.ground.tolist())[..., ::-1]

    def _batch(self, crops: Sequence[np.ndarray]) -> Tensor:
        return self.normalise(torch.from_numpy(np.array(crops)))

    @torch.no_grad()
    def score(self, image: np.ndarray, mask: Region) -> float:
        return float(self.model(self._batch([self._crop(image, mask)])).pred_score)

    def judge(self, masks_of: Callable[[Record], Iterable[Record]], record: Record) -> list[dict[str, Any]]:
        image, size, parts = read_record_image(record), (record["width"], record["height"]), []
        for segmentation in (each["segmentation"] for each in masks_of(record)):
            mask = decode_region(segmentation, *size)
            if mask.area:
                score = self.score(image, mask)
                verdict = {"verdict": "defective" if score > self.threshold else "good", "anomaly_score": score}
                parts.append({**verdict, "score": 1.0, "bbox": list(mask.box), "segmentation": segmentation})
        return parts


def score_baselines(data: Path, model: Path, limit: int | None) -> str:
    """A Markdown table for a set's singles and its first ``limit`` piles, beside ``model``'s own verdicts."""
    if not find_spec("anomalib"):
        raise InputError("these baselines need anomalib: pip install --upgrade pillow, then pip install '.[patchcore]'")
    configure_hub()
    singles, piles = (load_labels(data / name / "labels.json").records for name in ("singles", "piles"))
    splits = {"singles": singles, "piles": piles[:limit]}
    rows, inspector = [], Inspector(model)
    ours: dict[str, list[dict[str, Any]]] = {}

    def judge_ours(record: Record) -> list[dict[str, Any]]:
        ours[record["file_name"]] = inspector(record["file_name"]).to_json()["parts"]
        return ours[record["file_name"]]

    def add_rows(name: str, judge: Callable[[Record], list[dict[str, Any]]], training: str = "") -> None:
        for split, records in splits.items():
            start = time.perf_counter()
            judged = list(map(judge, records))
            milliseconds = 1000 * (time.perf_counter() - start) / len(records)
            metrics = all_metrics(list(map(compare, records, judged)))
            rows.append(
                [name, split, *(format_metric(metrics[key]) for key in METRICS), f"{milliseconds:.0f}", training]
            )

    add_rows("Ours", judge_ours)
    for name, train in (("PatchCore", patchcore), ("Dinomaly", dinomaly)):
        torch.manual_seed(0)
        start = time.perf_counter()
        baseline = PartBaseline(data / "good", train)
        training = f"{time.perf_counter() - start:.0f}"
        add_rows(f"{name}, our masks", partial(baseline.judge, lambda each: ours[each["file_name"]]), training)
        add_rows(f"{name}, true masks", partial(baseline.judge, objects), training)
    return tabulate(
        rows, [data.resolve().name, "Images", *METRICS, "ms an image", "Training, s"], "github", disable_numparse=True
    )

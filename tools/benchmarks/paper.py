"""The paper's experiments: train each model for the same time on scenes from the same photos, and tabulate."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.evaluation import inference_on_dataset
from tabulate import tabulate
from tqdm import tqdm

from occlusion_anomaly.baselines import yolo  # noqa: F401  (registers the meta-architecture)
from occlusion_anomaly.config import DEFAULT_CONFIG, config_file, load_config
from occlusion_anomaly.data import SceneMapper, register_dataset
from occlusion_anomaly.devices import on_available_device
from occlusion_anomaly.engine.fit.preparation import prepare
from occlusion_anomaly.engine.timed_trainer import Budget, TimedTrainer
from occlusion_anomaly.evaluation import AnomalyEvaluator
from occlusion_anomaly.evaluation.metrics import Metrics, all_metrics, format_metric
from occlusion_anomaly.io.files import read_json, write_json

SPLITS = ("pairs", "singles")
COLUMNS = {"found": "Found", "best_box_iou": "Box IoU", "confidence": "Confidence"}
COLUMNS |= {"precision": "Precision", "recall": "Recall", "auroc": "AUROC"}
NO_ROTATION = ("OCCLUSION_ANOMALY.ROTATION.ENABLED", False)
HALF_VISIBLE = ("OCCLUSION_ANOMALY.VERDICT.MIN_VISIBLE", 0.5)  # the share from which a labelled part counts
NO_PASTE = ("OCCLUSION_ANOMALY.PASTE.ENABLED", False)


@dataclass(frozen=True)
class Row:
    model: str
    training: str
    config: str
    overrides: tuple[Any, ...] = ()

    @property
    def key(self) -> str:
        return re.sub(r"\W+", "_", f"{self.model} {self.training}".lower())


ROWS = (
    Row("Mask R-CNN R101", "rotation and paste", "paper/mask_rcnn.yaml"),
    Row("Mask R-CNN R101", "no rotation", "paper/mask_rcnn.yaml", NO_ROTATION),
    Row("Mask R-CNN R101", "no paste", "paper/mask_rcnn.yaml", NO_PASTE),
    Row("YOLOv2", "rotation and paste", "paper/yolov2.yaml"),
    Row("YOLOv2", "no rotation", "paper/yolov2.yaml", NO_ROTATION),
    Row("YOLOv3", "rotation and paste", "paper/yolov3.yaml"),
    Row("YOLOv3", "no rotation", "paper/yolov3.yaml", NO_ROTATION),
    Row("Default of fit", "rotation and paste", DEFAULT_CONFIG),
)


class ExactBudget(Budget):
    """Ends when its time is up. That is this process's CPU time, so that other work on the machine costs no row its
    share. With a GPU, for which the process waits, it is the time that passes."""

    def __init__(self, seconds: float, device: str) -> None:
        super().__init__(seconds)
        self._now = time.process_time if device == "cpu" else time.monotonic
        self._clock: float | None = None

    def record(self, step: int, seconds: float) -> None:
        before, self._clock = self._clock, self._now()
        super().record(step, seconds if before is None else self._clock - before)

    def progress(self, step: int) -> float:
        return self.spent / self.seconds


def run_row(row: Row, data: Path, out: Path, minutes: float, seed: int, overrides: Sequence[Any] = ()) -> Metrics:
    """Train, then score on boxes. Every model decides at even odds, as the paper's rule does, with no calibration."""
    cfg = on_available_device(
        load_config(config_file(row.config), [*row.overrides, "SEED", seed, *HALF_VISIBLE, *overrides])
    )
    np.random.seed(seed)
    torch.manual_seed(seed)
    _, library = prepare(data / "good", cfg)
    start = cfg.MODEL.WEIGHTS.removeprefix("timm://") or "random"
    trainer = TimedTrainer(cfg, SceneMapper(cfg, library.split()[0]), ExactBudget(minutes * 60, cfg.MODEL.DEVICE))
    trainer.load_starting_weights()
    steps = sum(1 for _ in tqdm(trainer.take_steps(), "Training", unit="step"))
    result: Metrics = {"starting_weights": start, "images": steps * cfg.SOLVER.IMS_PER_BATCH}
    for split in SPLITS:
        name = f"paper_{split}"
        register_dataset(name, data / split / "labels.json")
        evaluator = AnomalyEvaluator(name, on="bbox")
        inference_on_dataset(trainer.model, trainer.build_test_loader(cfg, name), evaluator)
        result[split] = all_metrics(list(evaluator.outcomes.values()))
    return result


def reproduce(
    data: Path, out: Path, minutes: float, seed: int = 0, only: str = "", overrides: Sequence[Any] = ()
) -> str:
    """Run the rows whose key matches ``only`` and return the tables. Rows already in ``out`` are not run again."""
    out.mkdir(parents=True, exist_ok=True)
    settings = {"data": data.resolve().name, "minutes": minutes, "seed": seed, "overrides": list(overrides)}
    results = {}
    for row in ROWS:
        path = out / f"{row.key}.json"
        if path.is_file() and (saved := read_json(path))["settings"] == settings:
            results[row] = saved
        elif re.search(only, row.key):
            print(f"{row.model}, {row.training}")
            results[row] = {"settings": settings, **run_row(row, data, out, minutes, seed, overrides)}
            write_json(path, results[row])
    tables = format_tables(results)
    (out / "tables.md").write_text(tables, encoding="utf-8")
    return tables


def format_tables(results: dict[Row, Metrics]) -> str:
    def table(split: str) -> str:
        rows = [
            [row.model, row.training, each["images"], *(format_metric(each[split][key]) for key in COLUMNS)]
            for row, each in results.items()
        ]
        return tabulate(rows, ["Model", "Training", "Scenes", *COLUMNS.values()], "github", disable_numparse=True)

    return "\n".join(f"### {split}\n\n{table(split)}\n" for split in SPLITS)

"""DefaultTrainer with the plugin's data, optimizer and evaluators, exact resuming, and several CPU processes."""

import os
import weakref
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from detectron2.data import build_detection_test_loader
from detectron2.engine import AMPTrainer, DefaultTrainer, SimpleTrainer, TrainerBase, create_ddp_model
from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators
from detectron2.utils import comm
from torch import nn

from ..data import build_mapper
from ..data.datasets.catalog import dataset_records
from ..data.datasets.records import Record
from ..data.loader import training_batches
from ..data.mapper import InferenceMapper
from ..devices import on_available_device
from ..evaluation import AnomalyEvaluator, LocalizationEvaluator
from ..evaluation.coco import build_coco_evaluator
from ..modeling.weights import TIMM_PREFIX
from .solver import build_optimizer, freeze_norm_statistics
from .starting_weights import load_pruned

# PyTorch compiles a CPU kernel for each layer and each number of crops, which is more than it would keep.
for _cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_cache, "8192")


class Trainer(DefaultTrainer):
    """Every random draw of a step follows from the seed and the iteration, so a checkpoint need hold no more."""

    def __init__(self, cfg: CfgNode) -> None:
        # DefaultTrainer's own constructor ties the model to a GPU whenever there are several processes.
        TrainerBase.__init__(self)
        self.cfg = cfg = on_available_device(self.auto_scale_workers(cfg, comm.get_world_size()))
        self.seed = cfg.SEED if cfg.SEED >= 0 else int(comm.shared_random_seed())
        self.max_iter = cfg.SOLVER.MAX_ITER
        model = self.build_model(cfg)
        optimizer = self.build_optimizer(cfg, model)
        on_cpu = {"device_ids": None} if cfg.MODEL.DEVICE == "cpu" else {}
        loop = AMPTrainer if cfg.SOLVER.AMP.ENABLED else SimpleTrainer
        self._trainer = loop(create_ddp_model(model, broadcast_buffers=False, **on_cpu), self._batches(), optimizer)
        self.scheduler = self.build_lr_scheduler(cfg, optimizer)
        self.checkpointer = DetectionCheckpointer(model, cfg.OUTPUT_DIR, trainer=weakref.proxy(self))
        self.register_hooks(self.build_hooks())

    def resume_or_load(self, resume: bool = True) -> None:
        is_narrow = self.cfg.OCCLUSION_ANOMALY.WIDTH < 1 and self.cfg.MODEL.WEIGHTS.startswith(TIMM_PREFIX)
        if is_narrow and not (resume and self.checkpointer.has_checkpoint()):
            load_pruned(self.checkpointer.model, self.cfg, chain.from_iterable(self._batches()))
        else:
            super().resume_or_load(resume)

    def _batches(self) -> Iterator[list[Record]]:
        """A generator, so that it starts only once resuming has set the iteration and the seed."""
        yield from training_batches(self.cfg, *self.build_train_data(), self.seed, self.start_iter)

    def build_train_data(self) -> tuple[list[Record], Callable[[Record], Record]]:
        """The records and their mapper. Override this, not ``build_train_loader``, to change the data."""
        np.random.seed(self.seed)
        return dataset_records(self.cfg.DATASETS.TRAIN), build_mapper(self.cfg)

    @property
    def progress(self) -> float:
        return self.iter / self.max_iter

    def run_step(self) -> None:
        torch.manual_seed(hash((self.seed, self.iter, comm.get_rank())))
        if self.progress >= 1 - self.cfg.OCCLUSION_ANOMALY.SOLVER.FROZEN_NORM_SHARE:
            freeze_norm_statistics(self.model)
        super().run_step()

    def state_dict(self) -> dict[str, Any]:
        # Detectron2 0.6 leaves the optimizer out. The key is the one its main uses.
        return {**TrainerBase.state_dict(self), "_trainer": self._trainer.state_dict(), "seed": self.seed}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The optimizer's state is the checkpoint's, and its settings are the config's, which the run records."""
        configured = [dict(group) for group in self.optimizer.param_groups]
        TrainerBase.load_state_dict(self, state_dict)
        self._trainer.load_state_dict(state_dict["_trainer"])
        for group, settings in zip(self.optimizer.param_groups, configured, strict=True):
            change = settings["initial_lr"] / group["initial_lr"] if group["initial_lr"] else 1
            group.update(settings, lr=group["lr"] * change)
        self.scheduler.base_lrs = [group["initial_lr"] for group in configured]
        self.seed = state_dict.get("seed", self.seed)

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
        return build_optimizer(cfg, model)

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> Any:
        return build_detection_test_loader(cfg, dataset_name, mapper=cls.build_test_mapper(cfg))

    @classmethod
    def build_test_mapper(cls, cfg: CfgNode) -> Callable[[Record], Record]:
        return InferenceMapper(cfg)

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator:
        folder = Path(cfg.OUTPUT_DIR, "inference")
        if len(cfg.DATASETS.TEST) > 1:
            folder /= f"{list(cfg.DATASETS.TEST).index(dataset_name)}_{Path(dataset_name).stem}"
        coco = build_coco_evaluator(dataset_name, folder, max(100, cfg.TEST.DETECTIONS_PER_IMAGE))
        own = [LocalizationEvaluator]
        if cfg.MODEL.META_ARCHITECTURE != "GeneralizedRCNN":
            own.append(AnomalyEvaluator)
        return DatasetEvaluators([coco, *(evaluator(dataset_name, folder) for evaluator in own)])

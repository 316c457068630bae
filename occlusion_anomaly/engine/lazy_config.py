"""Run a LazyConfig through the same trainer as a YAML config."""

from collections.abc import Callable, Sequence

import torch
from detectron2.config import CfgNode, LazyConfig, get_cfg, instantiate
from detectron2.solver import LRMultiplier
from omegaconf import DictConfig, OmegaConf
from torch import nn

from ..config import add_occlusion_anomaly_config
from ..data.datasets.catalog import dataset_records
from ..data.datasets.records import Record
from ..errors import InputError
from .trainer import Trainer

#: The settings of the training loop, and the YAML keys that the trainer reads them from.
LOOP_KEYS = {
    "train.init_checkpoint": "MODEL.WEIGHTS",
    "train.output_dir": "OUTPUT_DIR",
    "train.device": "MODEL.DEVICE",
    "train.amp": "SOLVER.AMP.ENABLED",
    "train.seed": "SEED",
    "train.max_iter": "SOLVER.MAX_ITER",
    "train.batch_size": "SOLVER.IMS_PER_BATCH",
    "train.num_workers": "DATALOADER.NUM_WORKERS",
    "train.checkpoint_period": "SOLVER.CHECKPOINT_PERIOD",
    "train.eval_period": "TEST.EVAL_PERIOD",
    "datasets.train": "DATASETS.TRAIN",
    "datasets.test": "DATASETS.TEST",
}


def load_lazy_config(path: str, overrides: Sequence[str]) -> tuple[DictConfig, CfgNode]:
    """The LazyConfig, and a YAML-style config with its loop's settings. Like any Python file, it is executed."""
    lazy = LazyConfig.load(path)
    for override in overrides:
        key, equals, _ = override.partition("=")
        if not equals or OmegaConf.select(lazy, key, default=...) is ...:
            raise InputError(f"bad override {override!r}: it must be KEY=VALUE, with a key that {path} has")
    LazyConfig.apply_overrides(lazy, list(overrides))
    cfg = get_cfg()
    add_occlusion_anomaly_config(cfg)
    cfg.merge_from_list(["MODEL.META_ARCHITECTURE", "", "DATALOADER.FILTER_EMPTY_ANNOTATIONS", False])
    for source, target in LOOP_KEYS.items():
        value = OmegaConf.select(lazy, source)
        try:
            cfg.merge_from_list([target, list(value) if OmegaConf.is_list(value) else value])
        except ValueError as error:
            raise InputError(f"bad value for {source}: {error}") from None
    return lazy, cfg


def lazy_trainer(lazy: DictConfig, cfg: CfgNode) -> type[Trainer]:
    """A Trainer whose model, mappers, optimizer and schedule are the LazyConfig's objects."""
    lazy.datasets = {"train": list(cfg.DATASETS.TRAIN), "test": list(cfg.DATASETS.TEST)}
    lazy.model.roi_heads.num_classes = cfg.MODEL.ROI_HEADS.NUM_CLASSES
    if "categories" in lazy.model:
        lazy.model.categories = list(cfg.OCCLUSION_ANOMALY.CLASS_NAMES)

    class LazyTrainer(Trainer):
        @classmethod
        def build_model(cls, cfg: CfgNode) -> nn.Module:
            return instantiate(lazy.model).to(cfg.MODEL.DEVICE)

        @classmethod
        def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
            lazy.optimizer.params.model = model
            return instantiate(lazy.optimizer)

        @classmethod
        def build_lr_scheduler(cls, cfg: CfgNode, optimizer: torch.optim.Optimizer) -> LRMultiplier:
            return LRMultiplier(optimizer, instantiate(lazy.lr_multiplier), cfg.SOLVER.MAX_ITER)

        def build_train_data(self) -> tuple[list[Record], Callable[[Record], Record]]:
            return dataset_records(self.cfg.DATASETS.TRAIN), instantiate(lazy.train_mapper)

        @classmethod
        def build_test_mapper(cls, cfg: CfgNode) -> Callable[[Record], Record]:
            return instantiate(lazy.test_mapper)

    return LazyTrainer

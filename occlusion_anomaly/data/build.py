"""Build the training mapper that a config asks for."""

from collections.abc import Callable

from detectron2.config import CfgNode

from ..errors import InputError
from .datasets.catalog import class_names, dataset_records
from .datasets.records import Record
from .library import PartLibrary, build_library
from .mapper import RotatePasteMapper
from .scene_mapper import SceneMapper


def training_library(cfg: CfgNode) -> PartLibrary:
    if not cfg.DATASETS.TRAIN:
        raise InputError("DATASETS.TRAIN is empty: name the training data")
    return build_library(dataset_records(cfg.DATASETS.TRAIN), class_names(cfg.DATASETS.TRAIN[0]), cfg)


def measure_parts(cfg: CfgNode) -> None:
    """Fill OCCLUSION_ANOMALY.PARTS from DATASETS.TRAIN, if the config trains on scenes and lacks them."""
    if cfg.OCCLUSION_ANOMALY.SCENES.ENABLED and not cfg.OCCLUSION_ANOMALY.PARTS.LENGTHS:
        training_library(cfg).write_measures(cfg)


def build_mapper(cfg: CfgNode) -> Callable[[Record], Record]:
    """Scenes leave out the parts that the threshold is set on."""
    if not cfg.OCCLUSION_ANOMALY.SCENES.ENABLED:
        return RotatePasteMapper(cfg)
    return SceneMapper(cfg, training_library(cfg).split()[0])

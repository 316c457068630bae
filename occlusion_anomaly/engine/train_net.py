"""What ``tools/train_net.py`` does."""

import argparse
from pathlib import Path
from typing import Any

from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from detectron2.engine import default_argument_parser, default_setup
from detectron2.utils import comm
from detectron2.utils.file_io import PathManager
from detectron2.utils.logger import setup_logger
from omegaconf import DictConfig

from ..config import dump_config, load_config
from ..data import measure_parts
from ..data.datasets.catalog import register_config_datasets
from ..errors import FileError, InputError
from ..modeling import OcclusionAnomalyRCNN
from ..modeling.devices import on_available_device
from .launch import launch
from .lazy_config import lazy_trainer, load_lazy_config
from .trainer import Trainer


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    what = "a COCO labels file, a folder of good photos or a registered name"
    parser.add_argument("--train-data", metavar="PATH", help=f"DATASETS.TRAIN: {what}")
    parser.add_argument("--test-data", metavar="PATH", help="DATASETS.TEST, likewise")


def argument_parser() -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = default_argument_parser()
    add_data_arguments(parser)
    return parser


def _read_config(args: argparse.Namespace) -> tuple[DictConfig | None, CfgNode]:
    if args.config_file.endswith(".py") and Path(args.config_file).is_file():
        lazy, cfg = load_lazy_config(args.config_file, args.opts)
        return lazy, on_available_device(cfg)
    return None, on_available_device(load_config(args.config_file, args.opts))


def setup(args: argparse.Namespace) -> tuple[CfgNode, type[Trainer]]:
    """The config of a command line, with its datasets registered and its parts measured, and the trainer for it."""
    lazy, cfg = _read_config(args)
    if args.train_data:
        cfg.DATASETS.TRAIN = (args.train_data,)
        if not any(option.upper().startswith("DATASETS.TEST") for option in args.opts):
            cfg.DATASETS.TEST = ()  # the config's own would be of other classes
    if args.test_data:
        cfg.DATASETS.TEST = (args.test_data,)
    register_config_datasets(cfg)
    measure_parts(cfg)
    cfg.freeze()
    return cfg, Trainer if lazy is None else lazy_trainer(lazy, cfg)


def _check_weights(path: str) -> None:
    try:
        if path and ("://" not in path or path.startswith(("detectron2", "http"))):
            Path(PathManager.get_local_path(path)).stat()
    except OSError as error:
        raise FileError(path, f"the weights cannot be read ({error}); set MODEL.WEIGHTS to a file") from None


def load_trained_model(cfg: CfgNode, trainer: type[Trainer], resume: bool = False) -> OcclusionAnomalyRCNN:
    model = trainer.build_model(cfg)
    checkpointer = DetectionCheckpointer(model, cfg.OUTPUT_DIR)
    weights = checkpointer.get_checkpoint_file() if resume and checkpointer.has_checkpoint() else cfg.MODEL.WEIGHTS
    if not weights:
        raise InputError("there are no weights to load: set MODEL.WEIGHTS")
    _check_weights(weights)
    checkpointer.load(weights)
    return model.eval()


def run(args: argparse.Namespace) -> Any:
    """One process's work."""
    cfg, trainer_class = setup(args)
    # Evaluating must not replace the record of how the checkpoint was trained.
    record = Path(cfg.OUTPUT_DIR, "config.yaml")
    text = record.read_text(encoding="utf-8") if args.eval_only and record.is_file() else dump_config(cfg)
    default_setup(cfg, args)
    if comm.is_main_process():
        record.write_text(text, encoding="utf-8")
    setup_logger(cfg.OUTPUT_DIR, comm.get_rank(), name="occlusion_anomaly")
    if args.eval_only:
        if not cfg.DATASETS.TEST:
            raise InputError("there is nothing to evaluate on: pass --test-data")
        return trainer_class.test(cfg, load_trained_model(cfg, trainer_class, args.resume))
    trainer = trainer_class(cfg)
    if not (args.resume and trainer.checkpointer.has_checkpoint()):
        _check_weights(cfg.MODEL.WEIGHTS)
    trainer.resume_or_load(resume=args.resume)
    return trainer.train()


def main(args: argparse.Namespace) -> None:
    """Without a GPU, or with ``MODEL.DEVICE cpu``, ``--num-gpus`` counts CPU processes."""
    on_cpu = _read_config(args)[1].MODEL.DEVICE == "cpu"
    places = {"machines": args.num_machines, "machine_rank": args.machine_rank, "dist_url": args.dist_url}
    launch(run, max(1, args.num_gpus), args=(args,), on_cpu=on_cpu, **places)

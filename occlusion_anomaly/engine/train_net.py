"""What ``tools/train_net.py`` does."""

import argparse
import weakref
from pathlib import Path
from typing import Any

from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from detectron2.engine import HookBase, default_argument_parser, default_setup
from detectron2.utils import comm
from detectron2.utils.file_io import PathManager
from detectron2.utils.logger import setup_logger
from omegaconf import DictConfig

from ..config import dump_config, load_config
from ..data import measure_parts
from ..data.datasets.catalog import register_config_datasets
from ..devices import on_available_device
from ..errors import FileError, InputError
from ..io.model_folder import CONFIG, MANIFEST, last_checkpoint
from ..modeling import OcclusionAnomalyRCNN
from .launch import launch
from .lazy_config import lazy_trainer, load_lazy_config
from .output_dir import calibrate_output_dir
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
    cfg = cfg.clone()
    cfg.defrost()
    if resume and (checkpoint := last_checkpoint(Path(cfg.OUTPUT_DIR))):
        cfg.MODEL.WEIGHTS = str(Path(cfg.OUTPUT_DIR, checkpoint))
    if not cfg.MODEL.WEIGHTS:
        raise InputError("there are no weights to load: set MODEL.WEIGHTS")
    _check_weights(cfg.MODEL.WEIGHTS)
    model = trainer.build_model(cfg)
    DetectionCheckpointer(model).load(cfg.MODEL.WEIGHTS)
    return model.eval()


class _Calibration(HookBase):
    def __init__(self, trainer: Trainer) -> None:
        self.trainer: Any = weakref.proxy(trainer)

    def before_train(self) -> None:
        """An earlier calibration is of other weights."""
        if comm.is_main_process() and self.trainer.start_iter < self.trainer.max_iter:
            Path(self.trainer.cfg.OUTPUT_DIR, MANIFEST).unlink(missing_ok=True)

    def after_train(self) -> None:
        trainer = self.trainer
        if trainer.iter >= trainer.max_iter and trainer.cfg.OCCLUSION_ANOMALY.SCENES.ENABLED:
            manifests = comm.all_gather(calibrate_output_dir(trainer) if comm.is_main_process() else None)
            trainer.checkpointer.model.calibrated = manifests[0]


def run(args: argparse.Namespace) -> Any:
    """One process's work."""
    cfg, trainer_class = setup(args)
    folder = Path(cfg.OUTPUT_DIR)
    if not args.eval_only and (folder / MANIFEST).is_file() and not last_checkpoint(folder):
        raise FileError(folder, "it holds a fitted model, which training would spoil; choose another OUTPUT_DIR")
    # Evaluating must not replace the record of how the checkpoint was trained.
    record = Path(cfg.OUTPUT_DIR, CONFIG)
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
    if OcclusionAnomalyRCNN.__name__ == cfg.MODEL.META_ARCHITECTURE:
        # After the last checkpoint is saved, and before the last evaluation.
        trainer._hooks.insert(0, _Calibration(trainer))
    return trainer.train()


def main(args: argparse.Namespace) -> None:
    """Without a GPU, or with ``MODEL.DEVICE cpu``, ``--num-gpus`` counts CPU processes."""
    on_cpu = _read_config(args)[1].MODEL.DEVICE == "cpu"
    places = {"machines": args.num_machines, "machine_rank": args.machine_rank, "dist_url": args.dist_url}
    launch(run, max(1, args.num_gpus), args=(args,), on_cpu=on_cpu, **places)

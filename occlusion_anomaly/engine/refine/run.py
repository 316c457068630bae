"""`refine`: from a model and corrections to a new model folder."""

import logging
import math
import time
from os import PathLike
from pathlib import Path

from detectron2.config import CfgNode

from ...config import load_config
from ...deploy.export import check_precision
from ...deploy.requirements import check_packages
from ...devices import on_available_device
from ...errors import FileError
from ...inference.inspector import Inspector
from ...inference.torch_backend import read_weights
from ...io import model_folder as layout
from ...visualization.fit_page import describe_threshold
from ..fit.finishing import write_record
from ..fit.run import check_schedule, seeded, use_segmenter
from ..timed_trainer import Budget
from .finishing import log_comparison, save_refined, set_limits
from .preparation import load_refinement_data
from .training import train_on

logger = logging.getLogger(__name__)
DEFAULT_MINUTES = 3.0
TRAINING_SHARE = 0.6  # of the time, with what comes before it


def refine(
    model: str | PathLike[str],
    corrections: str | PathLike[str],
    out: str | PathLike[str],
    *,
    good: str | PathLike[str] | None = None,
    minutes: float = DEFAULT_MINUTES,
    steps: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    segmenter: str | PathLike[str] | None = None,
    precision: str = "auto",
    device: str | None = None,
    progress: bool = True,
) -> Path:
    """Train on from ``model`` and save the result in the folder ``out``, which is returned.

    Args:
        corrections: labels with the flag ``defective``, the file that a report saves, or sorted photos.
        good: what the model was fitted on. Only one of format 1 or 2 needs it.

    The other arguments are those of `fit`.
    """
    start, target, path = time.monotonic(), Path(out), Path(corrections)
    check_schedule(minutes, steps, seed)
    old = Inspector(model, device)
    cfg = _config(old, target, seed, segmenter, device)
    layout.check_target(target, overwrite)
    check_precision(precision)
    check_packages(precision)
    with seeded(seed):
        data = load_refinement_data(old, path, good, cfg, progress)
        seconds = max(TRAINING_SHARE * minutes * 60 - (time.monotonic() - start), minutes * 15)
        budget, weights = Budget(math.inf if steps else seconds, steps), read_weights(old.folder, old.manifest)
        trainer = train_on(old, weights, cfg, data.library.split()[0], data.trained, data.earlier, budget, progress)
        with layout.new_model_folder(target, overwrite) as folder:
            new = save_refined(folder, old, trainer, cfg, data, precision)
            set_limits(new, old, trainer, cfg, data, progress)
            log_comparison(new, data.trained, data.held)
            write_record(folder, new.manifest, trainer, data.library, data.dataset, (time.monotonic() - start) / 60)
    logger.info(describe_threshold(new.manifest))
    logger.info("Saved the model in %s after %d steps.", out, trainer.iter)
    return target


def _config(
    old: Inspector, target: Path, seed: int, segmenter: str | PathLike[str] | None, device: str | None
) -> CfgNode:
    if old.manifest.weights not in old.manifest.sha256:
        raise FileError(old.folder, "an exported model has no weights to train; give the folder that `fit` wrote")
    if target.resolve().is_relative_to(old.folder.resolve()):
        raise FileError(target, "it is the model itself, which stays as it is; choose another folder")
    cfg = on_available_device(load_config(old.folder / layout.CONFIG, with_bases=False), device)
    if cfg.MODEL.ROI_HEADS.NAME:
        raise FileError(old.folder, "only a model with oriented proposals can be refined; train an R-CNN with --resume")
    cfg.SEED, cfg.MODEL.WEIGHTS, cfg.OCCLUSION_ANOMALY.HEAD.WEIGHTS = seed, "", ""
    cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = old.manifest.postprocessing.score_thresh
    cfg.OCCLUSION_ANOMALY.CLASS_NAMES = list(old.manifest.categories)
    use_segmenter(cfg, segmenter)
    return cfg

"""`fit`: from photos of good parts to a model folder."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch
from detectron2.config import CfgNode
from msgspec import structs

from ...config import DEFAULT_CONFIG, config_file, dump_config, load_config
from ...data.datasets.catalog import build_segmenter
from ...data.extraction.harvest import MAX_CUTOUTS, Harvester
from ...deploy.export import check_precision
from ...deploy.requirements import check_packages
from ...devices import on_available_device
from ...errors import InputError
from ...inference.calibration import check_false_reject, check_min_visible, check_mm_per_pixel
from ...io import model_folder as layout
from ...io.images import read_region
from ...io.manifest import DEFAULT_FALSE_REJECT
from ...modeling.weights import TIMM_PREFIX
from ...visualization.fit_page import describe_threshold
from ..timed_trainer import Budget
from .checkpoint import FitCheckpoint
from .finishing import export_graphs, save_model, write_record
from .limits import set_threshold
from .preparation import load_training_data
from .training import train

logger = logging.getLogger(__name__)
DEFAULT_MINUTES = 14.0
FINISHING_STEPS = 110  # exporting and calibrating take at most about as long as these, on any machine


def fit(
    good: str | PathLike[str],
    out: str | PathLike[str],
    *,
    piles: str | PathLike[str] | None = None,
    unsorted: bool = False,
    region: str | PathLike[str] | None = None,
    minutes: float = DEFAULT_MINUTES,
    false_reject: float = DEFAULT_FALSE_REJECT,
    min_visible: float | None = None,
    mm_per_pixel: float | None = None,
    seed: int = 0,
    steps: int | None = None,
    overwrite: bool = False,
    resume: bool = False,
    weights: str | PathLike[str] | None = None,
    segmenter: str | PathLike[str] | None = None,
    precision: str = "auto",
    device: str | None = None,
    config: str | PathLike[str] | None = None,
    overrides: Sequence[Any] = (),
    progress: bool = True,
) -> Path:
    """Train a model on good parts and save it in the folder ``out``, which is returned.

    Args:
        good: photos with one or many good parts each (one subfolder per part type), or labels: outlines or boxes.
        piles: a folder of unlabelled piles of good parts. Half are trained on, and half set the threshold.
        unsorted: the photos show defective parts too. Only the main group of alike parts is learned.
        region: a mask image of the line's frames, white where parts are inspected.
        minutes: about the most that the whole call takes.
        false_reject: the share of good parts that may be called defective.
        min_visible: the share of a part that must show for it to pass; by default 0.85.
        mm_per_pixel: the size of a pixel of the photos, so that pick points are given in millimetres too.
        steps: train for this many steps, however long they take.
        overwrite: replace a model that is already in ``out``.
        resume: go on from the checkpoint of a call with the same arguments that was cut off.
        weights: timm's ResNet-18 as a ``.safetensors`` file or its folder, for a machine without a network.
        segmenter: a folder with SAM 2.1 tiny, likewise; or "none", to cut parts out by colour alone.
        precision: of the ONNX graphs: "int8", "float", or "auto" for int8 where the verdicts survive it.
        config: a Detectron2 config in place of the default one, with ``KEY VALUE`` ``overrides``.
    """
    start, target = time.monotonic(), Path(out)
    check_schedule(minutes, steps, seed)
    check_false_reject(false_reject)
    check_precision(precision)
    check_mm_per_pixel(mm_per_pixel)
    layout.check_target(target, overwrite)
    check_packages(precision)
    cfg = _training_config(config, overrides, weights, seed, device)
    if min_visible is not None:
        check_min_visible(min_visible)
        cfg.OCCLUSION_ANOMALY.VERDICT.MIN_VISIBLE = float(min_visible)
    use_segmenter(cfg, segmenter)
    inside = read_region(Path(region)) if region else None
    harvester = Harvester(build_segmenter(cfg), unsorted, inside, MAX_CUTOUTS, progress)
    with seeded(seed):
        data = load_training_data(Path(good), Path(piles) if piles else None, cfg, harvester)
        del harvester  # and with it the segmenter's weights
        seconds = max(minutes * 60 - (time.monotonic() - start), minutes * 30)
        checkpoint = FitCheckpoint(target, [dump_config(cfg), data.fingerprint, minutes, steps])
        prepared = time.monotonic()
        trainer = train(
            cfg, data, Budget(math.inf if steps else seconds, steps, FINISHING_STEPS), checkpoint, resume, progress
        )
        start = time.monotonic() - (prepared - start) - trainer.budget.spent  # as if a resumed run had not stopped
        with layout.new_model_folder(target, overwrite) as folder:
            np.random.seed(seed)
            manifest = structs.replace(save_model(folder, trainer, data, false_reject), mm_per_pixel=mm_per_pixel)
            manifest = export_graphs(folder, manifest, trainer.cfg, data.held_out, precision)
            manifest = set_threshold(folder, manifest, trainer, data, progress)
            write_record(folder, manifest, trainer, data.library, data.dataset, (time.monotonic() - start) / 60)
    checkpoint.path.unlink()
    logger.info(describe_threshold(manifest))
    logger.info("Saved the model in %s after %d steps. See %s.", out, trainer.iter, target / layout.FIT_PAGE)
    return target


def use_segmenter(cfg: CfgNode, segmenter: str | PathLike[str] | None) -> None:
    if segmenter:
        cfg.OCCLUSION_ANOMALY.SCENES.SEGMENTER = "" if segmenter == "none" else str(Path(segmenter).resolve())


def check_schedule(minutes: float, steps: int | None, seed: int) -> None:
    if not 0 < minutes < math.inf:
        raise InputError(f"minutes must be a positive number, not {minutes}")
    if steps is not None and steps < 1:
        raise InputError(f"steps must be 1 or more, not {steps}")
    if not 0 <= seed < 2**32:
        raise InputError(f"the seed must be from 0 to {2**32 - 1}, not {seed}")


def _training_config(
    config: str | PathLike[str] | None,
    overrides: Sequence[Any],
    weights: str | PathLike[str] | None,
    seed: int,
    device: str | None,
) -> CfgNode:
    cfg = on_available_device(load_config(Path(config or config_file(DEFAULT_CONFIG)), overrides), device)
    if cfg.MODEL.META_ARCHITECTURE != "OcclusionAnomalyRCNN":
        raise InputError(f"fit trains an OcclusionAnomalyRCNN, not a {cfg.MODEL.META_ARCHITECTURE}")
    cfg.SEED, cfg.OCCLUSION_ANOMALY.SCENES.ENABLED = seed, True
    if weights:
        cfg.MODEL.WEIGHTS = cfg.OCCLUSION_ANOMALY.HEAD.WEIGHTS = f"{TIMM_PREFIX}{Path(weights).resolve()}"
    if cfg.MODEL.DEVICE != "cpu":  # a GPU outruns one process's scenes
        cfg.DATALOADER.NUM_WORKERS = cfg.DATALOADER.NUM_WORKERS or min(12, joblib.cpu_count() - 1)
    return cfg


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, and give the caller's back afterwards."""
    state = np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        np.random.seed(seed)
        torch.manual_seed(seed)
        try:
            yield
        finally:
            np.random.set_state(state)

"""`fit`: from photos of good parts to a model folder."""

import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from tqdm import tqdm

from .. import __version__
from ..config import DEFAULT_CONFIG, config_file, dump_config, load_config
from ..data.piles import PileMapper
from ..data.scenes import SceneMapper
from ..errors import InputError, naming
from ..inspection.conditions import check_picture
from ..io import model_folder as layout
from ..io.images import read_image
from ..io.model_folder import Calibration, Manifest
from ..modeling.weights import TIMM_PREFIX
from ..reporting.fit_page import describe, write_fit_page
from .calibration import DEFAULT_FALSE_REJECT, check_false_reject, list_piles
from .checkpoint import FitCheckpoint
from .export import check_precision
from .finishing import add_graphs, calibrated
from .preparation import conditions_of, prepare, write_pictures
from .runtime import as_runtime, save_network
from .solver import on_available_device
from .timed import Budget, TimedTrainer
from .visualize import draw_labels

logger = logging.getLogger(__name__)
DEFAULT_MINUTES = 14.0
HELD_OUT = 0.2  # share of the good parts kept from training, for the threshold
FINISHING_SECONDS = 35
CHECKPOINT_SECONDS = 20
PILES_FROM = 0.5  # the progress from which real piles are trained on
MAX_TRAINING_PILES = 40


def fit(
    good: str | PathLike[str],
    out: str | PathLike[str],
    *,
    piles: str | PathLike[str] | None = None,
    minutes: float = DEFAULT_MINUTES,
    false_reject: float = DEFAULT_FALSE_REJECT,
    seed: int = 0,
    steps: int | None = None,
    overwrite: bool = False,
    resume: bool = False,
    weights: str | PathLike[str] | None = None,
    precision: str = "auto",
    device: str | None = None,
    config: str | PathLike[str] | None = None,
    overrides: Sequence[Any] = (),
    progress: bool = True,
) -> Path:
    """Train a model on good parts and save it in the folder ``out``, which is returned.

    Args:
        good: a folder of photos with one good part each (one subfolder per part type), or labels.
        piles: a folder of unlabelled piles of good parts. Half are trained on, and half set the threshold.
        minutes: about the most that the whole call takes. Training gets at least half of it.
        false_reject: the share of good parts that may be called defective.
        steps: train for this many steps, however long they take.
        overwrite: replace a model that is already in ``out``.
        resume: go on from the checkpoint of a call with the same arguments that was cut off.
        weights: timm's ResNet-18 as a ``.safetensors`` file or its folder, for a machine without a network.
        precision: of the ONNX graphs: "int8", "float", or "auto" for int8 where the verdicts survive it.
        config: a Detectron2 config in place of the default one, with ``KEY VALUE`` ``overrides``.
    """
    start, target = time.monotonic(), Path(out)
    _check_arguments(minutes, false_reject, seed, steps, precision)
    layout.check_target(target, overwrite)
    cfg = _training_config(config, overrides, weights, seed, device)
    pile_paths = list_piles(Path(piles)) if piles else []
    with _seeded(seed):
        dataset, library = prepare(Path(good), cfg, progress)
        conditions = conditions_of(dataset, library.scale)
        for path in pile_paths:  # a bad photo should not come to light only after training
            with naming(path):
                check_picture(read_image(path, conditions.white_level), conditions, library.scale)
        training, held_out = library.split(HELD_OUT)
        training_piles = pile_paths[1::2][:MAX_TRAINING_PILES] if len(pile_paths) >= 10 else []
        first = Calibration(0.0, false_reject, "pasted scenes", len(held_out.specimens))
        digests = list(map(layout.file_digest, training_piles))
        manifest = Manifest(dataset.categories, first, conditions, trained_piles=digests)

        seconds = max(minutes * 60 - FINISHING_SECONDS - (time.monotonic() - start), minutes * 30)
        scenes = SceneMapper(cfg, training)
        trainer = TimedTrainer(cfg, scenes, Budget(math.inf if steps else seconds, steps))
        names = [Path(specimen.file_name).name for specimen in library.specimens]
        checkpoint = FitCheckpoint(target, [dump_config(cfg), names, digests, minutes, steps])
        if resume:
            checkpoint.load(trainer)
        else:
            trainer.load_starting_weights()
        _train(trainer, checkpoint, manifest, training_piles, progress)

        with layout.new_model_folder(target, overwrite) as folder:
            np.random.seed(seed)
            save_network(folder, cfg, trainer.model)
            write_pictures(folder, library, cfg.OCCLUSION_ANOMALY.HEAD.CROP_SIZE)
            manifest, unseen = replace(manifest, sha256=layout.checksums(folder)), SceneMapper(cfg, held_out)
            if trainer.model.pipeline:
                logger.info("Exporting the networks")
                manifest = add_graphs(folder, manifest, unseen, precision)
            unseen.paste = unseen.paste.ordinary()  # harsher piles would raise the threshold, and more defects pass
            count = min(300, max(20, trainer.iter // 5))
            rest = [path for path in pile_paths if path not in training_piles]
            result = calibrated(folder, manifest, unseen, count, rest, cfg.MODEL.DEVICE, progress)
            record = {
                "release": __version__,
                "seed": seed,
                "steps": trainer.iter,
                "minutes": round((time.monotonic() - start) / 60, 1),
                "parts": library.good_counts,
                "held_out": [Path(specimen.file_name).name for specimen in held_out.specimens],
                "left_out": {Path(name).name: cause for name, cause in dataset.left_out.items()},
            }
            manifest = replace(manifest, calibration=result, training=record)
            samples = [draw_labels(scenes({}), cfg.INPUT.FORMAT, dataset.categories) for _ in range(8)]
            write_fit_page(folder, manifest, samples, trainer.losses)
            layout.write_manifest(folder, manifest)
    checkpoint.path.unlink()
    logger.log(logging.INFO if result.parts else logging.WARNING, describe(result))
    logger.info("Saved the model in %s after %d steps. See %s.", out, trainer.iter, target / layout.FIT_PAGE)
    return target


def _train(
    trainer: TimedTrainer, checkpoint: FitCheckpoint, manifest: Manifest, piles: Sequence[Path], progress: bool
) -> None:
    bar_format = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"
    saved = -math.inf  # an early save shows at once if the folder cannot be written
    with tqdm(
        None, "Training", 1, initial=trainer.progress, bar_format=bar_format, smoothing=0, disable=not progress
    ) as bar:
        for done in trainer.take_steps():
            if done >= PILES_FROM and piles and isinstance(trainer.mapper, SceneMapper):
                trainer.mapper = _with_piles(trainer, trainer.mapper, manifest, piles)
            if done >= 1 or time.monotonic() - saved > CHECKPOINT_SECONDS:
                checkpoint.save(trainer)
                saved = time.monotonic()
            bar.update(min(done, 1) - bar.n)


def _with_piles(trainer: TimedTrainer, scenes: SceneMapper, manifest: Manifest, piles: Sequence[Path]) -> PileMapper:
    runtime = as_runtime(trainer.cfg, trainer.model.eval(), manifest)
    images = (read_image(path, manifest.conditions.white_level) for path in piles)
    share = trainer.cfg.OCCLUSION_ANOMALY.SCENES.REAL
    mapper = PileMapper(scenes, ((image, runtime(image)) for image in images), runtime.image_scale, share)
    trainer.model.train()
    return mapper


def _check_arguments(minutes: float, false_reject: float, seed: int, steps: int | None, precision: str) -> None:
    check_false_reject(false_reject)
    check_precision(precision)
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
        cfg.DATALOADER.NUM_WORKERS = cfg.DATALOADER.NUM_WORKERS or min(12, (os.cpu_count() or 1) - 1)
    return cfg


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, and give the caller's back afterwards."""
    state = np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        np.random.seed(seed)
        torch.manual_seed(seed)
        try:
            yield
        finally:
            np.random.set_state(state)

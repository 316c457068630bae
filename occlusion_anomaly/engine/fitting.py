"""`fit`: from photos of good parts to a model folder."""

import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode

from .. import __version__
from ..config import DEFAULT_CONFIG, config_file, load_config
from ..data.datasets import load_dataset
from ..data.library import PartLibrary, build_library
from ..data.scenes import SceneMapper
from ..errors import FileError, InputError
from ..io.images import read_image, write_image
from ..io.labels import Dataset
from ..io.model_folder import CONTACT_SHEET, Calibration, Manifest, new_model_folder, write_manifest
from ..reporting.drawing import contact_sheet
from . import calibration
from .runtime import TorchRuntime, save_network
from .solver import on_available_device
from .timed import Budget, TimedTrainer

logger = logging.getLogger(__name__)
DEFAULT_MINUTES = 12.0
MIN_PHOTOS = 5  # per class
HELD_OUT = 0.2  # share of the good parts kept from training, for the threshold
CALIBRATION_TIME = 0.025  # share of the budget
MAX_ON_SHEET = 400


def fit(
    good: str | PathLike[str],
    out: str | PathLike[str],
    *,
    piles: str | PathLike[str] | None = None,
    minutes: float = DEFAULT_MINUTES,
    false_reject: float = calibration.DEFAULT_FALSE_REJECT,
    seed: int = 0,
    steps: int | None = None,
    overwrite: bool = False,
    device: str | None = None,
    config: str | PathLike[str] | None = None,
    overrides: Sequence[Any] = (),
    progress: bool = True,
) -> Path:
    """Train a model on good parts and save it in the folder ``out``, which is returned.

    Args:
        good: a folder of photos with one good part each (one subfolder per part type), or a COCO labels file.
        piles: a folder of unlabelled piles of good parts, for a threshold that holds on real piles.
        minutes: the time for the whole call. Training gets at least half of it.
        false_reject: the share of good parts that may be called defective.
        steps: train for this many steps instead of against the clock. A seed then repeats a run exactly on a CPU.
        overwrite: replace a model that is already in ``out``.
        config: a Detectron2 config in place of the default one, with ``KEY VALUE`` ``overrides``.
    """
    start = time.monotonic()
    _check_arguments(minutes, false_reject, seed, steps)
    cfg = on_available_device(load_config(Path(config or config_file(DEFAULT_CONFIG)), overrides), device)
    cfg.SEED, cfg.OCCLUSION_ANOMALY.SCENES.ENABLED = seed, True
    if cfg.MODEL.DEVICE != "cpu":  # a GPU outruns one process's scenes
        cfg.DATALOADER.NUM_WORKERS = cfg.DATALOADER.NUM_WORKERS or min(12, (os.cpu_count() or 1) - 1)
    for path in calibration.list_piles(Path(piles)) if piles else ():
        read_image(path)  # a bad photo should not come to light only after training

    with new_model_folder(Path(out), overwrite) as folder, _seeded(seed):
        dataset, library = prepare(Path(good), cfg, progress)
        _write_contact_sheet(library, folder / CONTACT_SHEET)
        training, held_out = library.split(HELD_OUT)
        trainer = TimedTrainer(cfg, SceneMapper(cfg, training))
        trainer.resume_or_load(resume=False)
        left = minutes * 60 * (1 - CALIBRATION_TIME) - (time.monotonic() - start)
        taken = trainer.train_within(Budget(max(left, minutes * 30), steps), progress)
        save_network(folder, cfg, trainer.model)

        # The threshold is for the network as it was saved.
        runtime = TorchRuntime.load_network(folder, dataset.categories, device=cfg.MODEL.DEVICE)
        seconds = math.inf if steps else minutes * 60 * CALIBRATION_TIME
        result = _from_piles(runtime, piles, false_reject, progress)
        if result is None:
            np.random.seed(seed)
            scores = calibration.scores_in_scenes(runtime, SceneMapper(cfg, held_out), seconds, progress)
            if not scores:
                raise InputError(f"after {taken} steps the model finds none of the held-out parts; give it more time")
            threshold = calibration.threshold_for(scores, false_reject)
            result = Calibration(threshold, false_reject, "pasted scenes", len(held_out.specimens))
        record = {
            "release": __version__,
            "seed": seed,
            "steps": taken,
            "minutes": round((time.monotonic() - start) / 60, 1),
            "parts": len(training.specimens),
            "held_out": [Path(specimen.file_name).name for specimen in held_out.specimens],
            "left_out": {Path(name).name: cause for name, cause in dataset.left_out.items()},
        }
        write_manifest(folder, Manifest(dataset.categories, result, record))
    logger.info(calibration.describe(result))
    logger.info("Saved the model in %s. Check its cut-outs in %s.", out, Path(out, CONTACT_SHEET))
    return Path(out)


def _check_arguments(minutes: float, false_reject: float, seed: int, steps: int | None) -> None:
    calibration.check_false_reject(false_reject)
    if not 0 < minutes < math.inf:
        raise InputError(f"minutes must be a positive number, not {minutes}")
    if steps is not None and steps < 1:
        raise InputError(f"steps must be 1 or more, not {steps}")
    if not 0 <= seed < 2**32:
        raise InputError(f"the seed must be from 0 to {2**32 - 1}, not {seed}")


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


def prepare(good: Path, cfg: CfgNode, progress: bool = False) -> tuple[Dataset, PartLibrary]:
    """Cut the parts out and write their measures into ``cfg``."""
    dataset = load_dataset(good, progress)
    if not good.is_dir():
        dataset = dataset.with_categories(dataset.used_categories)

    def require(counts: Sequence[int]) -> None:
        for name, count in zip(dataset.categories or ["any part"], counts or [0], strict=True):
            if count < MIN_PHOTOS:
                found = f"{count} usable good parts of {name!r}, with {len(dataset.left_out)} photos left out"
                raise FileError(good, f"{found}; at least {MIN_PHOTOS} in full view are needed, and 30 are better")

    classes = range(len(dataset.categories))
    labels = [label for record in dataset.records for label in record["annotations"] if not label.get("defective")]
    require([sum(label["category_id"] == index for label in labels) for index in classes])
    library = build_library(dataset.records, dataset.categories, cfg)
    require([sum(s.category_id == index and not s.defective for s in library.specimens) for index in classes])
    library.write_measures(cfg)
    return dataset, library


def _from_piles(
    runtime: TorchRuntime, piles: str | PathLike[str] | None, false_reject: float, progress: bool
) -> Calibration | None:
    """Piles that turn out to be of no use must not cost the trained model."""
    try:
        return calibration.calibrate_on_piles(runtime, Path(piles), false_reject, progress) if piles else None
    except InputError as error:
        logger.warning("%s. The threshold comes from pasted scenes instead.", error)
        return None


def _write_contact_sheet(library: PartLibrary, path: Path) -> None:
    shown = library.specimens[:MAX_ON_SHEET]
    cutouts = [specimen.cutouts[0].region.pixels for specimen in shown]
    write_image(path, contact_sheet(cutouts, [Path(specimen.file_name).name for specimen in shown]))

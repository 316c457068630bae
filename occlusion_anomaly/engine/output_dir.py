"""Make a trainer's OUTPUT_DIR a calibrated model folder."""

import logging
from pathlib import Path

import numpy as np

from ..data.build import training_library
from ..data.datasets.catalog import class_names, dataset_records
from ..errors import InputError
from ..io import model_folder as layout
from ..io.labels.dataset import Dataset
from ..io.manifest import DEFAULT_FALSE_REJECT, Manifest
from ..visualization.fit_page import describe_threshold
from .fit.finishing import export_graphs, save_model
from .fit.limits import set_threshold
from .fit.preparation import divide
from .trainer import Trainer

logger = logging.getLogger(__name__)


def calibrate_output_dir(trainer: Trainer) -> Manifest | None:
    """As `fit` does, on the parts that the scenes left out. None if the model finds none of them."""
    cfg, folder = trainer.cfg, Path(trainer.cfg.OUTPUT_DIR)
    checkpoint = layout.last_checkpoint(folder)
    assert checkpoint
    np.random.seed(trainer.seed)
    data = divide(
        Dataset(dataset_records(cfg.DATASETS.TRAIN), class_names(cfg.DATASETS.TRAIN[0])), training_library(cfg)
    )
    try:
        if not data.held_out.specimens:
            raise InputError("no part could be held out")
        manifest = save_model(folder, trainer, data, DEFAULT_FALSE_REJECT, checkpoint)
        manifest = export_graphs(folder, manifest, cfg, data.held_out, None)
        manifest = set_threshold(folder, manifest, trainer, data, progress=False)
    except BaseException as error:
        (folder / layout.MANIFEST).unlink(missing_ok=True)
        if not isinstance(error, InputError):
            raise
        logger.warning("The threshold is not calibrated: %s", error)
        return None
    layout.write_manifest(folder, manifest)
    logger.info(describe_threshold(manifest))
    return manifest

"""What ``tools/visualize.py`` does: draw training samples, or a checkpoint's predictions."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from ..data.datasets.catalog import class_names, dataset_records
from ..data.scene_mapper import to_bgr
from ..errors import InputError
from ..io.images import read_image
from ..io.sources import list_sources
from ..visualization.overlay import draw_parts
from .drawn_labels import draw_labels
from .train_net import load_trained_model
from .trainer import Trainer


def draw_samples(cfg: CfgNode, trainer_class: type[Trainer], count: int) -> Iterator[tuple[str, np.ndarray]]:
    """The trainer's first samples, each as it is and with its labels. With a SEED they are those of a real run."""
    names = class_names(cfg.DATASETS.TRAIN[0])
    for index, sample in enumerate(islice(chain.from_iterable(trainer_class(cfg).data_loader), count)):
        pair = to_bgr(sample["image"], cfg.INPUT.FORMAT), draw_labels(sample, cfg.INPUT.FORMAT, names)
        yield f"sample_{index:04d}", np.hstack(pair)


def draw_predictions(
    cfg: CfgNode, trainer_class: type[Trainer], inputs: Sequence[str], count: int
) -> Iterator[tuple[str, np.ndarray]]:
    """On the images in ``inputs``, or else on the test set's."""
    paths = [str(source.location) for source in list_sources(inputs)]
    paths = paths or [record["file_name"] for record in dataset_records(cfg.DATASETS.TEST)]
    if not paths:
        raise InputError("there is nothing to draw: pass --input or --test-data")
    model, mapper = load_trained_model(cfg, trainer_class), trainer_class.build_test_mapper(cfg)
    for index, path in enumerate(paths[:count]):
        parts = model([mapper({"file_name": path})])[0]["parts"]
        yield f"{index:04d}_{Path(path).stem}", draw_parts(read_image(path), parts)

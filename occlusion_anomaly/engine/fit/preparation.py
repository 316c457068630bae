"""The first stage of `fit`: cut the parts out, and divide the data between training and calibration."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from ...data.datasets.photos import load_dataset
from ...data.datasets.records import annotation_mask, objects, read_record_image
from ...data.library import PartLibrary, build_library
from ...errors import FileError, naming
from ...inference.calibration import list_piles
from ...inference.image_quality import check_image, measure_image_quality
from ...io.images import read_image
from ...io.labels.coco import Dataset
from ...io.manifest import ImageQuality
from ...io.model_folder import file_digest

MIN_PHOTOS = 5  # per class
HELD_OUT = 0.2  # share of the good parts kept from training, for the threshold
MAX_TRAINING_PILES = 40


@dataclass(frozen=True)
class TrainingData:
    dataset: Dataset
    library: PartLibrary
    training: PartLibrary
    held_out: PartLibrary
    image_quality: ImageQuality
    training_piles: list[Path]
    calibration_piles: list[Path]

    @cached_property
    def pile_digests(self) -> list[str]:
        return list(map(file_digest, self.training_piles))

    @property
    def fingerprint(self) -> list[str]:
        """It must be the same for a run to be resumed."""
        return [Path(specimen.file_name).name for specimen in self.library.specimens] + self.pile_digests


def load_training_data(good: Path, piles: Path | None, cfg: CfgNode, progress: bool) -> TrainingData:
    paths = list_piles(piles) if piles else []
    dataset, library = prepare(good, cfg, progress)
    quality = image_quality_of(dataset, library.scale)
    for path in paths:  # a bad photo should not come to light only after training
        with naming(path):
            check_image(read_image(path, quality.white_level), quality, library.scale)
    trained = paths[1::2][:MAX_TRAINING_PILES] if len(paths) >= 10 else []
    rest = [path for path in paths if path not in trained]
    return TrainingData(dataset, library, *library.split(HELD_OUT), quality, trained, rest)


def prepare(good: Path, cfg: CfgNode, progress: bool = False) -> tuple[Dataset, PartLibrary]:
    """Cut the parts out and write their measures into ``cfg``."""
    dataset = load_dataset(good, progress)
    if not dataset.left_out:  # a labels file may list classes that it never uses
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
    require(library.good_counts)
    library.write_measures(cfg)
    cfg.OCCLUSION_ANOMALY.CLASS_NAMES = dataset.categories
    return dataset, library


def image_quality_of(dataset: Dataset, scale: float) -> ImageQuality:
    records = [record for record in dataset.records if objects(record)]
    photos = (
        (read_record_image(record), np.any([annotation_mask(record, each) for each in objects(record)], axis=0))
        for record in records[:: len(records) // 30 + 1]
    )
    return measure_image_quality(photos, scale, records[0].get("white_level", 0))

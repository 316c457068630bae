"""The first stage of `fit`: cut the parts out, and divide the data between training and calibration."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from ...data.datasets.catalog import build_segmenter
from ...data.datasets.load import load_dataset
from ...data.datasets.records import (
    Record,
    annotation_region,
    evenly,
    objects,
    read_record_image,
    whole_parts,
)
from ...data.extraction.harvest import MAX_CUTOUTS, SUPPLY, Harvester
from ...data.library import PartLibrary, build_library
from ...errors import FileError, naming
from ...inference.calibration import RealScene, list_piles
from ...inference.quality.limits import check_image, measure_image_quality
from ...io.images import read_image
from ...io.labels.dataset import Dataset
from ...io.manifest import ImageQuality
from ...io.model_folder import file_digest
from ...postprocessing.pipeline import check_network_size
from ...postprocessing.region_of_interest import blanked_outside
from ...structures.regions import Region, union

logger = logging.getLogger(__name__)

MIN_PARTS = 5  # per class
MAX_REAL_SCENES = 40
MAX_DEFECTIVE_SHARE = 0.1


@dataclass(frozen=True)
class TrainingData:
    dataset: Dataset
    library: PartLibrary
    training: PartLibrary
    held_out: PartLibrary
    image_quality: ImageQuality
    region: np.ndarray | None  #: of interest
    training_scenes: list[RealScene]
    calibration_scenes: list[RealScene]
    piles: list[RealScene]  #: those of both that were given apart from the good photos

    @cached_property
    def pile_digests(self) -> list[str]:
        return [file_digest(scene.path) for scene in self.training_scenes]

    @property
    def fingerprint(self) -> list[str]:
        """It must be the same for a run to be resumed."""
        return [Path(specimen.file_name).name for specimen in self.library.specimens] + self.pile_digests

    def read(self, scene: RealScene) -> np.ndarray:
        image = read_image(scene.path, self.image_quality.white_level)
        return image if self.region is None else blanked_outside(image, self.region)


def load_training_data(good: Path, piles: Path | None, cfg: CfgNode, harvester: Harvester) -> TrainingData:
    given = list_piles(piles) if piles else []
    return divide(*prepare(good, cfg, harvester), given, harvester.region)


def divide(
    dataset: Dataset, library: PartLibrary, given: Sequence[RealScene] = (), region: np.ndarray | None = None
) -> TrainingData:
    """``given`` are real piles apart from the dataset's photos."""
    trained = list(given[1::2]) if len(given) >= 10 else []
    rest = [scene for scene in given if scene not in trained]
    for record in evenly([each for each in dataset.records if region is None or "region" in each], MAX_REAL_SCENES):
        if len(record["annotations"]) > 1:
            for scenes, areas in zip((rest, trained), _halves(_uncut_good_parts(record)), strict=True):
                scenes += [RealScene(Path(record["file_name"]), areas, _defective_share(record))] * bool(areas)
    quality = image_quality_of(dataset, library.scale)
    data = TrainingData(
        dataset,
        library,
        *library.split(),
        quality,
        region,
        evenly(trained, MAX_REAL_SCENES),
        rest,
        list(given),
    )
    for scene in (*data.training_scenes, *rest):  # a bad photo should not come to light only after training
        with naming(scene.path):
            image = data.read(scene)
            check_network_size(image.shape[1::-1], library.scale)
            if scene in given:
                check_image(image, quality, library.scale)
    return data


def _uncut_good_parts(record: Record) -> list[Region]:
    """Where a photo shows good parts that are no cut-outs."""
    cut_out = {id(annotation) for annotation, _ in whole_parts(record)}
    others = (each for each in record["annotations"] if id(each) not in cut_out and not each.get("defective"))
    return [annotation_region(record, each) for each in others if each.get("good", not each["iscrowd"])]


def _defective_share(record: Record) -> float:
    """Parts that touch cannot be checked, so they are presumed broken as often as those that lie clear are."""
    refused = sum(bool(each.get("left_out")) and not each["good"] for each in record["annotations"])
    accepted = sum(not each.get("left_out") for each in record["annotations"])
    return min(MAX_DEFECTIVE_SHARE, refused / max(1, refused + accepted))


def _halves(areas: Sequence[Region]) -> tuple[list[Region], list[Region]]:
    """For calibration and for training, so that the threshold is set on parts that training did not see."""
    ranked = sorted(areas, key=lambda each: each.area)
    return ranked[::2], ranked[1::2]


def prepare(good: Path, cfg: CfgNode, harvester: Harvester | None = None) -> tuple[Dataset, PartLibrary]:
    """Cut the parts out and write their measures into ``cfg``."""
    dataset = load_dataset(good, harvester or Harvester(build_segmenter(cfg), max_cutouts=MAX_CUTOUTS))
    if not dataset.left_out:  # a labels file may list classes that it never uses
        dataset = dataset.with_categories(dataset.used_categories)

    def require(counts: Sequence[int]) -> None:
        for name, count in zip(dataset.categories or ["any part"], counts or [0], strict=True):
            if count < MIN_PARTS:
                found = f"{count} usable good parts of {name!r}, with {len(dataset.left_out)} photos left out"
                raise FileError(good, f"{found}; {SUPPLY}")

    labels = [label for record in dataset.records for label, _ in whole_parts(record) if not label.get("defective")]
    require([sum(label["category_id"] == index for label in labels) for index in range(len(dataset.categories))])
    library = build_library(dataset.records, dataset.categories, cfg)
    require(library.good_counts)
    counts = ", ".join(
        f"{count} good {name!r}" for name, count in zip(dataset.categories, library.good_counts, strict=True)
    )
    logger.info("Cut out %s, and %d defective examples.", counts, sum(each.defective for each in library.specimens))
    library.write_measures(cfg)
    cfg.OCCLUSION_ANOMALY.CLASS_NAMES = dataset.categories
    return dataset, library


def image_quality_of(dataset: Dataset, scale: float) -> ImageQuality:
    records = [record for record in dataset.records if objects(record)]
    photos = (
        (
            read_record_image(record),
            union((mask for _, mask in whole_parts(record)), (0, 0, record["width"], record["height"])) > 0,
        )
        for record in evenly(records, 30)
    )
    return measure_image_quality(photos, scale, records[0].get("white_level", 0))

"""What `fit` takes from the photos before it trains."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from detectron2.config import CfgNode

from ..data.annotations import annotation_mask, objects, read_record_image
from ..data.library import PartLibrary, build_library
from ..data.paste import Paste, place
from ..data.photos import load_dataset
from ..errors import FileError
from ..inspection.conditions import measure_conditions
from ..io.images import write_image
from ..io.labels import Dataset
from ..io.model_folder import CONTACT_SHEET, REFERENCES, Conditions
from ..reporting.pictures import contact_sheet

MIN_PHOTOS = 5  # per class
MAX_ON_SHEET = 400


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
    return dataset, library


def conditions_of(dataset: Dataset, scale: float) -> Conditions:
    records = [record for record in dataset.records if objects(record)]
    photos = (
        (read_record_image(record), np.any([annotation_mask(record, each) for each in objects(record)], axis=0))
        for record in records[:: len(records) // 30 + 1]
    )
    return measure_conditions(photos, scale, records[0].get("white_level", 0))


def write_pictures(folder: Path, library: PartLibrary, crop_size: Sequence[int]) -> None:
    """The contact sheet, and a good part of each class as the head sees it, one above the other."""
    shown = library.specimens[:MAX_ON_SHEET]
    cutouts = [specimen.cutouts[0].region.pixels for specimen in shown]
    write_image(folder / CONTACT_SHEET, contact_sheet(cutouts, [Path(specimen.file_name).name for specimen in shown]))
    good = {each.category_id: each.cutouts[0] for each in reversed(library.specimens) if not each.defective}
    floor = np.full((crop_size[1], crop_size[0], 3), cv2.mean(library.floors[0])[:3], np.uint8)
    layers = [place(good[index], (crop_size[0] / 2, crop_size[1] / 2), 0) for index in sorted(good)]
    write_image(folder / REFERENCES, np.vstack([Paste([layer], [[]]).apply_image(floor) for layer in layers]))

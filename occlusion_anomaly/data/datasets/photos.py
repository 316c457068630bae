"""Turn a path into a dataset. Unlabelled photos, one part in each, get their masks here."""

import logging
from pathlib import Path
from typing import Literal

import numpy as np
from tqdm import tqdm

from ...errors import FileError, naming
from ...io.images import common_white_level, list_files, read_image
from ...io.labels.coco import Dataset, load_labels
from ...io.labels.folders import is_label_folder
from ...structures.regions import Region
from ..extraction.foreground import find_part
from ..extraction.holes import without_false_holes
from .records import Record, annotation_region

logger = logging.getLogger(__name__)
Split = Literal["train", "test"]
AREA_RANGE = (0.5, 1.6)  # of the median; beyond it, a photo shows touching parts or only a piece of one


def load_dataset(path: Path, progress: bool = False, split: Split = "train") -> Dataset:
    """Labels in any supported form, that ``split`` of a folder in MVTec's layout, or a folder of good photos."""
    if not path.exists():
        raise FileError(path, "no such file or folder")
    if split == "train" and (path / "train/good").is_dir():
        return load_photos(path / "train/good", progress)
    if not path.is_dir() or is_label_folder(path):
        return load_labels(path)
    if (path / "labels.json").is_file():  # it may mark some of the photos as defective
        return load_labels(path / "labels.json")
    if split == "train":
        return load_photos(path, progress)
    folder = path / "test" if (path / "test").is_dir() else path
    return load_test_photos(folder, progress) if (folder / "good").is_dir() else load_labels(path)


def load_photos(folder: Path, progress: bool = False) -> Dataset:
    """Each subfolder is a class if ``folder`` has no photos of its own. Unusable photos are named and left out."""
    paths = list_files(folder)
    if not paths:
        raise FileError(folder, "no photos in this folder")
    by_subfolder = all(path.parent != folder for path in paths)
    subfolders = {path.parts[len(folder.parts)].lower() for path in paths}
    if {"good", "ok"} & subfolders and len(subfolders) > 1:
        raise FileError(
            folder, "it has a subfolder of good parts, so the others may show bad ones; name that subfolder"
        )
    names = [path.relative_to(folder).parts[0] if by_subfolder else _class_name(folder) for path in paths]
    categories = sorted(set(names))
    records: list[Record] = []
    left_out, white_level = {}, common_white_level(paths)
    for path, name in zip(tqdm(paths, "Cutting out", unit="photo", disable=not progress), names, strict=True):
        try:
            records.append(_record(path, len(records), categories.index(name), white_level))
        except FileError as error:
            left_out[str(path)] = error.cause

    for category_id in range(len(categories)):
        members = [record for record in records if record["annotations"][0]["category_id"] == category_id]
        masks = [annotation_region(record, record["annotations"][0]) for record in members]
        for record, mask in zip(members, without_false_holes(masks), strict=True):
            record["annotations"][0].update(segmentation=mask.rle(record["width"], record["height"]), area=mask.area)
        areas = np.array([record["annotations"][0]["area"] for record in members])
        for record, ratio in zip(members, areas / np.median(areas) if members else (), strict=True):
            if not AREA_RANGE[0] <= ratio <= AREA_RANGE[1]:
                guess = "several parts that touch" if ratio > 1 else "not a whole part"
                left_out[record["file_name"]] = f"its object has {ratio:.1f} times the usual area: {guess}"
    for file_name, cause in sorted(left_out.items()):
        logger.warning("Left out %s: %s", file_name, cause)
    return Dataset([record for record in records if record["file_name"] not in left_out], categories, left_out)


def load_test_photos(folder: Path, progress: bool = False) -> Dataset:
    """MVTec's ``test/``: ``good/`` and a subfolder for each kind of defect. Each part's mask is found as in `fit`."""
    paths = list_files(folder)
    records: list[Record] = []
    white_level = common_white_level(paths)
    for path in tqdm(paths, "Cutting out", unit="photo", disable=not progress):
        kind = path.relative_to(folder).parts[0]
        if kind == path.name:
            raise FileError(path, "put it in good/ or in a subfolder named for its defect")
        records.append(_record(path, len(records), 0, white_level, None if kind.lower() == "good" else kind))
    return Dataset(records, [_class_name(folder)])


def _class_name(folder: Path) -> str:
    """``forks/good`` and ``forks/train/good`` hold forks."""
    names = reversed(folder.resolve().parts[1:])
    return next((name for name in names if name.lower() not in ("good", "ok", "train", "test")), "part")


def _record(path: Path, image_id: int, category_id: int, white_level: int, defect: str | None = None) -> Record:
    image = read_image(path, white_level)
    height, width = image.shape[:2]
    with naming(path):
        region = Region(0, 0, find_part(image, in_pieces=bool(defect))).tight()
    annotation = {
        "category_id": category_id,
        "segmentation": region.rle(width, height),
        "bbox": list(region.box),
        "bbox_mode": 1,  # BoxMode.XYWH_ABS
        "area": region.area,
        "iscrowd": 0,
        "visible_fraction": 1.0,
        "defective": bool(defect),
        "defect": defect,
    }
    about = {"file_name": str(path), "image_id": image_id, "width": width, "height": height, "white_level": white_level}
    return {**about, "annotations": [annotation]}

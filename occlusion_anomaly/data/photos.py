"""Turn a folder of unlabelled photos, one good part in each, into a dataset."""

import logging
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..errors import FileError, InputError
from ..io.images import list_files, read_image
from ..io.labels import Dataset
from ..structures.regions import Region
from .annotations import Record
from .foreground import find_part

logger = logging.getLogger(__name__)
AREA_RANGE = (0.5, 1.6)  # of the median; beyond it, a photo shows touching parts or only a piece of one


def load_photos(folder: Path, progress: bool = False) -> Dataset:
    """Each subfolder is a class if ``folder`` has no photos of its own. Unusable photos are named and left out."""
    paths = list_files(folder)
    if not paths:
        raise FileError(folder, "no photos in this folder")
    by_subfolder = all(path.parent != folder for path in paths)
    names = [path.relative_to(folder).parts[0] if by_subfolder else _class_name(folder) for path in paths]
    categories = sorted(set(names))
    records: list[Record] = []
    left_out = {}
    for path, name in zip(tqdm(paths, "Cutting out", unit="photo", disable=not progress), names, strict=True):
        try:
            records.append(_record(path, len(records), categories.index(name)))
        except InputError as error:
            left_out[str(path)] = error.cause if isinstance(error, FileError) else str(error)

    for category_id in range(len(categories)):
        members = [record for record in records if record["annotations"][0]["category_id"] == category_id]
        areas = np.array([record["annotations"][0]["area"] for record in members])
        for record, ratio in zip(members, areas / np.median(areas) if members else (), strict=True):
            if not AREA_RANGE[0] <= ratio <= AREA_RANGE[1]:
                guess = "several parts that touch" if ratio > 1 else "not a whole part"
                left_out[record["file_name"]] = f"its object has {ratio:.1f} times the usual area: {guess}"
    for file_name, cause in sorted(left_out.items()):
        logger.warning("Left out %s: %s", file_name, cause)
    return Dataset([record for record in records if record["file_name"] not in left_out], categories, left_out)


def _class_name(folder: Path) -> str:
    """``forks/good`` holds forks."""
    folder = folder.resolve()
    return (folder.parent.name if folder.name.lower() in ("good", "ok") else folder.name) or "part"


def _record(path: Path, image_id: int, category_id: int) -> Record:
    image = read_image(path)
    height, width = image.shape[:2]
    region = Region(0, 0, find_part(image)).tight()
    annotation = {
        "category_id": category_id,
        "segmentation": region.rle(width, height),
        "bbox": list(region.box),
        "bbox_mode": 1,  # BoxMode.XYWH_ABS
        "area": region.area,
        "iscrowd": 0,
        "visible_fraction": 1.0,
    }
    return {"file_name": str(path), "image_id": image_id, "width": width, "height": height, "annotations": [annotation]}

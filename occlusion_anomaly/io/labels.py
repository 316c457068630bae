"""Read COCO label files into Detectron2's dataset format, refusing what it would silently misread."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from ..errors import FileError, InputError
from .files import read_json


@dataclass(frozen=True)
class Dataset:
    """``records`` are Detectron2 dataset dicts whose ``category_id`` indexes ``categories``."""

    records: list[dict[str, Any]]
    categories: list[str]
    left_out: dict[str, str] = field(default_factory=dict)  #: file name -> why

    def with_categories(self, categories: Sequence[str]) -> "Dataset":
        """Number the classes as ``categories`` does, such as those of the training split."""
        if unknown := set(self.used_categories) - set(categories):
            raise InputError(f"the labels use the categories {sorted(unknown)}, which the training data lacks")

        def renumbered(annotation: dict[str, Any]) -> dict[str, Any]:
            return {**annotation, "category_id": categories.index(self.categories[annotation["category_id"]])}

        records = [{**record, "annotations": list(map(renumbered, record["annotations"]))} for record in self.records]
        return replace(self, records=records, categories=list(categories))

    @property
    def used_categories(self) -> list[str]:
        used = {annotation["category_id"] for record in self.records for annotation in record["annotations"]}
        return [self.categories[index] for index in sorted(used)]


def to_rle(segmentation: Any, width: int, height: int) -> dict[str, Any]:
    """Compressed RLE from polygons or either kind of RLE. Raises ValueError with the end of a sentence."""
    if isinstance(segmentation, dict):
        if list(segmentation["size"]) != [height, width]:
            raise ValueError(f"has a mask of size {segmentation['size']} in an image of size {[height, width]}")
        if not isinstance(segmentation["counts"], list):
            return segmentation
        if sum(segmentation["counts"]) != width * height:
            raise ValueError("has run lengths that do not add up to the image's area")
        rle = coco_mask.frPyObjects(segmentation, height, width)
    else:
        polygons = segmentation if segmentation is not None else []
        if len(polygons) and np.isscalar(polygons[0]):
            polygons = [polygons]
        polygons = [np.asarray(polygon, float).ravel().tolist() for polygon in polygons if np.size(polygon) >= 6]
        if not polygons:
            raise ValueError("has no mask; boxes alone are not enough")
        if any(len(polygon) % 2 or not np.abs(polygon).max() < 1e6 for polygon in polygons):
            raise ValueError("has a polygon that is not a list of x, y pairs in pixels")
        rle = coco_mask.merge(coco_mask.frPyObjects(polygons, height, width))
    return {"size": [height, width], "counts": rle["counts"].decode()}


def decode_mask(segmentation: Any, width: int, height: int) -> np.ndarray:
    """(H, W) bool"""
    return coco_mask.decode(to_rle(segmentation, width, height)).astype(bool, order="C")


def load_labels(
    path: Path, image_root: Path | None = None, *, showing: str | None = None, others: bool = True
) -> Dataset:
    """Read a COCO file. Images are looked for in ``image_root``, or else in ``images/`` or beside the file.

    ``showing`` keeps the images that show that category; ``others=False`` then drops every other category too.
    """
    coco = read_json(path)
    if not isinstance(coco, dict) or not {"images", "annotations", "categories"} <= coco.keys():
        raise FileError(path, "not a COCO file: it needs 'images', 'annotations' and 'categories'")
    try:
        if showing:
            coco = _subset(coco, showing, others)
        return _convert(coco, [image_root] if image_root else [path.parent / "images", path.parent])
    except KeyError as error:
        raise FileError(path, f"an entry lacks the key {error}") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise FileError(path, str(error)) from None


def _subset(coco: dict[str, Any], name: str, others: bool) -> dict[str, Any]:
    wanted = [category for category in coco["categories"] if category["name"] == name]
    if not wanted:
        raise ValueError(f"it has no category named {name!r}")
    own = [label for label in coco["annotations"] if label["category_id"] == wanted[0]["id"]]
    shown = {label["image_id"] for label in own}
    return {
        "images": [image for image in coco["images"] if image["id"] in shown],
        "annotations": [label for label in coco["annotations"] if label["image_id"] in shown] if others else own,
        "categories": coco["categories"] if others else wanted,
    }


def _convert(coco: dict[str, Any], roots: list[Path]) -> Dataset:
    labels = coco["annotations"]
    used = {str(label["category_id"]) for label in labels}
    names = {str(each["id"]): str(each["name"]) for each in sorted(coco["categories"], key=lambda c: int(c["id"]))}
    if unknown := used - names.keys():
        raise ValueError(f"annotations use category ids that 'categories' lacks: {sorted(unknown)}")
    if "0" not in used and len(names) > 1:
        names.pop("0", None)  # Roboflow's name for the whole dataset
    categories = list(dict.fromkeys(names.values()))

    records: dict[str, dict[str, Any]] = {}
    for image in coco["images"]:
        if str(image["id"]) in records:
            raise ValueError(f"two images have the id {image['id']}")
        records[str(image["id"])] = {
            "file_name": str(_locate(image["file_name"], roots)),
            "image_id": len(records) + 1,
            "width": int(image["width"]),
            "height": int(image["height"]),
            "annotations": [],
        }
    for label in labels:
        if (record := records.get(str(label["image_id"]))) is None:
            raise ValueError(f"annotation {label.get('id')} belongs to image {label['image_id']}, which is not listed")
        try:
            category_id = categories.index(names[str(label["category_id"])])
            record["annotations"].append(_annotation(label, category_id, record["width"], record["height"]))
        except ValueError as error:
            raise ValueError(f"annotation {label.get('id')} of {Path(record['file_name']).name} {error}") from None
    return Dataset(list(records.values()), categories)


def _locate(file_name: str, roots: list[Path]) -> Path:
    name = PureWindowsPath(file_name)  # reads both kinds of slash
    candidates = [root / each for each in (name.as_posix(), name.name) for root in roots]
    if found := next((path for path in candidates if path.is_file()), None):
        return found
    raise ValueError(f"its image {file_name} is not in {' or '.join(map(str, roots))}")


def is_defective(label: dict[str, Any]) -> bool:
    """A part that names a defect is defective unless the label says otherwise."""
    label = {**(label.get("attributes") or {}), **label}  # CVAT keeps custom keys under "attributes"
    defective = label.get("defective", bool(label.get("defect")))
    if defective not in (True, False):
        raise InputError(f"has defective = {defective!r}; it must be true or false")
    return bool(defective)


def _annotation(label: dict[str, Any], category_id: int, width: int, height: int) -> dict[str, Any]:
    rle = to_rle(label.get("segmentation"), width, height)
    annotation = {
        "category_id": category_id,
        "segmentation": rle,
        "bbox": label.get("bbox") or coco_mask.toBbox(rle).tolist(),
        "bbox_mode": 1,  # BoxMode.XYWH_ABS
        "area": label.get("area") or int(coco_mask.area(rle)),
        "iscrowd": int(label.get("iscrowd", 0)),
        "defective": is_defective(label),
        "defect": label.get("defect"),
    }
    for key in ("visible_fraction", "defect_visible"):
        if label.get(key) is not None:
            annotation[key] = float(label[key])
    if label.get("amodal_segmentation"):
        annotation["amodal_segmentation"] = to_rle(label["amodal_segmentation"], width, height)
    return annotation

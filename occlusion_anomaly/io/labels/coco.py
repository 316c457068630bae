"""Read labels into Detectron2's dataset format, refusing what it would silently misread."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from pycocotools import mask as coco_mask

from ...errors import FileError, InputError
from ..files import read_json
from ..images import common_white_level, image_size
from ..rle import to_rle
from .folders import folder_to_coco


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


def load_labels(
    path: Path, image_root: Path | None = None, *, showing: str | None = None, others: bool = True
) -> Dataset:
    """Read a COCO file, or a LabelMe or YOLO folder.

    Images are looked for in ``image_root``, or else in ``images/`` or the folder itself, beside the file or above it.

    ``showing`` keeps the images that show that category; ``others=False`` then drops every other category too.
    """
    coco = folder_to_coco(path) if path.is_dir() else read_json(path)
    if not isinstance(coco, dict) or not {"images", "annotations", "categories"} <= coco.keys():
        raise FileError(path, "not a COCO file: it needs 'images', 'annotations' and 'categories'")
    try:
        if showing:
            coco = _subset(coco, showing, others)
        above = path.absolute().parent.parent
        near = [each / name for each in (path.parent, above) for name in ("images", "")]
        cvat = above / "images" / path.stem.removeprefix("instances_")
        return _convert(coco, [image_root] if image_root else [*near, cvat])
    except KeyError as error:
        raise FileError(path, f"an entry lacks the key {error}") from None
    except (ValueError, TypeError, AttributeError, OverflowError, OSError) as error:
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
    listed = sorted(coco["categories"], key=lambda each: (len(str(each["id"])), str(each["id"])))
    names = {str(each["id"]): str(each["name"]) for each in listed}
    if any(names[str(each["id"])] != str(each["name"]) for each in listed):
        raise ValueError("two categories have the same id")
    if unknown := used - names.keys():
        raise ValueError(f"annotations use category ids that 'categories' lacks: {sorted(unknown)}")
    if "0" not in used and len(names) > 1:
        names.pop("0", None)  # Roboflow's name for the whole dataset
    categories = list(dict.fromkeys(names.values()))

    records: dict[str, dict[str, Any]] = {}
    for image in coco["images"]:
        record = _record(image, roots)
        if records.setdefault(str(image["id"]), record) != record:
            raise ValueError(f"two images have the id {image['id']}, so their annotations cannot be told apart")
    white_level = common_white_level([Path(record["file_name"]) for record in records.values()])
    for number, each in enumerate(records.values(), 1):
        each.update(image_id=number, white_level=white_level)
    for label in labels:
        if str(label["image_id"]) not in records:
            raise ValueError(f"annotation {label.get('id')} belongs to image {label['image_id']}, which is not listed")
        record = records[str(label["image_id"])]
        try:
            category_id = categories.index(names[str(label["category_id"])])
            record["annotations"].append(_annotation(label, category_id, record["width"], record["height"]))
        except ValueError as error:
            raise ValueError(f"annotation {label.get('id')} of {Path(record['file_name']).name} {error}") from None
    return Dataset(list(records.values()), categories)


def _record(image: dict[str, Any], roots: list[Path]) -> dict[str, Any]:
    path = _locate(image["file_name"], roots)
    stated = [round(float(image.get(side) or 0)) for side in ("width", "height")]
    try:
        width, height = image_size(path)
    except FileError:
        if not 0 < min(stated) <= max(stated) < 2**15:
            raise
        width, height = stated  # whoever reads its pixels reports it
    if all(stated) and stated != [width, height]:
        sizes = f"{path.name} is {width}x{height}, but its labels say {stated[0]}x{stated[1]}"
        raise ValueError(f"{sizes}; use the very images that were labelled, not resized or turned ones")
    return {"file_name": str(path), "width": width, "height": height, "annotations": []}


def _locate(file_name: str, roots: list[Path]) -> Path:
    name = PureWindowsPath(file_name)  # reads both kinds of slash
    candidates = [root / each for each in (name.as_posix(), name.name) for root in roots]
    if found := next((path for path in candidates if path.is_file()), None):
        return found
    raise ValueError(f"its image {file_name} is not in or near {roots[0]}")


def is_defective(label: dict[str, Any]) -> bool:
    """A part that names a defect is defective unless the label says otherwise."""
    label = {**(label.get("attributes") or {}), **label}  # CVAT keeps custom keys under "attributes"
    defective = label.get("defective", bool(label.get("defect")))
    if defective not in (True, False):
        raise InputError(f"has defective = {defective!r}; it must be true or false")
    return bool(defective)


def _number(value: Any) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError(f"has {value} in place of a number")
    return number


def _annotation(label: dict[str, Any], category_id: int, width: int, height: int) -> dict[str, Any]:
    rle = to_rle(label.get("segmentation"), width, height)
    annotation: dict[str, Any] = {
        "category_id": category_id,
        "segmentation": rle,
        "bbox": [_number(number) for number in label.get("bbox") or coco_mask.toBbox(rle)],
        "bbox_mode": 1,  # BoxMode.XYWH_ABS
        "area": _number(label.get("area") or coco_mask.area(rle)),
        # CVAT, known by its attributes, calls every painted mask a crowd.
        "iscrowd": int(int(label.get("iscrowd") or 0) and "occluded" not in (label.get("attributes") or {})),
        "defective": is_defective(label),
        "defect": str(label["defect"]) if label.get("defect") else None,
    }
    if len(annotation["bbox"]) != 4:
        raise ValueError("has a bbox that is not x, y, width, height")
    for key in ("visible_fraction", "defect_visible"):
        if label.get(key) is not None:
            annotation[key] = _number(label[key])
    if label.get("amodal_segmentation"):
        annotation["amodal_segmentation"] = to_rle(label["amodal_segmentation"], width, height)
    return annotation

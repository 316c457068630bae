"""Read labels into Detectron2's dataset format, refusing what it would silently misread."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import chain
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import unquote

import numpy as np
from pycocotools import mask as coco_mask

from ...errors import FileError, InputError
from ...structures.boxes import OrientedBox, box_corners, is_box
from ..images import common_white_level, image_size
from ..rle import as_polygons, to_rle
from .dataset import Dataset
from .names import comparable, defect_name, quality_of, says_defective, type_named


def from_coco(
    coco: Any,
    source: Path,
    roots: Sequence[Path],
    strict: bool = True,
    showing: str | None = None,
    others: bool = True,
    within: Path | None = None,
) -> Dataset:
    """See `load_labels`. Below ``within``, or the ``source``, a folder's name may say that its parts are defective."""
    if not isinstance(coco, dict) or not {"images", "annotations", "categories"} <= coco.keys():
        raise FileError(source, "not a COCO file: it needs 'images', 'annotations' and 'categories'")
    try:
        top = within or (source if source.is_dir() else source.parent)
        return _convert(_subset(coco, showing, others) if showing else coco, roots, top.absolute(), strict)
    except KeyError as error:
        raise FileError(source, f"an entry lacks the key {error}") from None
    except (ValueError, TypeError, AttributeError, OverflowError, OSError) as error:
        raise FileError(source, str(error)) from None


def named_labels_to_coco(
    images: list[dict[str, Any]], labels: list[dict[str, Any]], names: list[str]
) -> dict[str, Any]:
    """Each of ``labels`` has its class's ``name``."""
    numbered = enumerate(labels, 1)
    annotations = [{**label, "id": number, "category_id": names.index(label["name"]) + 1} for number, label in numbered]
    categories = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
    return {"images": images, "annotations": annotations, "categories": categories}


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


def _without_unknown_objects(coco: dict[str, Any]) -> dict[str, Any]:
    """What `inspect --coco` calls "unknown" is no part type. It becomes a crowd, which is neither part nor belt."""
    ids = [each["id"] for each in coco["categories"] if each["name"] == "unknown"]
    others = [each for each in coco["categories"] if each["id"] not in ids]
    own = [is_defective(label) for label in coco["annotations"] if label["category_id"] in ids]
    if not (ids and others) or 2 * sum(own) < len(own):
        return coco
    crowd = {"category_id": others[-1]["id"], "iscrowd": 1, "defective": True, "attributes": {}}
    labels = [label | crowd if label["category_id"] in ids else label for label in coco["annotations"]]
    return coco | {"categories": others, "annotations": labels}


def _classes(coco: dict[str, Any]) -> tuple[list[str], dict[str, tuple[int, bool]]]:
    """The part types, and for each category id its type's index and whether its name says defective."""
    used = {str(label["category_id"]) for label in coco["annotations"]}
    listed = sorted(coco["categories"], key=lambda each: (len(str(each["id"])), str(each["id"])))
    names = {str(each["id"]): str(each["name"]) for each in listed}
    if any(names[str(each["id"])] != str(each["name"]) for each in listed):
        raise ValueError("two categories have the same id")
    if unknown := used - names.keys():
        raise ValueError(f"annotations use category ids that 'categories' lacks: {sorted(unknown)}")
    if "0" not in used and len(names) > 1:
        names.pop("0", None)  # Roboflow's name for the whole dataset
    categories = list(dict.fromkeys(name for name in names.values() if not quality_of(name)[0])) or ["part"]
    return categories, {
        key: (type_named([name], categories), True) if quality_of(name)[0] else (categories.index(name), False)
        for key, name in names.items()
        if key in used
    }


def _convert(coco: dict[str, Any], roots: Sequence[Path], top: Path, strict: bool) -> Dataset:
    coco = _without_unknown_objects(coco)
    categories, classes = _classes(coco)
    images: dict[str, dict[str, Any]] = {}
    for image in coco["images"]:
        if images.setdefault(str(image["id"]), image)["file_name"] != image["file_name"]:
            raise ValueError(f"two images have the id {image['id']}, so their annotations cannot be told apart")
    labels_of: dict[str, list[dict[str, Any]]] = {key: [] for key in images}
    for label in coco["annotations"]:
        if str(label["image_id"]) not in images:
            raise ValueError(f"annotation {label.get('id')} belongs to image {label['image_id']}, which is not listed")
        labels_of[str(label["image_id"])].append(label)

    records, left_out, locate = [], {}, _Locator(roots)
    for key, image in images.items():
        try:
            record = _record(image, locate(image["file_name"]))
            path = Path(record["file_name"]).absolute()
            in_bad_folder = path.is_relative_to(top) and says_defective(path.relative_to(top).parent.parts)
            for label in labels_of[key]:
                category_id, defective = classes[str(label["category_id"])]
                record["annotations"].append(_annotation(label, category_id, record))
                record["annotations"][-1]["defective"] |= defective
            # A pile in such a folder may hold good parts too, if its labels tell them apart.
            if in_bad_folder and not any(each["defective"] for each in record["annotations"]):
                record["annotations"] = [each | {"defective": True} for each in record["annotations"]]
            if "unlabelled" in image:
                defective = image["unlabelled"]["defective"] or in_bad_folder
                record["unlabelled"] = {"category_id": type_named([path.name], categories), "defective": defective}
            records.append(record)
        except ValueError as error:
            if strict:
                raise
            left_out[str(image["file_name"])] = str(error)
    white_level = common_white_level([Path(record["file_name"]) for record in records])
    for number, record in enumerate(records, 1):
        record.update(image_id=number, white_level=white_level)
    return Dataset(records, categories, left_out)


def _record(image: dict[str, Any], path: Path) -> dict[str, Any]:
    stated = [round(float(image.get(side) or 0)) for side in ("width", "height")]
    try:
        width, height = image_size(path)
    except FileError:
        if not 0 < min(stated) <= max(stated) < 2**15:
            raise
        width, height = stated  # whoever reads its pixels reports it
    if all(stated) and stated != [width, height]:
        sizes = f"{path.name} is {width}x{height}, but its labels say {stated[0]}x{stated[1]}"
        if stated == [height, width]:
            raise ValueError(f"{sizes}; it was turned since, or the labelling tool ignored its EXIF orientation")
        raise ValueError(f"{sizes}; use the very images that were labelled, not resized ones")
    return {"file_name": str(path), "width": width, "height": height, "annotations": []}


class _Locator:
    """Finds an image by the longest end of its stated path, since tools write the paths of their own machines."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self.roots, self.claimed = [root for root in roots if root.is_dir()] or roots[-1:], dict[Path, str]()
        self._listing = cache(lambda folder: {comparable(path.name): path for path in folder.glob("*")})

    def __call__(self, file_name: str) -> Path:
        for text in dict.fromkeys((file_name, unquote(file_name))):
            name = PureWindowsPath(text)  # reads both kinds of slash
            ends = [Path(name.as_posix()), *(Path(*name.parts[start:]) for start in range(1, len(name.parts)))]
            paths = [root / end for end in ends for root in self.roots]
            alike = (self._listing(path.parent).get(comparable(path.name), path) for path in paths)
            if found := next(filter(Path.is_file, chain(paths, alike)), None):
                if self.claimed.setdefault(found, file_name) != file_name:
                    raise ValueError(f"only {found} was found for both {self.claimed[found]} and {file_name}")
                return found
        raise ValueError(f"its image {file_name} is not in or near {self.roots[0]}")


def _with_attributes(label: dict[str, Any]) -> dict[str, Any]:
    return {
        **{key.lower(): value for key, value in (label.get("attributes") or {}).items()},
        **label,
    }  # as CVAT has them


def is_defective(label: dict[str, Any]) -> bool:
    """A part that names a defect is defective unless the label says otherwise."""
    label = _with_attributes(label)
    named, defective = bool(defect_name(label.get("defect"))), label.get("defective")
    if isinstance(defective, str):
        defective = {"true": True, "false": False, "__undefined__": None}.get(defective.lower(), defective)
    if defective not in (True, False, None):
        raise InputError(f"has defective = {defective!r}; it must be true or false")
    return named if defective is None else bool(defective)


def _number(value: Any) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError(f"has {value} in place of a number")
    return number


def _box_or_mask(label: dict[str, Any]) -> tuple[OrientedBox | None, Any]:
    """The box, if the label is no more than one, and the segmentation: then the box, filled."""
    segmentation = label.get("segmentation")
    if isinstance(segmentation, dict):
        return None, segmentation
    polygons = as_polygons(segmentation)
    if not polygons:
        if len(label.get("bbox") or ()) != 4 or min(map(_number, label["bbox"][2:])) <= 0:
            raise ValueError("has neither a mask nor a box")
        clockwise = _number(_with_attributes(label).get("rotation") or 0)
        x, y, width, height = map(_number, label["bbox"])
        polygons = [box_corners(x, y, width, height, -clockwise)]
    return OrientedBox.around(polygons[0]) if len(polygons) == 1 and is_box(polygons[0]) else None, polygons


def _check_inside(points: np.ndarray, width: int, height: int) -> None:
    if points.min() >= 0 and points.max() <= 1:
        raise ValueError("has coordinates from 0 to 1; COCO's are pixels")
    if (points.min(0) >= (width, height)).any() or (points.max(0) <= 0).any():
        raise ValueError(f"lies outside the image's {width}x{height} pixels; was it drawn on a larger one?")


def _annotation(label: dict[str, Any], category_id: int, record: dict[str, Any]) -> dict[str, Any]:
    try:
        return _checked_annotation(label, category_id, record["width"], record["height"])
    except ValueError as error:
        raise ValueError(f"annotation {label.get('id')} of {Path(record['file_name']).name} {error}") from None


def _checked_annotation(label: dict[str, Any], category_id: int, width: int, height: int) -> dict[str, Any]:
    box, segmentation = _box_or_mask(label)
    rle = to_rle(segmentation, width, height)
    if not isinstance(segmentation, dict):
        _check_inside(np.concatenate(segmentation), width, height)
    annotation: dict[str, Any] = {
        "category_id": category_id,
        "segmentation": rle,
        "bbox": [_number(number) for number in label.get("bbox") or coco_mask.toBbox(rle)],
        "bbox_mode": 1,  # BoxMode.XYWH_ABS
        "area": _number(label.get("area") or coco_mask.area(rle)),
        # CVAT, known by its attributes, calls every painted mask a crowd.
        "iscrowd": int(int(label.get("iscrowd") or 0) and "occluded" not in (label.get("attributes") or {})),
        "defective": is_defective(label),
        "defect": defect_name(_with_attributes(label).get("defect")),
    }
    if len(annotation["bbox"]) != 4:
        raise ValueError("has a bbox that is not x, y, width, height")
    if box:
        annotation["box"] = list(box)  # an OrientedBox; the segmentation is then no outline
    for key in ("visible_fraction", "defect_visible"):
        if label.get(key) is not None:
            annotation[key] = _number(label[key])
    if label.get("amodal_segmentation"):
        annotation["amodal_segmentation"] = to_rle(label["amodal_segmentation"], width, height)
    return annotation

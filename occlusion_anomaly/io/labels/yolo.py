"""YOLO folders with boxes, oriented boxes or polygons, put into COCO's form so that one reader checks all formats."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import yaml

from ...errors import FileError
from ...structures.boxes import box_corners
from ..files import read_bytes
from ..images import IMAGE_SUFFIXES, image_size, list_files
from .coco import named_labels_to_coco
from .dataset import Split
from .names import comparable, in_split, split_of

NAME_LISTS = ("classes.txt", "labels/classes.txt", "obj.names")
NUMBERS = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\s+[-\d.e]+){4}")


def _label_key(path: Path) -> tuple[Path, str]:
    """What an image and its label file have in common."""
    folders = [name for name in path.parent.parts if name.lower() not in ("images", "labels")]
    stem = Path(path.stem).stem if Path(path.stem).suffix.lower() in IMAGE_SUFFIXES else path.stem  # a.jpg.txt
    return Path(*folders), comparable(stem)


def yolo_files(folder: Path) -> list[Path]:
    """Text files in a ``labels`` folder, or beside their images if they begin with a class and a box."""
    texts = [path for path in list_files(folder, frozenset({".txt"})) if path.name.lower() != "classes.txt"]
    if in_folder := [path for path in texts if "labels" in map(str.lower, path.relative_to(folder).parts)]:
        return in_folder
    images = set(map(_label_key, list_files(folder))) if texts else set()
    beside = [path for path in texts if _label_key(path) in images]
    return beside if any(NUMBERS.match(read_bytes(path)) for path in beside) else []


def _text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise FileError(path, "it is not UTF-8 text; save it as that") from None


def _description(folder: Path) -> tuple[Path, dict[str, Any]] | None:
    """``data.yaml``, under any name, here or one folder up."""
    for home in (folder, folder.resolve().parent):
        for path in sorted(home.glob("*.y*ml" if home is folder else "data.yaml")):
            try:
                content = yaml.load(_text(path), yaml.BaseLoader)  # all text, so that "no" stays a name
            except yaml.YAMLError as error:
                raise FileError(path, f"its class names cannot be read: {error}") from None
            if isinstance(content, dict) and "names" in content:
                return path, content
    return None


def _class_names(folder: Path) -> dict[int, str]:
    for path in filter(Path.is_file, map(folder.joinpath, NAME_LISTS)):
        return dict(enumerate(line.strip() for line in _text(path).strip().splitlines()))
    if not (description := _description(folder)):
        return {}
    names = description[1]["names"]
    try:
        return {
            int(number): str(name) for number, name in (names.items() if isinstance(names, dict) else enumerate(names))
        }
    except (TypeError, ValueError) as error:
        raise FileError(description[0], f"its class names cannot be read: {error}") from None


def _splits(folder: Path, images: Sequence[Path]) -> dict[Path, set[str | None]]:
    """As ``data.yaml`` has them, in folders or in lists of files; else by the folders' names."""
    stated: dict[Path, set[str | None]] = {image: set() for image in images}
    description = _description(folder)
    for split in ("train", "val", "test") if description and description[0].parent == folder else ():
        entries = description[1].get(split) or [] if description else []
        for entry in [entries] if isinstance(entries, str) else entries:
            place = folder.joinpath(*(part for part in PureWindowsPath(entry).parts if part != ".."))
            listed = (
                {PureWindowsPath(line.strip()).name for line in _text(place).splitlines()} if place.is_file() else ()
            )
            for image in images:
                if image.is_relative_to(place) or image.name in listed:
                    stated[image].add(split)
    return {image: own or {split_of(image.relative_to(folder).parent.parts)} for image, own in stated.items()}


def yolo_to_coco(folder: Path, files: Sequence[Path], split: Split) -> dict[str, Any]:
    """An image without a label file has no objects. Without a list of names, classes are named by number."""
    names, label_files = _class_names(folder), {_label_key(path): path for path in files}
    everything = list_files(folder)
    everything = [
        path for path in everything if "images" in map(str.lower, path.relative_to(folder).parts)
    ] or everything
    uses = Counter(map(_label_key, everything))
    for key, path in label_files.items():
        if uses[key] != 1:
            raise FileError(path, f"{uses[key]} images have its name, and one must")
    images: list[dict[str, Any]] = []
    labels: list[dict[str, Any]] = []
    for number, image in enumerate(in_split(_splits(folder, everything), split)):
        images.append({"id": number, "file_name": str(image.absolute())})
        own = label_files.get(_label_key(image))
        for line_number, line in enumerate(_text(own).splitlines() if own else (), 1):
            try:
                if line.strip():
                    name, shares = _parse(line, names)
                    labels.append({"image_id": number, "name": name, "segmentation": [shares * image_size(image)]})
            except FileError:
                break  # the image is at fault, and is reported as any other that cannot be read
            except ValueError as error:
                raise FileError(str(own), f"line {line_number}: {error}") from None
    used = sorted({label["name"] for label in labels}, key=lambda name: (len(name), name))
    return named_labels_to_coco(images, labels, list(names.values()) or used)


def _parse(line: str, names: dict[int, str]) -> tuple[str, np.ndarray]:
    """The class, and (N, 2) points as shares of the image's size."""
    category, *numbers = map(float, line.split())
    if len(numbers) < 4 or len(numbers) % 2 or not all(-0.5 <= number <= 1.5 for number in numbers):
        raise ValueError("it must be a class and then a box or x y pairs, as shares of the image's size")
    if not category.is_integer() or category < 0 or (names and category not in names):
        raise ValueError(f"{category:g} is not the number of a class")
    points = np.reshape(numbers, (-1, 2))
    if len(points) == 2:
        points = box_corners(*(points[0] - points[1] / 2), *points[1])
    return names.get(int(category), str(int(category))), points

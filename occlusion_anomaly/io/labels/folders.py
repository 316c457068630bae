"""LabelMe and YOLO folders, put into COCO's form so that one reader checks them all."""

import base64
from pathlib import Path, PureWindowsPath
from typing import Any

import cv2
import numpy as np
import yaml

from ...errors import FileError
from ...structures.regions import Region
from ..files import read_bytes, read_json
from ..images import image_size, list_files
from ..rle import decode_mask


def is_label_folder(folder: Path) -> bool:
    return bool(_yolo_files(folder) or _labelme_files(folder))


def folder_to_coco(folder: Path) -> dict[str, Any]:
    if files := _yolo_files(folder):
        return _from_yolo(folder, files)
    if files := _labelme_files(folder):
        return _from_labelme(folder, files)
    raise FileError(folder, "no LabelMe files or YOLO labels in this folder; for COCO, name the JSON file itself")


def _coco(images: list[dict[str, Any]], labels: list[dict[str, Any]], names: list[str]) -> dict[str, Any]:
    annotations = [{**label, "category_id": names.index(label["name"]) + 1} for label in labels]
    categories = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
    return {"images": images, "annotations": annotations, "categories": categories}


def _labelme_files(folder: Path) -> list[Path]:
    files = list_files(folder, frozenset({".json"}))
    return [path for path in files if b'"shapes"' in read_bytes(path).replace(b"\0", b"")]  # UTF-16 has zeros


def _from_labelme(folder: Path, files: list[Path]) -> dict[str, Any]:
    """Shapes of one label and group are one object. An image without a file is not labelled, and is not used."""
    images: list[dict[str, Any]] = []
    labels: list[dict[str, Any]] = []
    for number, path in enumerate(files):
        data = read_json(path)
        try:
            name = PureWindowsPath(data["imagePath"])
            image = next(filter(Path.is_file, (path.parent / name.as_posix(), path.parent / name.name)), None)
            if image is None:
                raise ValueError(f"its image {name.name} is not beside it")
            size = image_size(image)
            about = {"width": data.get("imageWidth"), "height": data.get("imageHeight")}
            images.append({"id": number, "file_name": str(image.absolute()), **about})
            groups: dict[Any, list[dict[str, Any]]] = {}
            for index, shape in enumerate(data["shapes"]):
                group = shape.get("group_id")
                groups.setdefault(index if group is None else (shape["label"], group), []).append(shape)
            for shapes in groups.values():
                mask = Region(0, 0, np.any([_labelme_mask(shape, size) for shape in shapes], axis=0)).tight()
                defective = any((shape.get("flags") or {}).get("defective") for shape in shapes)
                own = {"name": str(shapes[0]["label"]), "segmentation": mask.rle(*size), "defective": defective}
                labels.append({"id": len(labels) + 1, "image_id": number, **own})
        except KeyError as error:
            raise FileError(path, f"an entry lacks the key {error}") from None
        except (ValueError, TypeError, AttributeError, OverflowError, OSError, cv2.error) as error:
            raise FileError(path, str(error)) from None
    return _coco(images, labels, sorted({label["name"] for label in labels}))


def _labelme_mask(shape: dict[str, Any], size: tuple[int, int]) -> np.ndarray:
    kind, points = shape.get("shape_type") or "polygon", np.array(shape["points"], float).reshape(-1, 2)
    if kind == "mask":
        pixels = cv2.imdecode(np.frombuffer(base64.b64decode(shape["mask"]), np.uint8), cv2.IMREAD_GRAYSCALE)
        x, y = points.min(0).astype(int).tolist()
        return Region(x, y, np.asarray(pixels) > 0).within((0, 0, *size))
    if kind == "circle":
        centre, rim = points
        angles = np.radians(np.arange(0, 360, 2))
        points = centre + np.linalg.norm(rim - centre) * np.column_stack([np.cos(angles), np.sin(angles)])
    elif kind != "polygon":
        raise ValueError(f"{shape['label']!r} is drawn as a {kind}, which outlines no part; draw it as a polygon")
    try:
        return decode_mask([points], *size)
    except ValueError as error:
        raise ValueError(f"{shape['label']!r} {error}") from None


def _yolo_files(folder: Path) -> list[Path]:
    if not ((folder / "images").is_dir() and (folder / "labels").is_dir()):
        return []
    return [path for path in list_files(folder / "labels", frozenset({".txt"})) if path.name != "classes.txt"]


def _text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise FileError(path, "it is not UTF-8 text; save it as that") from None


def _yolo_names(folder: Path) -> dict[int, str]:
    for path in (folder / "classes.txt", folder / "labels/classes.txt"):
        if path.is_file():
            return dict(enumerate(line.strip() for line in _text(path).strip().splitlines()))
    for path in (folder / "data.yaml", folder / "dataset.yaml", folder.resolve().parent / "data.yaml"):
        if path.is_file():
            try:
                names = yaml.load(_text(path), yaml.BaseLoader)["names"]  # all text, so that "no" stays a name
                pairs = names.items() if isinstance(names, dict) else enumerate(names)
                return {int(number): str(name) for number, name in pairs}
            except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
                raise FileError(path, f"its class names cannot be read: {error}") from None
    return {}


def _from_yolo(folder: Path, files: list[Path]) -> dict[str, Any]:
    """An image without a label file has no objects. Without a list of names, classes are named by number."""
    names = _yolo_names(folder)
    unused = {path.relative_to(folder / "labels").with_suffix(""): path for path in files}
    images: list[dict[str, Any]] = []
    labels: list[dict[str, Any]] = []
    for number, image in enumerate(list_files(folder / "images")):
        images.append({"id": number, "file_name": str(image.absolute())})
        path = unused.pop(image.relative_to(folder / "images").with_suffix(""), None)
        for line_number, line in enumerate(_text(path).splitlines() if path else (), 1):
            try:
                if line.strip():
                    name, polygon = _yolo_line(line, names, image_size(image))
                    labels.append({"id": len(labels) + 1, "image_id": number, "name": name, "segmentation": [polygon]})
            except ValueError as error:
                raise FileError(str(path), f"line {line_number}: {error}") from None
    if unused:
        raise FileError(min(unused.values()), f"no image of this name is in {folder / 'images'}")
    used = sorted({label["name"] for label in labels}, key=lambda name: (len(name), name))
    return _coco(images, labels, list(names.values()) or used)


def _yolo_line(line: str, names: dict[int, str], size: tuple[int, int]) -> tuple[str, list[float]]:
    category, *numbers = map(float, line.split())
    if len(numbers) < 6:
        raise ValueError("it is a box; boxes alone are not enough, so export polygons")
    if len(numbers) % 2 or not all(-0.1 <= number <= 1.1 for number in numbers):
        raise ValueError("it must be a class and then x y pairs, as shares of the image's size")
    if not category.is_integer() or category < 0 or (names and category not in names):
        raise ValueError(f"{category:g} is not the number of a class")
    return names.get(int(category), str(int(category))), (np.reshape(numbers, (-1, 2)) * size).ravel().tolist()

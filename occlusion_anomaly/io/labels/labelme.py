"""LabelMe folders, put into COCO's form so that one reader checks all formats."""

import base64
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import cv2
import numpy as np

from ...errors import FileError
from ...structures.boxes import OrientedBox, box_corners
from ...structures.regions import Region, joined_masks
from ..files import read_json
from ..images import IMAGE_SUFFIXES, image_size
from ..rle import decode_region
from .coco import named_labels_to_coco
from .names import quality_of, says_defective

BOXES = ("rectangle", "oriented_rectangle", "rotation")


def is_labelme(data: bytes) -> bool:
    return b'"shapes"' in data


def labelme_to_coco(files: Sequence[Path]) -> dict[str, Any]:
    """Shapes of one label and group are one object. An image without a file is not labelled, and is not used."""
    images: list[dict[str, Any]] = []
    labels: list[dict[str, Any]] = []
    for number, path in enumerate(files):
        data = read_json(path)
        try:
            image, flags = _image_of(path, data["imagePath"]), data.get("flags") or {}
            about = {"width": data.get("imageWidth"), "height": data.get("imageHeight")}
            images.append({"id": number, "file_name": str(image.absolute()), **about})
            groups: dict[Any, list[dict[str, Any]]] = {}
            for index, shape in enumerate(data["shapes"]):
                group = shape.get("group_id")
                groups.setdefault(index if group is None else (shape["label"], group), []).append(shape)
            # A flag on the image is about all its parts, unless their own flags say which.
            all_defective = _flagged(flags) and not any(_flagged(shape.get("flags")) for shape in data["shapes"])
            if not groups and any(quality_of(name)[0] is not None for name in flags):
                images[-1]["unlabelled"] = {"defective": all_defective}
            for shapes in groups.values():
                defective = all_defective or any(_flagged(shape.get("flags")) for shape in shapes)
                own = {"name": str(shapes[0]["label"]), "defective": defective}
                labels.append({"image_id": number, **own, "segmentation": _segmentation(shapes, image_size(image))})
        except KeyError as error:
            raise FileError(path, f"an entry lacks the key {error}") from None
        except (ValueError, TypeError, AttributeError, OverflowError, OSError, cv2.error) as error:
            raise FileError(path, str(error)) from None
    return named_labels_to_coco(images, labels, sorted({label["name"] for label in labels}))


def _flagged(flags: dict[str, Any] | None) -> bool:
    return says_defective(name for name, value in (flags or {}).items() if value)


def _image_of(path: Path, stated: str) -> Path:
    """LabelMe itself pairs files by name, so a pair that was renamed keeps an old name inside."""
    beside = [
        each for each in path.parent.glob("*") if each.stem == path.stem and each.suffix.lower() in IMAGE_SUFFIXES
    ]
    name = PureWindowsPath(stated)
    if len(beside) == 1:
        return beside[0]
    if image := next(filter(Path.is_file, (path.parent / name.as_posix(), path.parent / name.name)), None):
        return image
    raise ValueError(f"its image {name.name} is not beside it")


def _segmentation(shapes: Sequence[dict[str, Any]], size: tuple[int, int]) -> Any:
    painted = [_painted(shape) for shape in shapes if shape.get("shape_type") == "mask"]
    polygons = [_polygon(shape) for shape in shapes if shape.get("shape_type") != "mask"]
    if any(shape.get("shape_type") in BOXES for shape in shapes) and len(shapes) > 1:
        points = np.concatenate([np.reshape(shape["points"], (-1, 2)) for shape in shapes] + polygons)
        return [OrientedBox.around(points).corners]
    if not painted:
        return polygons
    return joined_masks(painted + ([decode_region(polygons, *size)] if polygons else [])).rle(*size)


def _painted(shape: dict[str, Any]) -> Region:
    pixels = cv2.imdecode(np.frombuffer(base64.b64decode(shape["mask"]), np.uint8), cv2.IMREAD_GRAYSCALE)
    x, y = np.min(shape["points"], axis=0).astype(int).tolist()
    return Region(x, y, np.asarray(pixels) > 0)


def _polygon(shape: dict[str, Any]) -> np.ndarray:
    kind, points = shape.get("shape_type") or "polygon", np.array(shape["points"], float).reshape(-1, 2)
    if kind == "circle":
        centre, rim = points
        angles = np.radians(np.arange(0, 360, 2))
        return centre + np.linalg.norm(rim - centre) * np.column_stack([np.cos(angles), np.sin(angles)])
    if kind in BOXES and len(points) == 2:
        return box_corners(*points.min(0), *np.ptp(points, axis=0))
    if kind not in ("polygon", *BOXES):
        raise ValueError(f"{shape['label']!r} is drawn as a {kind}, which outlines no part; draw a polygon or a box")
    return points

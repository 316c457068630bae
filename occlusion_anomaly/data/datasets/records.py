"""Read the image and the masks of a record in Detectron2's dataset format."""

from typing import Any

import cv2
import numpy as np

from ...errors import FileError
from ...io.images import read_image
from ...io.rle import decode_region
from ...structures.regions import Region

Record = dict[str, Any]


def read_record_image(record: Record) -> np.ndarray:
    image = read_image(record["file_name"], record.get("white_level", 0))
    height, width = image.shape[:2]
    if (record.get("width", width), record.get("height", height)) != (width, height):
        sizes = f"it is {width}x{height}, but its labels say {record['width']}x{record['height']}"
        raise FileError(record["file_name"], f"{sizes}; was it resized, or turned by an EXIF tag?")
    return image


def annotation_region(record: Record, annotation: Record, key: str = "segmentation") -> Region:
    try:
        return decode_region(annotation.get(key), record["width"], record["height"])
    except ValueError as error:
        raise FileError(record["file_name"], f"one of its labels {error}") from None


def annotation_mask(record: Record, annotation: Record) -> np.ndarray:
    """(H, W) bool"""
    return annotation_region(record, annotation).within((0, 0, record["width"], record["height"]))


def coverage(mask: np.ndarray, size: tuple[int, int]) -> Region:
    """A bool mask at another image size (width, height), as 0 to 255 in its tight box."""
    shrinks = size[0] < mask.shape[1]
    soft = cv2.resize(mask * np.uint8(255), size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
    return Region(0, 0, soft).tight()


def objects(record: Record) -> list[Record]:
    """The annotations of single objects. As in Detectron2, crowds are not trained on."""
    return [annotation for annotation in record.get("annotations", []) if not annotation.get("iscrowd")]

"""Read the image and the masks of a record in Detectron2's dataset format."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import cv2
import numpy as np

from ...errors import FileError
from ...io.images import read_image
from ...io.rle import decode_region
from ...postprocessing.region_of_interest import blanked_outside
from ...structures import poses
from ...structures.regions import Region, union

Record = dict[str, Any]
Item = TypeVar("Item")


def read_record_image(record: Record) -> np.ndarray:
    image = read_image(record["file_name"], record.get("white_level", 0))
    height, width = image.shape[:2]
    if (record.get("width", width), record.get("height", height)) != (width, height):
        sizes = f"it is {width}x{height}, but its labels say {record['width']}x{record['height']}"
        raise FileError(record["file_name"], f"{sizes}; was it resized, or turned by an EXIF tag?")
    return blanked_outside(image, record["region"]) if "region" in record else image


def annotation_region(record: Record, annotation: Record, key: str = "segmentation") -> Region:
    try:
        return decode_region(annotation.get(key), record["width"], record["height"])
    except ValueError as error:
        raise FileError(record["file_name"], f"one of its labels {error}") from None


def coverage(mask: Region, record: Record, image: np.ndarray) -> Region:
    """A record's mask in its resized ``image``, as 0 to 255 in a tight box."""
    zoom = np.divide(image.shape[1::-1], (record["width"], record["height"]))
    pad = int(2 / zoom[0]) + 1
    soft = np.pad(mask.pixels, pad) * np.uint8(255)
    if zoom[0] < 0.7:
        soft = cv2.GaussianBlur(soft, (0, 0), 0.3 / zoom[0])
    return Region(mask.x - pad, mask.y - pad, soft).warped(poses.scaling(*zoom)).clipped(*image.shape[1::-1]).tight()


def objects(record: Record) -> list[Record]:
    """The annotations of single objects. As in Detectron2, crowds are not trained on."""
    return [annotation for annotation in record.get("annotations", []) if not annotation.get("iscrowd")]


def is_cut(mask: Region, record: Record) -> bool:
    """Whether it reaches the frame, or beyond the record's ``region`` of interest."""
    x, y, width, height = mask.box
    if min(x, y, record["width"] - x - width, record["height"] - y - height) < 1:
        return True
    return "region" in record and mask.shared_area(Region(0, 0, record["region"])) < mask.area


def whole_parts(record: Record) -> Iterator[tuple[Record, Region]]:
    """The parts that nothing covers. Where the labels do not say, those that touch neither another nor the frame."""
    masks = [(annotation, annotation_region(record, annotation)) for annotation in objects(record)]
    for annotation, mask in masks:
        if "visible_fraction" in annotation:
            whole = annotation["visible_fraction"] >= 0.98 and not ("region" in record and is_cut(mask, record))
        else:
            around = Region(mask.x - 1, mask.y - 1, cv2.dilate(np.pad(mask.pixels, 1).view(np.uint8), np.ones((3, 3))))
            whole = not is_cut(mask, record) and not any(around.shared_area(m) for _, m in masks if m is not mask)
        if whole and mask.area >= 16:
            yield annotation, mask


def labelled_area(record: Record) -> np.ndarray:
    """(H, W) bool: where any annotation lies, crowds too."""
    masks = (annotation_region(record, each) for each in record.get("annotations", []))
    return union(masks, (0, 0, record["width"], record["height"])) > 0


def evenly(items: Sequence[Item], most: int | None) -> list[Item]:
    """At most ``most`` of them, spread evenly."""
    count = len(items) if most is None else min(most, len(items))
    return [items[index * len(items) // count] for index in range(count)]

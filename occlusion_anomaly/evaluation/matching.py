"""Pair an image's labels with its predictions. Predictions are parts as results.json has them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pycocotools import mask as coco_mask

from ..io.rle import decode_region, to_rle
from ..structures.boxes import OrientedBox
from ..structures.matching import match
from ..structures.poses import pose_of_mask

MATCH_IOU = 0.5
MIN_SHOWN = 0.5  # a part counts when this much of it shows and, if it is defective, this much of its defect
Geometry = Literal["segmentation", "bbox"]


@dataclass(frozen=True)
class Outcome:
    """What became of one labelled part."""

    category_id: int
    defective: bool
    defect: str | None
    visible_fraction: float | None
    angle: float  #: of its long axis, 0 to 180
    best_box_iou: float  #: with any prediction, matched or not
    segmentation: Any  #: its RLE
    verdict: str | None = "missed"  #: None if it was found by a model that gives no verdicts
    anomaly_score: float | None = None
    confidence: float | None = None
    box_iou: float | None = None
    mask_iou: float | None = None
    part: int | None = None  #: index of the prediction
    found_as: str | None = None  #: the prediction's category

    @property
    def found(self) -> bool:
        return self.verdict != "missed"


@dataclass(frozen=True)
class ImageOutcome:
    labels: list[Outcome]
    spurious: list[str | None]  #: the verdicts of predictions that match no label
    uncounted: Sequence[Outcome] = ()  #: too little of these shows, or of their defect, to ask for the right verdict
    spurious_parts: Sequence[int] = ()  #: their indices


def overlaps(first: Sequence[Any], second: Sequence[Any], crowd: bool = False) -> np.ndarray:
    """IoU of RLEs or of XYWH boxes. With ``crowd``, the share of each ``first`` that lies inside each ``second``."""
    if not len(first) or not len(second):
        return np.zeros((len(first), len(second)))
    return coco_mask.iou(first, second, [crowd] * len(second))


def _oriented_overlaps(box: Sequence[float], parts: Sequence[dict[str, Any]], size: tuple[int, int]) -> np.ndarray:
    """Of a label's oriented box with the smallest box around each part's mask."""
    masks = (decode_region(part["segmentation"], *size) for part in parts)
    boxes = [
        OrientedBox(*box),
        *(OrientedBox.of_mask(mask) if mask.area else OrientedBox(0, 0, 0, 0, 0) for mask in masks),
    ]
    first, *others = (to_rle([each.corners], *size) for each in boxes)
    return overlaps([first], others)[0]


def _counts(label: dict[str, Any]) -> bool:
    shown = [label.get("visible_fraction"), label.get("defect_visible") if label.get("defective") else None]
    return all(share is None or share >= MIN_SHOWN for share in shown)


def compare(record: dict[str, Any], parts: Sequence[dict[str, Any]], on: Geometry = "segmentation") -> ImageOutcome:
    """Match without regard to class, since a defective part may be of none. A find inside a crowd is not spurious."""
    size = record["width"], record["height"]
    labels: list[dict[str, Any]] = []
    crowds: list[dict[str, Any]] = []
    for annotation in record.get("annotations", []):
        rle = to_rle(annotation.get("segmentation"), *size)
        entry = {**annotation, "segmentation": rle, "bbox": coco_mask.toBbox(rle).tolist()}
        (crowds if annotation.get("iscrowd") else labels).append(entry)
    keys = ["bbox", "segmentation"] if all("segmentation" in part for part in parts) else ["bbox"]
    iou = {key: overlaps([label[key] for label in labels], [part[key] for part in parts]) for key in keys}
    for row, label in enumerate(labels):
        if "box" in label and "segmentation" in iou:  # it has no outline
            upright = OrientedBox(*label["box"]).is_upright
            iou["segmentation"][row] = iou["bbox"][row] if upright else _oriented_overlaps(label["box"], parts, size)
    pairs = match(iou[on], MATCH_IOU)

    outcomes: list[Outcome] = []
    uncounted: list[Outcome] = []
    for row, label in enumerate(labels):
        own = outcomes if _counts(label) else uncounted
        whole = decode_region(label.get("amodal_segmentation") or label["segmentation"], *size).pixels
        about = (
            label.get("category_id", 0),
            bool(label.get("defective")),
            label.get("defect"),
            label.get("visible_fraction"),
        )
        angle = pose_of_mask(whole).angle % 180 if whole.any() else 0.0
        place = angle, float(iou["bbox"][row].max(initial=0)), label["segmentation"]
        if (column := pairs.get(row)) is None:
            own.append(Outcome(*about, *place))
            continue
        part, box_iou = parts[column], float(iou["bbox"][row, column])
        mask_iou = float(iou["segmentation"][row, column]) if "segmentation" in iou and "box" not in label else None
        scores = part.get("anomaly_score"), part["score"], box_iou, mask_iou
        own.append(Outcome(*about, *place, part.get("verdict"), *scores, column, part.get("category")))
    in_crowd = overlaps([part[on] for part in parts], [crowd[on] for crowd in crowds], crowd=True) >= MATCH_IOU
    extra = [column for column in range(len(parts)) if column not in pairs.values() and not in_crowd[column].any()]
    return ImageOutcome(outcomes, [parts[column].get("verdict") for column in extra], uncounted, extra)

"""The cut-outs and backgrounds of a dataset, at the scale that the networks work at."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from detectron2.config import CfgNode

from ..errors import InputError
from ..structures.poses import Pose, pose_of_mask
from ..structures.regions import Region, opaque
from ..structures.resizing import resize
from .datasets.records import Record, annotation_mask, coverage, objects, read_record_image
from .extraction.alignment import Shape, align
from .extraction.cutouts import Cutout, lift, upright
from .synthesis.backgrounds import empty_background
from .synthesis.sampling import pick
from .synthesis.variation import measure_variation, reshaped

MAX_BACKGROUNDS = 40
BACKGROUND_SIZE = 1024  # network pixels kept around a photo's part
CROP_MARGIN = 0.2  # of the part's length, left around it for bent pieces and pose errors


@dataclass(frozen=True)
class Specimen:
    """One photographed part, with its rim as photographed and with it trimmed: real piles show both."""

    file_name: str
    cutouts: tuple[Cutout, Cutout]

    @property
    def category_id(self) -> int:
        return self.cutouts[0].category_id

    @property
    def defective(self) -> bool:
        return self.cutouts[0].defective


@dataclass(frozen=True)
class PartLibrary:
    specimens: list[Specimen]
    backgrounds: list[np.ndarray]
    shapes: list[Shape]  #: per class
    scale: float  #: network pixels per photo pixel
    variations: list[float]  #: per class; see `measure_variation`

    @property
    def good_counts(self) -> list[int]:
        """Per class."""
        return [sum(s.category_id == k and not s.defective for s in self.specimens) for k in range(len(self.shapes))]

    def draw_cutout(self) -> Cutout:
        cutout = pick(pick(self.specimens).cutouts)
        return reshaped(cutout, self.variations[cutout.category_id])

    def split(self, share: float) -> tuple["PartLibrary", "PartLibrary"]:
        """Hold ``share`` of each class's good parts out, evenly through the photos, and at least one."""
        held: set[int] = set()
        for category_id in range(len(self.shapes)):
            good = [i for i, s in enumerate(self.specimens) if s.category_id == category_id and not s.defective]
            count = max(1, round(share * len(good)))
            held.update(good[int((i + 0.5) * len(good) / count)] for i in range(count))
        rest = [specimen for i, specimen in enumerate(self.specimens) if i not in held]
        return replace(self, specimens=rest), replace(self, specimens=[self.specimens[i] for i in sorted(held)])

    def write_measures(self, cfg: CfgNode) -> None:
        """Set the config keys that depend on the parts."""
        node = cfg.OCCLUSION_ANOMALY
        cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(self.shapes)
        node.PARTS.IMAGE_SCALE = self.scale
        node.PARTS.LENGTHS = [round(shape.length, 2) for shape in self.shapes]
        node.PARTS.WIDTHS = [round(shape.width, 2) for shape in self.shapes]
        good = [specimen.cutouts[0] for specimen in self.specimens if not specimen.defective]
        areas = [[opaque(c.region.pixels).sum() for c in good if c.category_id == k] for k in range(len(self.shapes))]
        node.PARTS.AREAS = [float(np.median(each)) for each in areas]
        node.PARTS.SYMMETRIES = [shape.symmetry for shape in self.shapes]
        length = node.HEAD.PART_LENGTH = max(node.PARTS.LENGTHS)
        sides = _crop_sides(max(shape.width / shape.length for shape in self.shapes)) * length
        node.HEAD.CROP_SIZE = tuple(max(32, 16 * int(side / 16 + 0.6)) for side in sides)


def _crop_sides(plumpness: float) -> np.ndarray:
    """(width, height) of the crop around a part that is 1 long and ``plumpness`` wide."""
    return np.array([1, max(plumpness, 0.13)]) + CROP_MARGIN


def _whole_parts(record: Record) -> Iterator[tuple[Record, np.ndarray]]:
    """The parts that nothing covers. Where the labels do not say, those that touch neither another nor the frame."""
    annotations = objects(record)
    masks = [annotation_mask(record, annotation) for annotation in annotations]
    taken = np.sum(masks, axis=0, dtype=np.uint8)
    for annotation, mask in zip(annotations, masks, strict=True):
        if "visible_fraction" in annotation:
            whole = annotation["visible_fraction"] >= 0.98
        else:
            around = cv2.dilate(mask.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
            whole = not (taken > mask)[around].any() and mask[1:-1, 1:-1].sum() == mask.sum()
        if whole and mask.sum() >= 16:
            yield annotation, mask


def _measure_scale(records: Sequence[Record], crop_pixels: int) -> float:
    """The scale at which the largest class's crop has ``crop_pixels``."""
    extents: dict[int, list[tuple[float, float]]] = {}
    for record in records:
        for annotation, mask in _whole_parts(record):
            if not annotation.get("defective"):
                tight = Region(0, 0, mask).tight().pixels
                length = pose_of_mask(tight).length
                width = pose_of_mask(tight, aspect=1000).length / 1000
                extents.setdefault(annotation["category_id"], []).append((length, width))
    if not extents:
        raise InputError("the training data has no good part in full view to cut out")
    lengths, widths = np.array([np.median(each, axis=0) for each in extents.values()]).T
    return round(float(np.sqrt(crop_pixels / _crop_sides(max(widths / lengths)).prod()) / lengths.max()), 4)


def build_library(records: Sequence[Record], categories: Sequence[str], cfg: CfgNode) -> PartLibrary:
    """Cut every uncovered part out of a dataset in Detectron2's format."""
    node = cfg.OCCLUSION_ANOMALY
    scale = node.PARTS.IMAGE_SCALE or _measure_scale(records, node.SCENES.CROP_PIXELS)
    found: list[tuple[str, Record, Region, Region]] = []
    backgrounds = []
    for index, record in enumerate(records):
        image = resize(read_record_image(record), scale)
        size = image.shape[1], image.shape[0]
        for annotation, mask in _whole_parts(record):
            alpha = coverage(mask, size)
            if (alpha.pixels > 127).any():
                found.append((record["file_name"], annotation, lift(image, alpha), lift(image, alpha, trim=True)))
        if index % -(-len(records) // MAX_BACKGROUNDS) == 0:
            backgrounds.append(_background(record, image))

    specimens: dict[int, Specimen] = {}
    shapes, variations = [], []
    for category_id, name in enumerate(categories):
        members = [i for i, each in enumerate(found) if each[1]["category_id"] == category_id]
        good = [i for i in members if not found[i][1].get("defective")]
        if not good:
            raise InputError(f"the training data has no good {name!r} in full view to cut out")
        aligned, shape = align([found[i][2] for i in good], [found[i][2] for i in members if i not in good])
        shapes.append(shape)
        pose_of: dict[int, Pose] = dict(zip(good + [i for i in members if i not in good], aligned, strict=True))
        for i, pose in pose_of.items():
            file_name, _, raw, trimmed = found[i]
            first, second = (upright(part, pose, category_id, i not in good) for part in (raw, trimmed))
            specimens[i] = Specimen(file_name, (first, second))
        variations.append(measure_variation([specimens[i].cutouts[0] for i in good]))
    return PartLibrary([specimens[i] for i in sorted(specimens)], backgrounds, shapes, scale, variations)


def _background(record: Record, image: np.ndarray) -> np.ndarray:
    height, width = image.shape[:2]
    taken = np.zeros((record["height"], record["width"]), bool)
    for annotation in record.get("annotations", []):
        taken |= annotation_mask(record, annotation)
    parts = coverage(taken, (width, height))
    x, y, box_width, box_height = parts.box
    left, top = max(0, x + (box_width - BACKGROUND_SIZE) // 2), max(0, y + (box_height - BACKGROUND_SIZE) // 2)
    near = np.s_[top : top + BACKGROUND_SIZE, left : left + BACKGROUND_SIZE]
    return empty_background(image[near], parts.within((0, 0, width, height))[near] > 0, margin=14).copy()

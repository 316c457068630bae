"""The cut-outs and backgrounds of a dataset, at the scale that the networks work at."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from detectron2.config import CfgNode

from ..errors import InputError
from ..structures.regions import Region, opaque
from ..structures.resizing import resize
from .datasets.records import (
    Record,
    coverage,
    evenly,
    labelled_area,
    read_record_image,
    whole_parts,
)
from .extraction.alignment import LARGE, Shape, align
from .extraction.cutouts import Cutout, lift, upright
from .synthesis.backgrounds import empty_backgrounds
from .synthesis.sampling import pick
from .synthesis.variation import Variation, measure_variation, reshaped

MAX_BACKGROUNDS = 40
BACKGROUND_PIXELS = 20_000_000  # of all together
ENOUGH = (88, 28)  # network pixels along and across a part; a smaller one is enlarged to these, and no further
HELD_OUT = 0.2  # share of the good parts kept from training, for the threshold
CROP_MARGIN = 0.2  # of the part's length, left around it for bent pieces and pose errors


@dataclass(frozen=True)
class Specimen:
    """One photographed part."""

    file_name: str
    cutout: Cutout

    @property
    def category_id(self) -> int:
        return self.cutout.category_id

    @property
    def defective(self) -> bool:
        return self.cutout.defective


@dataclass(frozen=True)
class PartLibrary:
    specimens: list[Specimen]
    backgrounds: list[np.ndarray]
    shapes: list[Shape]  #: per class
    scale: float  #: network pixels per photo pixel
    variations: list[Variation]  #: per class

    @property
    def good_counts(self) -> list[int]:
        """Per class."""
        return [sum(s.category_id == k and not s.defective for s in self.specimens) for k in range(len(self.shapes))]

    def draw_cutout(self) -> Cutout:
        cutout = pick(self.specimens).cutout
        return reshaped(cutout, self.variations[cutout.category_id])

    def split(self, share: float = HELD_OUT) -> tuple["PartLibrary", "PartLibrary"]:
        """Hold ``share`` of each class's good parts out, evenly through the photos, and one unless it is alone."""
        held: set[int] = set()
        for category_id in range(len(self.shapes)):
            good = [i for i, s in enumerate(self.specimens) if s.category_id == category_id and not s.defective]
            count = max(len(good) > 1, round(share * len(good)))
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
        good = [specimen.cutout for specimen in self.specimens if not specimen.defective]
        areas = [[opaque(c.region.pixels).sum() for c in good if c.category_id == k] for k in range(len(self.shapes))]
        node.PARTS.AREAS = [float(np.median(each)) for each in areas]
        node.PARTS.SYMMETRIES = [shape.symmetry for shape in self.shapes]
        length = node.HEAD.PART_LENGTH = max(node.PARTS.LENGTHS)
        sides = _crop_sides(max(shape.width / shape.length for shape in self.shapes)) * length
        node.HEAD.CROP_SIZE = tuple(max(32, 16 * int(side / 16 + 0.6)) for side in sides)
        if node.SMALL_PART_WIDTH and math.prod(node.HEAD.CROP_SIZE) < node.SCENES.CROP_PIXELS / 2:
            node.WIDTH = node.SMALL_PART_WIDTH


def _crop_sides(plumpness: float) -> np.ndarray:
    """(width, height) of the crop around a part that is 1 long and ``plumpness`` wide."""
    return np.array([1, max(plumpness, 0.13)]) + CROP_MARGIN


def _measure_scale(parts: Sequence[tuple[Record, Region]], crop_pixels: int) -> float:
    """The scale at which the largest class's crop has ``crop_pixels``, short of enlarging parts to no purpose."""
    extents: dict[int, list[tuple[float, float]]] = {}
    for annotation, mask in parts:
        if not annotation.get("defective"):
            extent = mask.pose().length, mask.pose(aspect=1000).length / 1000
            extents.setdefault(annotation["category_id"], []).append(extent)
    if not extents:
        raise InputError("the training data has no good part in full view to cut out")
    lengths, widths = np.array([np.quantile(each, LARGE, axis=0) for each in extents.values()]).T
    affordable = np.sqrt(crop_pixels / _crop_sides(max(widths / lengths)).prod()) / lengths.max()
    return round(float(min(affordable, max(1, ENOUGH[0] / lengths.min(), ENOUGH[1] / widths.min()))), 4)


def build_library(records: Sequence[Record], categories: Sequence[str], cfg: CfgNode) -> PartLibrary:
    """Cut every uncovered part out of a dataset in Detectron2's format."""
    node, whole = cfg.OCCLUSION_ANOMALY, [list(whole_parts(record)) for record in records]
    scale = node.PARTS.IMAGE_SCALE or _measure_scale(list(chain(*whole)), node.SCENES.CROP_PIXELS)
    found: list[tuple[str, Record, Region]] = []
    for record, parts in zip(records, whole, strict=True):
        image = resize(read_record_image(record), scale) if parts else np.zeros(0)
        for annotation, mask in parts:
            alpha = coverage(mask, record, image)
            if (alpha.pixels > 127).any():
                found.append((record["file_name"], annotation, lift(image, alpha)))

    specimens: dict[int, Specimen] = {}
    shapes, variations = [], []
    for category_id, name in enumerate(categories):
        members = [i for i, each in enumerate(found) if each[1]["category_id"] == category_id]
        good, defective = ([i for i in members if bool(found[i][1].get("defective")) == kind] for kind in (False, True))
        if not good:
            raise InputError(f"the training data has no good {name!r} in full view to cut out")
        aligned, shape = align([found[i][2] for i in good], [found[i][2] for i in defective])
        shapes.append(shape)
        for i, pose in zip(good + defective, aligned, strict=True):
            specimens[i] = Specimen(found[i][0], upright(found[i][2], pose, category_id, i in defective))
        variations.append(measure_variation([specimens[i].cutout for i in good]))
    return PartLibrary(
        [specimens[i] for i in sorted(specimens)], _backgrounds(records, scale), shapes, scale, variations
    )


def _backgrounds(records: Sequence[Record], scale: float) -> list[np.ndarray]:
    """Whole photos, so that the model learns the machine too."""
    pixels = np.median([record["width"] * record["height"] for record in records]) * scale**2
    images, holes = [], []
    for record in evenly(records, int(np.clip(BACKGROUND_PIXELS / pixels, 1, MAX_BACKGROUNDS))):
        own = min(scale, math.sqrt(BACKGROUND_PIXELS / (record["width"] * record["height"])))
        images.append(resize(read_record_image(record), own))
        holes.append(resize(labelled_area(record) * np.uint8(255), own) > 0)
    return empty_backgrounds(images, holes, margin=14)

"""Rotation and paste for the images of any registered dataset."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from detectron2.config import CfgNode, configurable
from detectron2.data import detection_utils
from detectron2.data import transforms as T

from ..errors import InputError
from ..structures.regions import Region
from ..structures.resizing import resize
from .datasets.catalog import dataset_records
from .datasets.records import Record, annotation_region, coverage, objects, read_record_image
from .extraction.cutouts import Cutout, lift, upright
from .scene_mapper import to_tensor
from .synthesis.paste import RandomPaste
from .synthesis.rotation import build_rotation
from .synthesis.sampling import pick
from .targets import Layer, build_targets


class DonorPool:
    """Cuts objects out of a dataset's images as they are needed. Crowds and covered objects are never used."""

    CACHE_SIZE = 256
    MAX_SHARE = 0.4  # of its image: a larger object, such as a table, would cover all else

    def __init__(self, records: Sequence[Record], short_side: int = 0, max_side: int = 1333) -> None:
        """Objects are scaled as resizing their image to ``short_side``, within ``max_side``, would scale them."""
        self.short_side, self.max_side = short_side, max_side
        self.donors = [
            (record, annotation)
            for record in records
            for annotation in objects(record)
            if annotation.get("visible_fraction", 1) >= 0.98
        ]
        self._cache: dict[int, Cutout | None] = {}

    def __call__(self) -> Cutout:
        for _ in range(100 * bool(self.donors)):
            index = pick(range(len(self.donors)))
            if index not in self._cache:
                if len(self._cache) >= self.CACHE_SIZE:
                    del self._cache[next(iter(self._cache))]
                self._cache[index] = self._cut(*self.donors[index])
            if cutout := self._cache[index]:
                return cutout
        raise InputError("the training data has no uncovered object of a size that can be pasted; turn PASTE off")

    def _cut(self, record: Record, annotation: Record) -> Cutout | None:
        image = read_record_image(record)
        mask, sides = annotation_region(record, annotation), image.shape[:2]
        if self.short_side:
            image = resize(image, min(self.short_side / min(sides), self.max_side / max(sides)))
        alpha = coverage(mask, record, image)
        if np.count_nonzero(alpha.pixels > 127) < 32 or mask.area > self.MAX_SHARE * math.prod(sides):
            return None
        part = lift(image, alpha)
        return upright(part, part.opaque().pose(), annotation["category_id"], bool(annotation.get("defective")))


class RotatePasteMapper:
    """A training mapper, in place of Detectron2's DatasetMapper: resize and flip, then rotate, then paste.

    Masks may be polygons or RLE. Boxes are taken from the masks, so they stay tight.
    """

    @configurable
    def __init__(
        self,
        *,
        augmentations: Sequence[T.Augmentation],
        paste: RandomPaste | None = None,
        image_format: str = "BGR",
        defective_records: Sequence[Record] = (),
    ) -> None:
        """``augmentations`` must be affine. ``defective_records`` replace the given records of the same file."""
        self.augmentations, self.paste, self.image_format = T.AugmentationList(augmentations), paste, image_format
        self.defective_records = {record["file_name"]: record for record in defective_records}

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        augmentations = detection_utils.build_augmentation(cfg, is_train=True)
        if cfg.INPUT.CROP.ENABLED:
            augmentations.insert(0, T.RandomCrop(cfg.INPUT.CROP.TYPE, cfg.INPUT.CROP.SIZE))
        if rotation := build_rotation(cfg):
            augmentations.append(rotation)
        records, paste = dataset_records(cfg.DATASETS.TRAIN), None
        if cfg.OCCLUSION_ANOMALY.PASTE.ENABLED:
            pool = DonorPool(records, int(np.mean(cfg.INPUT.MIN_SIZE_TRAIN)), cfg.INPUT.MAX_SIZE_TRAIN)
            paste = RandomPaste(cfg, draw_cutout=pool)
        return {
            "augmentations": augmentations,
            "paste": paste,
            "image_format": cfg.INPUT.FORMAT,
            "defective_records": [r for r in records if any(each.get("defective") for each in objects(r))],
        }

    def __call__(self, record: Record) -> Record:
        record = self.defective_records.get(record["file_name"], record)
        inputs = T.AugInput(read_record_image(record))
        record = {**record, "height": inputs.image.shape[0], "width": inputs.image.shape[1]}
        origin, right, down = self.augmentations(inputs).apply_coords(np.array([[0.0, 0], [1, 0], [0, 1]]))
        matrix = np.vstack([np.column_stack([right - origin, down - origin, origin]), [0, 0, 1]])
        image = np.ascontiguousarray(inputs.image)
        photographed = list(filter(None, map(partial(_layer, record, matrix), objects(record))))
        pasted: Sequence[Layer] = []
        if self.paste:
            boxes = np.array([(x, y, x + w, y + h) for x, y, w, h in (layer.whole.box for layer in photographed)])
            paste = self.paste.get_transform(image, boxes)
            image, pasted = paste.apply_image(image), paste.layers
        record.pop("annotations", None)
        instances = build_targets((image.shape[1], image.shape[0]), pasted, photographed)
        return {**record, "image": to_tensor(image, self.image_format), "instances": instances}


class InferenceMapper:
    """Resizes as DatasetMapper does at test time, but reads images as training does, 16-bit ones too."""

    @configurable
    def __init__(self, *, augmentations: Sequence[T.Augmentation] = (), image_format: str = "BGR") -> None:
        self.augmentations, self.image_format = T.AugmentationList(augmentations), image_format

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        augmentations = detection_utils.build_augmentation(cfg, is_train=False)
        return {"augmentations": augmentations, "image_format": cfg.INPUT.FORMAT}

    def __call__(self, record: Record) -> Record:
        inputs = T.AugInput(read_record_image(record))
        about = {key: value for key, value in record.items() if key != "annotations"}
        about["height"], about["width"] = inputs.image.shape[:2]
        self.augmentations(inputs)
        return {**about, "image": to_tensor(inputs.image, self.image_format)}


def _layer(record: Record, matrix: np.ndarray, annotation: Record) -> Layer | None:
    def moved(key: str) -> Region:
        mask = annotation_region(record, annotation, key)
        x, y, width, height = mask.box
        soft = Region(x - 1, y - 1, mask.within((x - 1, y - 1, width + 2, height + 2)) * np.uint8(255)).warped(matrix)
        return Region(soft.x, soft.y, soft.pixels > 127).tight()

    visible = moved("segmentation")
    covered = annotation.get("amodal_segmentation") not in (None, [], annotation["segmentation"])
    whole = moved("amodal_segmentation") if covered else visible
    if not (visible.area and whole.area):
        return None
    defective = bool(annotation.get("defective"))
    return Layer(whole, whole.pose(), annotation["category_id"], defective, visible=visible)

"""Give a model further part types, and keep what it knows of the others."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from detectron2.config import CfgNode
from msgspec import structs
from torch import Tensor
from torch.nn import functional as F

from ...data.datasets.catalog import build_segmenter
from ...data.datasets.load import load_dataset
from ...data.datasets.records import Record, read_record_image
from ...data.extraction.harvest import MAX_CUTOUTS, SUPPLY, Harvester
from ...data.library import PartLibrary, build_library
from ...errors import FileError, naming
from ...inference.inspector import Inspector
from ...inference.quality.conditions import with_further_classes
from ...io.labels.dataset import Dataset, singular
from ...io.manifest import Manifest
from ...postprocessing.config import HEAD_SCORE, MeanOutline
from ..fit.limits import good_records, with_outlines_and_surfaces
from ..fit.preparation import MIN_PARTS
from .corrections import CorrectedPhoto


def new_type_names(dataset: Dataset, photos: Sequence[CorrectedPhoto], known: Sequence[str]) -> list[str]:
    """Labels may have another name for a known type, so one is new only if most of its good parts are rejected."""
    judged, names = {photo.record["file_name"] for photo in photos}, []
    refused = [
        each for record in dataset.records if record["file_name"] not in judged for each in record["annotations"]
    ]
    for index, name in enumerate(dataset.categories):
        labels = [each for photo in photos for each in photo.outcome.labels if each.category_id == index]
        accepted = [each.verdict not in ("defective", "missed") for each in labels if not each.defective]
        accepted += [False for each in refused if each["category_id"] == index and not each.get("defective")]
        if 2 * sum(accepted) < len(accepted) and singular(name) not in map(singular, known):
            names.append(name)
    return names


def load_new_types(path: Path, names: Sequence[str], cfg: CfgNode, progress: bool) -> Dataset:
    """The photos that show them. Other parts become crowds, so that they are neither cut out nor taken for belt."""
    dataset = load_dataset(path, Harvester(build_segmenter(cfg), max_cutouts=MAX_CUTOUTS, progress=progress))

    def renumbered(label: Record) -> Record:
        name = dataset.categories[label["category_id"]]
        return label | ({"category_id": names.index(name)} if name in names else {"category_id": 0, "iscrowd": 1})

    records = [record | {"annotations": list(map(renumbered, record["annotations"]))} for record in dataset.records]
    return Dataset([each for each in records if not all(a["iscrowd"] for a in each["annotations"])], list(names))


def with_new_types(library: PartLibrary, new: Dataset, path: Path, cfg: CfgNode, zoom: float) -> PartLibrary:
    """Also adds their measures to ``cfg``. Their photos have ``zoom`` times the pixels of the library's."""
    own = cfg.clone()
    own.OCCLUSION_ANOMALY.PARTS.IMAGE_SCALE /= zoom
    with naming(path):
        added = build_library(new.records, new.categories, own)
    for name, count in zip(new.categories, added.good_counts, strict=True):
        if count < MIN_PARTS:
            raise FileError(path, f"{name!r} is a new type, but has only {count} good parts in full view; {SUPPLY}")
    added.write_measures(own)
    node, measured = cfg.OCCLUSION_ANOMALY, own.OCCLUSION_ANOMALY
    for key in ("LENGTHS", "WIDTHS", "AREAS", "SYMMETRIES"):
        node.PARTS[key] = [*node.PARTS[key], *measured.PARTS[key]]
    node.CLASS_NAMES = [*node.CLASS_NAMES, *new.categories]
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(node.CLASS_NAMES)
    # The crop grows by whole cells on both sides, so that the learned position codes stay where they are.
    width, height = node.HEAD.CROP_SIZE
    needed = measured.HEAD.CROP_SIZE[1] * node.HEAD.PART_LENGTH / measured.HEAD.PART_LENGTH
    node.HEAD.CROP_SIZE = width, height + 32 * max(0, math.ceil((needed - height - 8) / 32))
    first = len(library.shapes)
    specimens = [replace(s, cutout=replace(s.cutout, category_id=first + s.category_id)) for s in added.specimens]
    return PartLibrary(
        library.specimens + specimens,
        library.backgrounds,
        library.shapes + added.shapes,
        library.scale,
        library.variations + added.variations,
    )


def grown(old: dict[str, Tensor], fresh: dict[str, Tensor]) -> dict[str, Tensor]:
    """The ``old`` weights in the shapes of a ``fresh`` model's, which has further classes and maybe a higher crop."""
    weights = dict(fresh)
    for key, value in old.items():
        if key not in fresh or value.shape == fresh[key].shape:
            weights.update({key: value} if key in fresh else {})
        elif key.endswith("_position"):
            weights[key] = F.pad(value, (0, 0, *[(fresh[key].shape[2] - value.shape[2]) // 2] * 2))
        elif ".classifier." in key:  # its last row stands for no part
            weights[key] = torch.cat([value[:-1], fresh[key][len(value) - 1 : -1], value[-1:]])
        else:
            weights[key] = torch.cat([value, fresh[key][len(value) :]])
    return weights


def without_class_lists(manifest: Manifest, categories: Sequence[str]) -> Manifest:
    """Until the new types have been measured, the model has neither mean outlines nor the line's conditions."""
    config = structs.replace(manifest.postprocessing, outlines=(), surfaces=())
    config = config.with_rule(weights={HEAD_SCORE: 1.0}, offsets={})
    quality = structs.replace(manifest.image_quality, conditions=None)
    return structs.replace(manifest, categories=list(categories), postprocessing=config, image_quality=quality)


def _lowered(outline: MeanOutline, pixels: int) -> MeanOutline:
    polygons = (tuple(value + pixels * (i % 2) for i, value in enumerate(each)) for each in outline.polygons)
    return MeanOutline(outline.length, tuple(polygons))


def with_class_lists(inspector: Inspector, old: Manifest, new: Dataset, cfg: CfgNode, growth: int) -> Manifest:
    """The ``old`` manifest's, and the new types'. The crop has become ``growth`` pixels higher."""
    first, conditions = len(old.categories), old.image_quality.conditions
    records = [
        record
        | {"annotations": [each | {"category_id": first + each["category_id"]} for each in record["annotations"]]}
        for record in good_records(new)
    ]
    photos = [read_record_image(record) for record in records]
    outlines = tuple(_lowered(each, growth // 2) for each in old.postprocessing.outlines)
    config = structs.replace(inspector.manifest.postprocessing, outlines=outlines, surfaces=old.postprocessing.surfaces)
    manifest = with_outlines_and_surfaces(inspector, records, photos, cfg, config)
    return manifest.with_quality(
        conditions=conditions and with_further_classes(conditions, photos, inspector.predictor)
    )

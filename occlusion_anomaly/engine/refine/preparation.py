"""The first stage of `refine`: the model's good parts, the corrected photos, and any new part types."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from detectron2.config import CfgNode

from ...data.datasets.catalog import build_segmenter
from ...data.datasets.load import load_dataset
from ...data.datasets.records import Record
from ...data.extraction.harvest import MAX_CUTOUTS, Harvester
from ...data.library import PartLibrary
from ...data.saved_library import read_library
from ...errors import FileError
from ...inference.inspector import Inspector
from ...io import model_folder as layout
from ...io.labels.dataset import Dataset
from ...io.labels.load import load_labels
from ..fit.finishing import good_photos
from ..fit.preparation import prepare
from .corrections import CorrectedPhoto, hold_out, judge_all, without_overruled
from .new_types import load_new_types, new_type_names, with_new_types

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RefinementData:
    dataset: Dataset  #: of the corrections
    library: PartLibrary
    photos: list[CorrectedPhoto]
    trained: list[CorrectedPhoto]  #: those of ``photos`` that are not ``held``
    held: list[CorrectedPhoto]
    earlier: list[CorrectedPhoto]  #: that the old model has kept
    fitted_on: Dataset | None  #: only for a model that has kept no library
    new_types: Dataset | None
    crop_growth: int  #: the pixels by which those make the crop higher


def load_refinement_data(
    old: Inspector, path: Path, good: str | PathLike[str] | None, cfg: CfgNode, progress: bool
) -> RefinementData:
    """New types are added to ``cfg``."""
    library, fitted_on = _library(old, good, cfg, progress)
    dataset = load_dataset(path, Harvester(None, progress=progress), "test")
    photos, added, height = judge_all(old, dataset.records), None, cfg.OCCLUSION_ANOMALY.HEAD.CROP_SIZE[1]
    if new := new_type_names(dataset, photos, old.manifest.categories):
        logger.info("New part types: %s.", ", ".join(new))
        photos = [photo.without([dataset.categories.index(name) for name in new]) for photo in photos]
        added, conditions = load_new_types(path, new, cfg, progress), old.manifest.image_quality.conditions
        library = with_new_types(library, added, path, cfg, conditions.zoom if conditions else 1)
    photos = _usable(photos, path, bool(new))
    earlier = _earlier(old, good_photos(fitted_on, library.split()[1]) if fitted_on else [], photos)
    growth = cfg.OCCLUSION_ANOMALY.HEAD.CROP_SIZE[1] - height
    return RefinementData(dataset, library, photos, *hold_out(photos), earlier, fitted_on, added, growth)


def _library(
    old: Inspector, good: str | PathLike[str] | None, cfg: CfgNode, progress: bool
) -> tuple[PartLibrary, Dataset | None]:
    """With the photos that it was made from, if the model has not kept one."""
    if (old.folder / layout.LIBRARY).is_file():
        return read_library(old.folder / layout.LIBRARY), None
    if good is None:
        cause = "a model of format 1 or 2 has not kept its good parts"
        raise FileError(old.folder, f"{cause}; pass the photos or labels that it was fitted on as --good")
    harvester = Harvester(build_segmenter(cfg), region=old.region, max_cutouts=MAX_CUTOUTS, progress=progress)
    dataset, library = prepare(Path(good), cfg.clone(), harvester)
    names = old.manifest.categories
    if dataset.categories != names and len(dataset.categories) + len(names) > 2:
        raise FileError(Path(good), f"it has the types {dataset.categories}, but the model has {names}")
    return library, dataset


def _usable(photos: Sequence[CorrectedPhoto], path: Path, has_new_types: bool) -> list[CorrectedPhoto]:
    if lost := sum(len(photo.outcome.labels) - len(photo.pairs) for photo in photos):
        logger.warning("The model finds no part at %d of the labels, so it cannot learn from those.", lost)
    usable = [photo for photo in photos if photo.pairs]
    if not (usable or has_new_types):
        raise FileError(path, "none of its labels lies on a part that the model finds, and of which half shows")
    return usable


def _earlier(old: Inspector, good: Sequence[Record], photos: Sequence[CorrectedPhoto]) -> list[CorrectedPhoto]:
    """The labelled photos that the model has kept, without what the new ``photos`` overrule."""
    labels = old.folder / layout.LABELLED / "labels.json"
    later = {layout.file_digest(Path(photo.record["file_name"])): photo for photo in photos}
    earlier = []
    for photo in judge_all(old, load_labels(labels).records if labels.is_file() else good):
        same = later.get(layout.file_digest(Path(photo.record["file_name"])))
        earlier.append(without_overruled(photo, same) if same else photo)
    return [photo for photo in earlier if photo.pairs]

"""`refine`: from a model and corrections to a new model folder."""

import logging
import math
import time
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from detectron2.config import CfgNode
from msgspec import structs

from ...config import load_config
from ...data.datasets.catalog import build_segmenter
from ...data.datasets.load import load_dataset
from ...data.datasets.records import Record, read_record_image
from ...data.extraction.harvest import MAX_CUTOUTS, Harvester
from ...data.library import PartLibrary
from ...data.saved_library import read_library, save_library
from ...deploy.export import check_precision
from ...deploy.requirements import check_packages
from ...errors import FileError
from ...inference.calibration import Table, good_parts_in, keep_piles, list_piles, with_all_scores, with_present_rule
from ...inference.inspector import Inspector
from ...inference.torch_backend import read_weights, save_network
from ...io import model_folder as layout
from ...io.labels.coco_export import keep_labelled
from ...io.labels.dataset import Dataset
from ...io.labels.load import load_labels
from ...io.manifest import WEIGHTS, Manifest
from ...modeling.devices import on_available_device
from ...visualization.fit_page import describe_threshold
from ..fit.finishing import export_graphs, good_photos, write_pictures, write_record
from ..fit.limits import finest_held_out, from_pasted_scenes, good_records, open_inspector, with_outlines_and_surfaces
from ..fit.preparation import prepare
from ..fit.run import check_schedule, seeded, use_segmenter
from ..timed_trainer import Budget
from .corrections import CorrectedPhoto, Tally, as_kept, hold_out, judge_all, without_overruled
from .limits import with_real_parts
from .new_types import load_new_types, new_type_names, with_class_lists, with_new_types, without_class_lists
from .training import train_on

logger = logging.getLogger(__name__)
DEFAULT_MINUTES = 3.0
MAX_KEPT_PHOTOS = 100
TRAINING_SHARE = 0.6  # of the time, with what comes before it


def refine(
    model: str | PathLike[str],
    corrections: str | PathLike[str],
    out: str | PathLike[str],
    *,
    good: str | PathLike[str] | None = None,
    minutes: float = DEFAULT_MINUTES,
    steps: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    segmenter: str | PathLike[str] | None = None,
    precision: str = "auto",
    device: str | None = None,
    progress: bool = True,
) -> Path:
    """Train on from ``model`` and save the result in the folder ``out``, which is returned.

    Args:
        corrections: labels with the flag ``defective``, the file that a report saves, or sorted photos.
        good: what the model was fitted on. Only one of format 1 or 2 needs it.

    The other arguments are those of `fit`.
    """
    start, target, path = time.monotonic(), Path(out), Path(corrections)
    check_schedule(minutes, steps, seed)
    old = Inspector(model, device)
    cfg = _config(old, target, seed, segmenter, device)
    layout.check_target(target, overwrite)
    check_precision(precision)
    check_packages(precision)
    with seeded(seed):
        library, fitted_on = _library(old, good, cfg, progress)
        dataset = load_dataset(path, Harvester(None, progress=progress), "test")
        photos = judge_all(old, dataset.records)
        if new := new_type_names(dataset, photos, old.manifest.categories):
            logger.info("New part types: %s.", ", ".join(new))
            photos = [photo.without([dataset.categories.index(name) for name in new]) for photo in photos]
            added, conditions = load_new_types(path, new, cfg, progress), old.manifest.image_quality.conditions
            height = cfg.OCCLUSION_ANOMALY.HEAD.CROP_SIZE[1]
            library = with_new_types(library, added, path, cfg, conditions.zoom if conditions else 1)
        photos = _usable(photos, path, bool(new))
        trained, held = hold_out(photos)
        training, held_out = library.split()
        earlier = _earlier(old, good_photos(fitted_on, held_out) if fitted_on else [], photos)
        seconds = max(TRAINING_SHARE * minutes * 60 - (time.monotonic() - start), minutes * 15)
        budget, weights = Budget(math.inf if steps else seconds, steps), read_weights(old.folder, old.manifest)
        trainer = train_on(old, weights, cfg, training, trained, earlier, budget, progress)
        with layout.new_model_folder(target, overwrite) as folder:
            save_network(folder, cfg, trainer.model)
            save_library(folder / layout.LIBRARY, library)
            write_pictures(folder, library, cfg.OCCLUSION_ANOMALY.HEAD.CROP_SIZE)
            manifest = with_present_rule(old.manifest)
            manifest = structs.replace(manifest, weights=WEIGHTS, graphs=None, sha256=layout.checksums(folder))
            if new:
                manifest = without_class_lists(manifest, cfg.OCCLUSION_ANOMALY.CLASS_NAMES)
            inspector = open_inspector(folder, export_graphs(folder, manifest, cfg, held_out, precision), cfg)
            if new:
                growth = cfg.OCCLUSION_ANOMALY.HEAD.CROP_SIZE[1] - height
                inspector.use(with_class_lists(inspector, old.manifest, added, cfg, growth))
            elif fitted_on:
                records = good_records(fitted_on)
                inspector.use(
                    with_outlines_and_surfaces(inspector, records, list(map(read_record_image, records)), cfg)
                )
            inspector.use(inspector.manifest.with_calibration(source="pasted scenes", parts=len(held_out.specimens)))
            finest = _finest(old.folder, cfg, library, fitted_on, bool(new))
            save_library(folder / layout.HELD_OUT_LIBRARY, finest)
            manifest, pasted = from_pasted_scenes(inspector, finest, trainer, progress)
            # So few scenes would measure the occlusion correction worse than `fit` has.
            inspector.use(
                manifest.with_rule(occlusion_correction=old.manifest.postprocessing.rule.occlusion_correction)
            )
            manifest = _with_real_limits(inspector, pasted, old.folder, trained + earlier, held, progress)
            inspector.use(manifest)
            _compare(inspector, trained, held)
            if kept := [as_kept(photo) for photo in (photos + earlier)[:MAX_KEPT_PHOTOS]]:
                keep_labelled(folder / layout.LABELLED, kept, manifest.categories)
            write_record(folder, manifest, trainer, library, dataset, (time.monotonic() - start) / 60)
    logger.info(describe_threshold(manifest))
    logger.info("Saved the model in %s after %d steps.", out, trainer.iter)
    return target


def _config(
    old: Inspector, target: Path, seed: int, segmenter: str | PathLike[str] | None, device: str | None
) -> CfgNode:
    if old.manifest.weights not in old.manifest.sha256:
        raise FileError(old.folder, "an exported model has no weights to train; give the folder that `fit` wrote")
    if target.resolve().is_relative_to(old.folder.resolve()):
        raise FileError(target, "it is the model itself, which stays as it is; choose another folder")
    cfg = on_available_device(load_config(old.folder / layout.CONFIG, with_bases=False), device)
    if cfg.MODEL.ROI_HEADS.NAME:
        raise FileError(old.folder, "only a model with oriented proposals can be refined; train an R-CNN with --resume")
    cfg.SEED, cfg.MODEL.WEIGHTS, cfg.OCCLUSION_ANOMALY.HEAD.WEIGHTS = seed, "", ""
    cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = old.manifest.postprocessing.score_thresh
    cfg.OCCLUSION_ANOMALY.CLASS_NAMES = list(old.manifest.categories)
    use_segmenter(cfg, segmenter)
    return cfg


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


def _finest(
    old: Path, cfg: CfgNode, library: PartLibrary, fitted_on: Dataset | None, has_new_types: bool
) -> PartLibrary:
    """The held-out parts to paste. A new type is only known at the network's resolution."""
    if has_new_types:
        return library.split()[1]
    return finest_held_out(cfg, fitted_on, library) if fitted_on else read_library(old / layout.HELD_OUT_LIBRARY)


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


def _with_real_limits(
    inspector: Inspector,
    pasted: Table,
    old: Path,
    trained: Sequence[CorrectedPhoto],
    held: Sequence[CorrectedPhoto],
    progress: bool,
) -> Manifest:
    """From the piles that the old model was calibrated on, the held-out corrections, and all real defects."""
    manifest, piles = inspector.manifest, old / layout.PILES
    good = good_parts_in(inspector, list_piles(piles), progress) if piles.is_dir() else []
    if good:
        keep_piles(inspector.folder, good, manifest.categories)
    inspector.use(with_all_scores(manifest))
    seen, unseen = (
        [pair for photo in judge_all(inspector, [each.record for each in photos]) for pair in photo.pairs]
        for photos in (trained, held)
    )
    parts = [part for _, part in good] + [part for label, part in unseen if not label.defective]
    defective = [part for label, part in seen + unseen if label.defective]
    return with_real_parts(manifest, pasted, parts, [part for label, part in seen if not label.defective], defective)


def _compare(inspector: Inspector, trained: Sequence[CorrectedPhoto], held: Sequence[CorrectedPhoto]) -> None:
    tallies = []
    for photos, title in ((trained, "corrections that it was trained on"), (held, "held-out corrections")):
        if photos:
            tallies = [Tally.of(photos), Tally.of(judge_all(inspector, [photo.record for photo in photos]))]
            logger.info("On the %s:\n  before: %s\n  after:  %s", title, *tallies)
    if tallies and not held:
        logger.info("With fewer than four photos none is held out, so this says nothing of other parts.")
    if tallies and not tallies[1].is_better_than(tallies[0]):
        logger.warning("The new model is no better on these. Keep the old one, or correct more parts.")

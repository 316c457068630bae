"""The last stages of `refine`: save and export the network, set its limits, and compare it with the old one."""

import logging
from collections.abc import Sequence
from pathlib import Path

from detectron2.config import CfgNode
from msgspec import structs

from ...data.datasets.records import read_record_image
from ...data.saved_library import read_library, save_library
from ...inference.calibration import Table, good_parts_in, keep_piles, list_piles, with_all_scores, with_present_rule
from ...inference.inspector import Inspector
from ...inference.torch_backend import save_network
from ...io import model_folder as layout
from ...io.labels.coco_export import keep_labelled
from ...io.manifest import WEIGHTS, Manifest
from ..fit.finishing import export_graphs, write_pictures
from ..fit.limits import finest_held_out, from_pasted_scenes, good_records, open_inspector, with_outlines_and_surfaces
from ..trainer import Trainer
from .corrections import CorrectedPhoto, Tally, as_kept, judge_all
from .limits import with_real_parts
from .new_types import with_class_lists, without_class_lists
from .preparation import RefinementData

logger = logging.getLogger(__name__)
MAX_KEPT_PHOTOS = 100


def save_refined(
    folder: Path, old: Inspector, trainer: Trainer, cfg: CfgNode, data: RefinementData, precision: str
) -> Inspector:
    """Its limits are still the old model's."""
    save_network(folder, cfg, trainer.model)
    save_library(folder / layout.LIBRARY, data.library)
    write_pictures(folder, data.library, cfg.OCCLUSION_ANOMALY.HEAD.CROP_SIZE)
    manifest, held_out = with_present_rule(old.manifest), data.library.split()[1]
    manifest = structs.replace(manifest, weights=WEIGHTS, graphs=None, sha256=layout.checksums(folder))
    manifest = manifest.with_calibration(source="pasted scenes", parts=len(held_out.specimens))
    if data.new_types:
        manifest = without_class_lists(manifest, cfg.OCCLUSION_ANOMALY.CLASS_NAMES)
    if kept := [as_kept(photo) for photo in (data.photos + data.earlier)[:MAX_KEPT_PHOTOS]]:
        keep_labelled(folder / layout.LABELLED, kept, manifest.categories)
    inspector = open_inspector(folder, export_graphs(folder, manifest, cfg, held_out, precision), cfg)
    if data.new_types:
        inspector.use(with_class_lists(inspector, old.manifest, data.new_types, cfg, data.crop_growth))
    elif data.fitted_on:
        records = good_records(data.fitted_on)
        inspector.use(with_outlines_and_surfaces(inspector, records, list(map(read_record_image, records)), cfg))
    return inspector


def set_limits(
    inspector: Inspector, old: Inspector, trainer: Trainer, cfg: CfgNode, data: RefinementData, progress: bool
) -> None:
    """On pasted scenes, and then on real parts."""
    if data.new_types:  # they are only known at the network's resolution
        held_out = data.library.split()[1]
    elif data.fitted_on:
        held_out = finest_held_out(cfg, data.fitted_on, data.library)
    else:
        held_out = read_library(old.folder / layout.HELD_OUT_LIBRARY)
    save_library(inspector.folder / layout.HELD_OUT_LIBRARY, held_out)
    used = [name for name, weight in old.manifest.postprocessing.rule.weights.items() if weight and not data.new_types]
    manifest, pasted = from_pasted_scenes(inspector, held_out, trainer, progress, used)
    # So few scenes would measure the occlusion correction worse than `fit` has.
    inspector.use(manifest.with_rule(occlusion_correction=old.manifest.postprocessing.rule.occlusion_correction))
    trained = data.trained + data.earlier
    inspector.use(_with_real_limits(inspector, pasted, old.folder, trained, data.held, used, progress))


def _with_real_limits(
    inspector: Inspector,
    pasted: Table,
    old: Path,
    trained: Sequence[CorrectedPhoto],
    held: Sequence[CorrectedPhoto],
    kept: Sequence[str],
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
    fitted = [part for label, part in seen if not label.defective]
    return with_real_parts(manifest, pasted, parts, fitted, defective, kept)


def log_comparison(inspector: Inspector, trained: Sequence[CorrectedPhoto], held: Sequence[CorrectedPhoto]) -> None:
    tallies = []
    for photos, title in ((trained, "corrections that it was trained on"), (held, "held-out corrections")):
        if photos:
            tallies = [Tally.of(photos), Tally.of(judge_all(inspector, [photo.record for photo in photos]))]
            logger.info("On the %s:\n  before: %s\n  after:  %s", title, *tallies)
    if tallies and not held:
        logger.info("With fewer than four photos none is held out, so this says nothing of other parts.")
    if tallies and not tallies[1].is_better_than(tallies[0]):
        logger.warning("The new model is no better on these. Keep the old one, or correct more parts.")

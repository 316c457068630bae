"""The stage of `fit` that learns what good parts and the line look like, and sets the verdict rule."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from detectron2.config import CfgNode
from msgspec import structs
from tqdm import tqdm

from ...data.datasets.records import Record, evenly, read_record_image, whole_parts
from ...data.extraction.cutouts import Cutout
from ...data.library import PartLibrary, build_library
from ...data.saved_library import save_library
from ...data.scene_mapper import SceneMapper
from ...data.synthesis.backgrounds import draw_background
from ...data.synthesis.defects import add_defect, bow, spot
from ...data.synthesis.sampling import pick
from ...data.targets import build_targets
from ...errors import InputError
from ...evaluation.matching import overlaps
from ...inference.calibration import (
    VISIBLE,
    Table,
    calibrate_on_piles,
    score_table,
    with_all_scores,
    with_pasted_limits,
    with_weights,
)
from ...inference.inspector import Inspector
from ...inference.quality.conditions import with_conditions
from ...inference.score_statistics import occlusion_correction
from ...io.labels.dataset import Dataset
from ...io.manifest import Manifest
from ...io.model_folder import HELD_OUT_LIBRARY, write_manifest
from ...modeling.heads.losses import MIN_DEFECT_SHOWN
from ...postprocessing.bend import mean_outline
from ...postprocessing.config import HEAD_SCORE, SURFACE_SCORE, PostprocessingConfig
from ...postprocessing.detections import Detection
from ...postprocessing.predictor import Predictor
from ...postprocessing.surface import finest_zoom, fit_surface, local_contrasts, with_surface_score
from ...structures.matching import match
from ...structures.parts import Part
from ...structures.regions import Region, opaque
from ..trainer import Trainer
from .preparation import TrainingData

logger = logging.getLogger(__name__)

MAX_PHOTOS, MAX_REFERENCES = 30, 60  # the latter per class
MIN_SCENES, MAX_SCENES, MAX_SCENE_PARTS = 20, 200, 900
DAMAGE_SHARE = 0.4
MAX_BACKGROUNDS = 8
GREY = 0.12  # the saturation below which a part has no colour
MAX_DEFECTS = 300  # whose scores are saved

Reference = tuple[np.ndarray, Detection]  #: a good part, with its photo in the model's channel order


def set_threshold(folder: Path, manifest: Manifest, trainer: Trainer, data: TrainingData, progress: bool) -> Manifest:
    """For the backend that `inspect` will use: from scenes of held-out parts, then from real piles."""
    inspector = open_inspector(folder, manifest, trainer.cfg)
    records = good_records(data.dataset)
    photos = [read_record_image(record) for record in records]
    inspector.use(with_outlines_and_surfaces(inspector, records, photos, trainer.cfg))
    held_out = finest_held_out(trainer.cfg, data.dataset, data.library)
    save_library(folder / HELD_OUT_LIBRARY, held_out)
    manifest, _ = from_pasted_scenes(inspector, held_out, trainer, progress)
    inspector.use(manifest)
    photos += map(data.read, evenly(data.piles, MAX_PHOTOS))
    quality = with_conditions(photos, inspector.predictor, manifest.image_quality, None)
    on_line = data.region if data.region is not None else photos[-1] if data.piles else None
    manifest = structs.replace(manifest, image_quality=quality)
    manifest = manifest if on_line is None else manifest.with_quality(frame_size=on_line.shape[1::-1])
    if not data.calibration_scenes:
        return manifest
    inspector.use(manifest)
    try:
        return calibrate_on_piles(inspector, data.calibration_scenes, manifest.calibration.false_reject, progress)
    except InputError as error:  # piles that are of no use must not cost the trained model
        logger.warning("%s. The threshold comes from pasted scenes instead.", error)
        return manifest


def _good_masks(record: Record) -> list[tuple[int, Region]]:
    return [(label["category_id"], mask) for label, mask in whole_parts(record) if not label.get("defective")]


def _references(predictor: Predictor, record: Record, photo: np.ndarray) -> list[Reference]:
    """A photo's good parts as the model finds them, so that their masks have the same flaws as later ones."""
    truth, found, size = _good_masks(record), predictor.detections(photo), photo.shape[1::-1]
    pairs = match(overlaps([mask.rle(*size) for _, mask in truth], [each.region.rle(*size) for each in found]))
    alike = (found[column] for row, column in pairs.items() if found[column].category_id == truth[row][0])
    return [(predictor.in_format(photo), each) for each in alike if each.view]


def open_inspector(folder: Path, manifest: Manifest, cfg: CfgNode) -> Inspector:
    write_manifest(folder, manifest)
    return Inspector(folder, "cpu" if manifest.graphs else cfg.MODEL.DEVICE)


def good_records(dataset: Dataset) -> list[Record]:
    return evenly([record for record in dataset.records if _good_masks(record)], MAX_PHOTOS)


def with_outlines_and_surfaces(
    inspector: Inspector,
    records: Sequence[Record],
    photos: Sequence[np.ndarray],
    cfg: CfgNode,
    config: PostprocessingConfig | None = None,
) -> Manifest:
    """With the mean outline and surface of each class that ``config`` lacks; with none if some class is not found."""
    manifest, node = inspector.manifest, cfg.OCCLUSION_ANOMALY.PARTS
    references = [
        each for pair in zip(records, photos, strict=True) for each in _references(inspector.predictor, *pair)
    ]
    config, zoom = config or manifest.postprocessing, finest_zoom(node.IMAGE_SCALE)
    for index in range(len(config.outlines), len(node.SYMMETRIES)):
        own = evenly([each for each in references if each[1].category_id == index], MAX_REFERENCES)
        if not own:
            config = structs.replace(config, outlines=(), surfaces=()).with_rule(weights={HEAD_SCORE: 1.0}, offsets={})
            return structs.replace(manifest, postprocessing=config)
        views = [each.view for _, each in own if each.view]
        outline = mean_outline(views, cfg.OCCLUSION_ANOMALY.HEAD.PART_LENGTH, node.SYMMETRIES[index])
        surface = fit_surface([local_contrasts(*each, zoom)[0] for each in own], zoom)
        config = structs.replace(config, outlines=(*config.outlines, outline), surfaces=(*config.surfaces, surface))
    scoring = config.with_rule(weights={SURFACE_SCORE: 0.0})
    scored = (with_surface_score(each, photo, scoring) for photo, each in evenly(references, MAX_REFERENCES))
    scores = manifest.calibration.good_surfaces + [round(each.anomaly_scores[SURFACE_SCORE], 3) for each in scored]
    return structs.replace(manifest.with_calibration(good_surfaces=scores), postprocessing=config)


def from_pasted_scenes(
    inspector: Inspector, held_out: PartLibrary, trainer: Trainer, progress: bool, kept: Collection[str] = ()
) -> tuple[Manifest, Table]:
    """The inspector's manifest with its rule set on scenes of ``held_out`` parts, and the good ones' scores there.

    The scores in ``kept`` stay in the rule.
    """
    inspector.use(with_all_scores(inspector.manifest))
    manifest, count = inspector.manifest, min(MAX_SCENES, max(MIN_SCENES, trainer.iter // 5))
    good, defective = map(score_table, _parts_in_scenes(inspector.predictor, trainer.cfg, held_out, count, progress))
    if not good:
        raise InputError(f"after {trainer.iter} steps the model finds none of the held-out parts; train it for longer")
    if SURFACE_SCORE in good and (real := manifest.calibration.good_surfaces):
        # Pasting smooths a surface, and few parts are held out. So each also gets the worst spot of a photographed one.
        for table in filter(None, (good, defective)):
            table[SURFACE_SCORE] = np.maximum(table[SURFACE_SCORE], np.random.choice(real, len(table[VISIBLE])))
    saved = {name: values[:MAX_DEFECTS].round(3).tolist() for name, values in defective.items()}
    manifest = manifest.with_calibration(synthetic_defects=saved)
    manifest = manifest.with_rule(occlusion_correction=occlusion_correction(good[HEAD_SCORE], good[VISIBLE]))
    # Pasting leaves marks that only the further scores see, so these scenes understate what those scores are worth.
    trusts_surface = SURFACE_SCORE in kept or not may_be_metal(held_out)
    trusted = {name: values for name, values in good.items() if name != SURFACE_SCORE or trusts_surface}
    return with_pasted_limits(with_weights(manifest, trusted, unless_worse=True, kept=kept), good), good


def may_be_metal(library: PartLibrary) -> bool:
    """Some part has no colour. In a real pile, bare metal glints and mirrors its neighbours as no pasted part does."""
    saturations: dict[int, list[float]] = {}
    for specimen in library.specimens:
        pixels = specimen.cutout.region.pixels
        saturation = cv2.cvtColor(np.ascontiguousarray(pixels[..., :3]), cv2.COLOR_BGR2HSV)[..., 1]
        saturations.setdefault(specimen.category_id, []).append(np.median(saturation[opaque(pixels)]))
    return any(np.median(each) < GREY * 255 for each in saturations.values())


def finest_held_out(cfg: CfgNode, dataset: Dataset, library: PartLibrary) -> PartLibrary:
    """The library's held-out parts, at the resolution in which surfaces are examined."""
    if (zoom := finest_zoom(library.scale)) != 1:
        cfg = cfg.clone()
        cfg.defrost()
        cfg.OCCLUSION_ANOMALY.PARTS.IMAGE_SCALE *= zoom
        library = build_library(dataset.records, dataset.categories, cfg)
    return replace(library.split()[1], backgrounds=evenly(library.backgrounds, MAX_BACKGROUNDS))


def _test_part(library: PartLibrary) -> Cutout:
    """As it was photographed, or with a defect. Two in three of those are subtler than what the head has learned."""
    cutout = pick(library.specimens).cutout
    return add_defect(cutout, pick((None, bow, spot))) if np.random.rand() < DAMAGE_SHARE else cutout


def _parts_in_scenes(
    predictor: Predictor, cfg: CfgNode, library: PartLibrary, count: int, progress: bool
) -> tuple[list[Part], list[Part]]:
    """The good and the defective parts that show well enough to count, in piles at the photos' resolution."""
    zoom, scenes = library.scale / predictor.image_scale, SceneMapper(cfg, library)
    paste, side = scenes.paste.ordinary(), round(scenes.size * zoom)
    paste.draw_cutout = partial(_test_part, library)
    found: tuple[list[Part], list[Part]] = ([], [])
    for _ in tqdm(range(count), "Calibrating", unit="pile", disable=not progress):
        background = draw_background(library.backgrounds, side)
        pile = paste.get_transform(background)
        truth = build_targets((side, side), pile.layers)
        parts = [part for part in predictor(pile.apply_image(background), 1 / zoom) if not part.unknown]
        masks = [replace(each, pixels=each.pixels[..., 0] > 0).rle(side, side) for each in truth.gt_target_masks]
        for row, column in match(overlaps(masks, [part.segmentation for part in parts])).items():
            defective = bool(truth.gt_defective[row])
            if truth.gt_visible_fractions[row] >= predictor.config.rule.min_calibrated:
                found[defective].extend(
                    [parts[column]] * (not defective or truth.gt_defect_shown[row].item() >= MIN_DEFECT_SHOWN)
                )
        if len(found[0]) > MAX_SCENE_PARTS:
            break
    return found

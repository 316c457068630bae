"""Set the threshold from good parts that training did not see. With an exported model this needs no torch."""

import logging
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs
from tqdm import tqdm

from ..errors import FileError, InputError, naming
from ..io.images import list_files, read_image, read_region
from ..io.labels.coco_export import keep_labelled
from ..io.labels.load import labels_in
from ..io.labels.names import says_defective
from ..io.manifest import Manifest
from ..io.model_folder import LIBRARY, PILES, file_digest, write_manifest
from ..io.rle import decode_region
from ..postprocessing.config import BEND_SCORE, DEFAULTS, HEAD_SCORE, SURFACE_SCORE, VerdictRule
from ..structures.parts import Part
from ..structures.regions import Region, joined_masks
from ..visualization.fit_page import describe_threshold, update_fit_page
from .inspector import Inspector
from .quality.conditions import remeasured
from .score_statistics import outlier_limit, upper_limit, weigh_scores

logger = logging.getLogger(__name__)
UNSURE_RATE = 0.05  # of the good parts that show well enough to pass
PASTED_UNSURE_RATE = 0.1  # pasted parts differ more than real ones do
MIN_PILE_PARTS = 10
MIN_CLEAR_PARTS = 40  # a pass limit from fewer rests on one or two scores, so the covered parts are then used too
MAX_MEASURED_PHOTOS, MAX_KEPT_PARTS = 30, 400
VISIBLE = "visible_fraction"
Table = Mapping[str, np.ndarray]


def check_false_reject(rate: float) -> None:
    if not 0 < rate <= 0.5:
        raise InputError(f"the false-reject rate is a share above 0 and at most 0.5, such as 0.02, not {rate}")


def check_mm_per_pixel(size: float | None) -> None:
    if size is not None and not 0 < size < 1000:
        raise InputError(f"the size of a pixel is a positive number of millimetres, such as 0.6, not {size}")


def check_min_visible(share: float) -> None:
    if not 0 < share <= 1:
        raise InputError(f"the least visible share is above 0 and at most 1, such as 0.85, not {share}")


class RealScene(NamedTuple):
    """A photo of good parts that have no exact labels."""

    path: Path
    areas: Sequence[Region] | None = None  #: where those lie, if the photo shows anything else
    #: The share of its parts that is presumed defective all the same. The highest scores are taken for those.
    defective_share: float = 0.0

    def good_parts(self, parts: Iterable[Part]) -> list[Part]:
        known = [part for part in parts if not part.unknown]
        if self.areas is None:
            return known
        area = joined_masks(self.areas)
        within = [part for part in known if part.region.shared_area(area) > 0.75 * part.region.area]
        return sorted(within, key=lambda part: part.anomaly_score)[
            : math.ceil(len(within) * (1 - self.defective_share))
        ]


def list_piles(folder: Path) -> list[RealScene]:
    """If the folder has labels, only the parts that they call good are used."""
    if folder.is_dir() and (labelled := labels_in(folder, "train")):
        scenes = []
        for record in labelled.records:
            good = (each["segmentation"] for each in record["annotations"] if not each["defective"])
            areas = [decode_region(each, record["width"], record["height"]) for each in good]
            scenes += [RealScene(Path(record["file_name"]), areas)] * bool(areas)
    else:
        paths = list_files(folder)
        scenes = [RealScene(path) for path in paths if not says_defective(path.relative_to(folder).parent.parts)]
    if not scenes:
        raise FileError(folder, "no photos of good parts in this folder")
    return scenes


def score_table(parts: Sequence[Part]) -> dict[str, np.ndarray]:
    """Each named score of the parts, and their visible fractions."""
    rows = [{**part.anomaly_scores, VISIBLE: part.visible_fraction} for part in parts]
    return {name: np.array([row[name] for row in rows]) for name in (rows[0] if rows else ())}


def total_scores(table: Table, rule: VerdictRule) -> np.ndarray:
    rows = (dict(zip(table, values, strict=True)) for values in zip(*table.values(), strict=True))
    return np.array([rule.anomaly_score(row, row[VISIBLE]) for row in rows])


def without_outliers(good: Table, rule: VerdictRule) -> Table:
    scores = total_scores(good, rule)
    return {name: values[scores <= outlier_limit(scores)] for name, values in good.items()}


def with_all_scores(manifest: Manifest) -> Manifest:
    """The model then gives every score that it can, those that its rule leaves out too."""
    config = manifest.postprocessing
    possible = [BEND_SCORE] * bool(config.outlines) + [SURFACE_SCORE] * bool(config.surfaces)
    return manifest.with_rule(weights=dict.fromkeys(possible, 0.0) | config.rule.weights)


def with_weights(manifest: Manifest, good: Table, unless_worse: bool = False, kept: Collection[str] = ()) -> Manifest:
    """Weigh the named scores, on the `score_table` of ``good`` parts and on the model's synthetic defects."""
    head = manifest.with_rule(weights={HEAD_SCORE: 1.0}).postprocessing.rule
    defective = {name: np.array(values) for name, values in manifest.calibration.synthetic_defects.items()}
    tables = [{**table, HEAD_SCORE: total_scores(table, head)} for table in (good, defective)]
    of_good, of_defective = ({k: v for k, v in table.items() if k != VISIBLE} for table in tables)
    weights, offsets = weigh_scores(of_good, of_defective, unless_worse, kept)
    return manifest.with_rule(weights=weights, offsets=offsets)


def with_limits(manifest: Manifest, good: Table, unsure_rate: float = UNSURE_RATE, **calibration: Any) -> Manifest:
    """Set the threshold and the unsure margin from the `score_table` of good parts.

    The margin is at least what the graphs may score below the PyTorch weights, so that none passes what those reject.
    """
    record = structs.replace(manifest.calibration, has_pass_limit=True, **calibration)
    rule = manifest.postprocessing.rule
    scores = total_scores(good, rule)
    threshold, clear = upper_limit(scores, record.false_reject), scores[good[VISIBLE] >= rule.min_visible]
    passing = upper_limit(clear if len(clear) >= MIN_CLEAR_PARTS else scores, unsure_rate)
    margin = max(manifest.graphs.score_drop if manifest.graphs else 0.0, threshold - passing)
    return structs.replace(manifest.with_rule(threshold=threshold, unsure_margin=margin), calibration=record)


def with_pasted_limits(manifest: Manifest, good: Table) -> Manifest:
    """From the head's score alone. Pasting bends and marks parts, so the further scores' highest values are its own.

    Outliers are left out, since one odd held-out part is pasted often enough to set the threshold.
    """
    rule = manifest.postprocessing.rule
    capped = {name: np.minimum(values, rule.offsets.get(name, np.inf)) for name, values in good.items()}
    return with_limits(manifest, without_outliers(capped, rule), PASTED_UNSURE_RATE)


def good_parts_in(inspector: Inspector, scenes: Sequence[RealScene], progress: bool) -> list[tuple[Path, Part]]:
    """Those that show well enough for a threshold to be set on them, with every score that the model can give."""
    found, manifest = [], inspector.manifest
    inspector.use(with_all_scores(manifest))
    for scene in tqdm(scenes, "Calibrating", unit="pile", disable=not progress):
        try:
            parts = scene.good_parts(inspector(scene.path).parts)
        except FileError as error:
            logger.warning("%s; it is left out", error)
            continue
        found += [(scene.path, p) for p in parts if p.visible_fraction >= manifest.postprocessing.rule.min_calibrated]
    inspector.use(manifest)
    return found


def keep_piles(folder: Path, found: Sequence[tuple[Path, Part]], categories: Sequence[str]) -> None:
    """In a model's folder, so that `refine` can set the threshold on the same parts."""
    labels: dict[Path, list[dict[str, Any]]] = {}
    for path, part in found[:MAX_KEPT_PARTS]:
        labels.setdefault(path, []).append({"category_id": part.category_id, "segmentation": part.segmentation})
    keep_labelled(folder / PILES, [{"file_name": path, "annotations": own} for path, own in labels.items()], categories)


def calibrate_on_piles(
    inspector: Inspector, scenes: Sequence[RealScene], false_reject: float, progress: bool
) -> Manifest:
    """The inspector's manifest with new weights and limits. Parts far above the others are named and left out.

    A model that can be refined keeps the piles.
    """
    found, manifest = good_parts_in(inspector, scenes, progress), inspector.manifest
    if len(found) < MIN_PILE_PARTS:
        cause = f"only {len(found)} parts were found in view here; {MIN_PILE_PARTS} are needed"
        raise FileError(scenes[-1].path.parent, cause)
    table = score_table([part for _, part in found])
    manifest = with_weights(manifest, table)
    scores = total_scores(table, manifest.postprocessing.rule)
    usual = scores <= outlier_limit(scores)
    table = {name: values[usual] for name, values in table.items()}
    manifest = with_limits(manifest, table, false_reject=false_reject, source="real piles", parts=int(usual.sum()))
    for (path, part), score, kept in zip(found, scores, usual, strict=True):
        if not kept or score > manifest.postprocessing.rule.threshold:
            about = f"the part at x {part.centre[0]:.0f}, y {part.centre[1]:.0f} scores {score:.1f}"
            fate = "above the new threshold" if kept else "far above the others, and is left out"
            logger.warning("%s: %s, %s; is it defective?", path, about, fate)
    if (inspector.folder / LIBRARY).is_file():
        keep_piles(inspector.folder, list(compress(found, usual)), manifest.categories)
    return manifest


def _with_present_conditions(inspector: Inspector, scenes: Sequence[RealScene]) -> Manifest:
    manifest, photos = inspector.manifest, []
    for scene in scenes[:: len(scenes) // MAX_MEASURED_PHOTOS + 1]:
        with naming(scene.path):
            photos.append(inspector.shown(read_image(scene.path, manifest.image_quality.white_level)))
    with naming(scenes[0].path.parent):
        quality = remeasured(photos, inspector.predictor, manifest.image_quality, inspector.region)
    if (old := manifest.image_quality.conditions) and (new := quality.conditions):
        light = np.divide(old.gain, new.gain)
        belt = np.divide(new.background, old.background) / light
        ratios = (", ".join(f"{value:.2f}" for value in each) for each in (light, belt))
        logger.info(
            "Against before: scale %.2f; in blue, green and red, light %s and belt %s.", new.zoom / old.zoom, *ratios
        )
        if manifest.mm_per_pixel:
            manifest = structs.replace(manifest, mm_per_pixel=manifest.mm_per_pixel * old.zoom / new.zoom)
    return structs.replace(manifest, image_quality=quality)


def with_present_rule(manifest: Manifest) -> Manifest:
    """A model from before the verdict "unsure", with the rest of the rule that came with it."""
    if manifest.calibration.has_pass_limit:
        return manifest
    config = structs.replace(manifest.postprocessing, max_gap=DEFAULTS.max_gap, max_excess=DEFAULTS.max_excess)
    config = config.with_rule(min_visible=max(config.rule.min_visible, DEFAULTS.rule.min_visible))
    return structs.replace(manifest, postprocessing=config)


def calibrate(
    model: str | PathLike[str],
    piles: str | PathLike[str],
    *,
    false_reject: float | None = None,
    min_visible: float | None = None,
    region: str | PathLike[str] | None = None,
    mm_per_pixel: float | None = None,
    device: str | None = None,
    runtime: str | None = None,
    progress: bool = False,
) -> float:
    """Set a saved model's limits from unlabelled photos of piles of good parts. The default rate is the model's.

    The line's scale, light and belt are measured again first.
    ``region`` is a mask image that replaces the model's region of interest, and ``min_visible`` the
    share of a part that must show for it to pass. ``mm_per_pixel`` is the size of a pixel, for pick points.
    Piles that `fit` trained on are passed over, since they would make the threshold too strict. Returns the threshold.
    """
    inspector = Inspector(model, device, runtime)
    rate = inspector.manifest.calibration.false_reject if false_reject is None else false_reject
    check_false_reject(rate)
    check_mm_per_pixel(mm_per_pixel)
    before = inspector.manifest.postprocessing.rule
    manifest = with_present_rule(inspector.manifest)
    if min_visible is not None:
        check_min_visible(min_visible)
        manifest = manifest.with_rule(min_visible=min_visible)
    inspector.use(manifest)
    trained = inspector.manifest.trained_piles
    scenes = [scene for scene in list_piles(Path(piles)) if file_digest(scene.path) not in trained]
    if not scenes:
        raise FileError(Path(piles), "the model was trained on all of these piles; photograph others")
    if region:
        inspector.region = read_region(Path(region))
    inspector.use(_with_present_conditions(inspector, scenes))
    manifest = calibrate_on_piles(inspector, scenes, rate, progress)
    if inspector.region is not None:
        manifest = manifest.with_region(inspector.region)
    manifest = structs.replace(manifest, mm_per_pixel=mm_per_pixel or manifest.mm_per_pixel)
    write_manifest(inspector.folder, manifest)
    update_fit_page(inspector.folder, manifest)
    logger.info("%s The threshold was %.2f before.", describe_threshold(manifest), before.threshold)
    return manifest.postprocessing.rule.threshold

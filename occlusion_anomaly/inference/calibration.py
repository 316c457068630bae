"""Set the threshold from good parts that training did not see. With an exported model this needs no torch."""

import itertools
import logging
import math
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import structs
from tqdm import tqdm

from ..errors import FileError, InputError
from ..io.images import list_files, read_region
from ..io.labels.load import labels_in
from ..io.labels.names import says_defective
from ..io.manifest import Calibration, Manifest
from ..io.model_folder import file_digest, write_manifest
from ..io.rle import decode_region
from ..postprocessing.config import DEFAULTS
from ..structures.parts import Part
from ..structures.regions import Region, joined_masks
from ..visualization.fit_page import describe_threshold
from .inspector import Inspector
from .score_statistics import outlier_limit, upper_limit

logger = logging.getLogger(__name__)
DEFAULT_FALSE_REJECT = 0.02
UNSURE_RATE = 0.05  # of the good parts that show well enough to pass
MIN_PILE_PARTS = 10


def check_false_reject(rate: float) -> None:
    if not 0 < rate <= 0.5:
        raise InputError(f"the false-reject rate is a share above 0 and at most 0.5, such as 0.02, not {rate}")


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


def with_limits(manifest: Manifest, scores: np.ndarray, visible: np.ndarray, calibration: Calibration) -> Manifest:
    """Set the threshold and the unsure margin from the ``scores`` and ``visible`` fractions of good parts."""
    threshold = upper_limit(scores, calibration.false_reject)
    clear = scores[visible >= manifest.postprocessing.rule.min_visible]
    passing = upper_limit(clear if len(clear) >= MIN_PILE_PARTS else scores, UNSURE_RATE)
    manifest = manifest.with_rule(threshold=threshold, unsure_margin=max(0.0, threshold - passing))
    return structs.replace(manifest, calibration=structs.replace(calibration, has_pass_limit=True))


def calibrate_on_piles(
    inspector: Inspector, scenes: Sequence[RealScene], false_reject: float, progress: bool
) -> Manifest:
    """The inspector's manifest with new limits. Parts that score far above the others are named and left out."""
    found, rule = [], inspector.manifest.postprocessing.rule
    for scene in tqdm(scenes, "Calibrating", unit="pile", disable=not progress):
        parts = scene.good_parts(inspector(scene.path).parts)
        found += [(scene.path, part) for part in parts if part.visible_fraction >= rule.min_calibrated]
    if len(found) < MIN_PILE_PARTS:
        cause = f"only {len(found)} parts were found in view here; {MIN_PILE_PARTS} are needed"
        raise FileError(scene.path.parent, cause)
    scores, visible = np.array([(part.anomaly_score, part.visible_fraction) for _, part in found]).T
    usual = scores <= outlier_limit(scores)
    for path, part in itertools.compress(found, ~usual):
        about = f"the part at x {part.centre[0]:.0f}, y {part.centre[1]:.0f} scores {part.anomaly_score:.1f}"
        logger.warning("%s: %s, far above the others, and is left out; is it defective?", path, about)
    calibration = Calibration(false_reject, "real piles", int(usual.sum()))
    return with_limits(inspector.manifest, scores[usual], visible[usual], calibration)


def calibrate(
    model: str | PathLike[str],
    piles: str | PathLike[str],
    *,
    false_reject: float | None = None,
    min_visible: float | None = None,
    region: str | PathLike[str] | None = None,
    device: str | None = None,
    runtime: str | None = None,
    progress: bool = False,
) -> float:
    """Set a saved model's threshold from unlabelled photos of piles of good parts. The default rate is the model's.

    ``region`` is a mask image that replaces the model's region of interest, and ``min_visible`` the
    share of a part that must show for it to pass.
    Piles that `fit` trained on are passed over, since they would make the threshold too strict. Returns the threshold.
    """
    inspector = Inspector(model, device, runtime)
    rate = inspector.manifest.calibration.false_reject if false_reject is None else false_reject
    check_false_reject(rate)
    before = inspector.manifest.postprocessing.rule
    if min_visible is None:  # a model from before the verdict "unsure" now gets the whole of the stricter rule
        keeps = inspector.manifest.calibration.has_pass_limit
        min_visible = before.min_visible if keeps else max(before.min_visible, DEFAULTS.rule.min_visible)
    check_min_visible(min_visible)
    inspector.use(inspector.manifest.with_rule(min_visible=min_visible))
    trained = inspector.manifest.trained_piles
    scenes = [scene for scene in list_piles(Path(piles)) if file_digest(scene.path) not in trained]
    if not scenes:
        raise FileError(Path(piles), "the model was trained on all of these piles; photograph others")
    if region:
        inspector.region = read_region(Path(region))
    manifest = calibrate_on_piles(inspector, scenes, rate, progress)
    if inspector.region is not None:
        manifest = manifest.with_region(inspector.region)
    write_manifest(inspector.folder, manifest)
    logger.info("%s The threshold was %.2f before.", describe_threshold(manifest), before.threshold)
    return manifest.postprocessing.rule.threshold

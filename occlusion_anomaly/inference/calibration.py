"""Set the threshold from good parts that training did not see. With an exported model this needs no torch."""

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
from ..io.manifest import Calibration, Manifest
from ..io.model_folder import file_digest, write_manifest
from ..structures.parts import Part
from ..structures.regions import Region, joined_masks
from ..visualization.fit_page import describe_threshold
from .inspector import Inspector

logger = logging.getLogger(__name__)
DEFAULT_FALSE_REJECT = 0.02
MIN_PILE_PARTS = 10
MAX_OCCLUSION_CORRECTION = 2.0


def check_false_reject(rate: float) -> None:
    if not 0 < rate <= 0.5:
        raise InputError(f"the false-reject rate is a share above 0 and at most 0.5, such as 0.02, not {rate}")


def conformal_quantile(scores: Sequence[float], false_reject: float) -> float:
    """The score that a further good part exceeds with a chance of at most ``false_reject``, if it is like these.

    It is as likely to take any of the n + 1 ranks, so the threshold is the score of rank (n + 1)(1 - rate).
    With too few scores for that rank it is the largest, which errs towards rejecting.
    """
    rank = math.ceil((len(scores) + 1) * (1 - false_reject) - 1e-9)
    return float(np.sort(scores)[min(rank, len(scores)) - 1])


def occlusion_correction(scores: np.ndarray, visible_fractions: np.ndarray) -> float:
    """How fast the high scores of good parts rise with the share that is covered."""
    if len(scores) < 60:
        return 0.0
    covered, clear = np.array_split(np.argsort(visible_fractions), 2)
    rise = np.quantile(scores[covered], 0.9) - np.quantile(scores[clear], 0.9)
    cover = max(0.05, visible_fractions[clear].mean() - visible_fractions[covered].mean())
    return float(np.clip(rise / cover, 0, MAX_OCCLUSION_CORRECTION))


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


def list_piles(folder: Path) -> list[Path]:
    paths = list_files(folder)
    if not paths:
        raise FileError(folder, "no photos in this folder")
    return paths


def calibrate_on_piles(
    inspector: Inspector, scenes: Sequence[RealScene], false_reject: float, progress: bool
) -> Manifest:
    """The inspector's manifest with a new threshold."""
    scores, manifest = [], inspector.manifest
    for scene in tqdm(scenes, "Calibrating", unit="pile", disable=not progress):
        parts = scene.good_parts(inspector(scene.path).parts)
        scores += [p.anomaly_score for p in parts if p.visible_fraction >= manifest.postprocessing.rule.min_visible]
    if len(scores) < MIN_PILE_PARTS:
        cause = f"only {len(scores)} parts were found in view here; {MIN_PILE_PARTS} are needed"
        raise FileError(scene.path.parent, cause)
    manifest = manifest.with_rule(threshold=conformal_quantile(scores, false_reject))
    return structs.replace(manifest, calibration=Calibration(false_reject, "real piles", len(scores)))


def calibrate(
    model: str | PathLike[str],
    piles: str | PathLike[str],
    *,
    false_reject: float | None = None,
    region: str | PathLike[str] | None = None,
    device: str | None = None,
    runtime: str | None = None,
    progress: bool = False,
) -> float:
    """Set a saved model's threshold from unlabelled photos of piles of good parts. The default rate is the model's.

    ``region`` is a mask image that replaces the model's region of interest.
    Piles that `fit` trained on are passed over, since they would make the threshold too strict. Returns the threshold.
    """
    inspector = Inspector(model, device, runtime)
    rate = inspector.manifest.calibration.false_reject if false_reject is None else false_reject
    check_false_reject(rate)
    paths = [path for path in list_piles(Path(piles)) if file_digest(path) not in inspector.manifest.trained_piles]
    if not paths:
        raise FileError(Path(piles), "the model was trained on all of these piles; photograph others")
    if region:
        inspector.region = read_region(Path(region))
    manifest = calibrate_on_piles(inspector, list(map(RealScene, paths)), rate, progress)
    if inspector.region is not None:
        manifest = manifest.with_region(inspector.region)
    write_manifest(inspector.folder, manifest)
    logger.info(describe_threshold(manifest))
    return manifest.postprocessing.rule.threshold

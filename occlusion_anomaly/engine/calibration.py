"""Set the threshold from good parts that training did not see."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..data.scenes import SceneMapper
from ..errors import FileError, InputError
from ..evaluation.matching import match, overlaps
from ..io.images import list_files, read_image
from ..io.model_folder import Calibration, read_manifest, write_manifest
from ..structures.regions import Region
from .runtime import TorchRuntime

logger = logging.getLogger(__name__)
DEFAULT_FALSE_REJECT = 0.02
MIN_SCENES, MAX_SCENES = 10, 200
MIN_PILE_PARTS = 10


def check_false_reject(rate: float) -> None:
    if not 0 < rate <= 0.5:
        raise InputError(f"the false-reject rate is a share above 0 and at most 0.5, such as 0.02, not {rate}")


def threshold_for(scores: Sequence[float], false_reject: float) -> float:
    """The score that a further good part exceeds with a chance of at most ``false_reject``, if it is like these.

    It is as likely to take any of the n + 1 ranks, so the threshold is the score of rank (n + 1)(1 - rate).
    With too few scores for that rank it is the largest, which errs towards rejecting.
    """
    rank = math.ceil((len(scores) + 1) * (1 - false_reject) - 1e-9)
    return float(np.sort(scores)[min(rank, len(scores)) - 1])


def scores_in_scenes(runtime: TorchRuntime, mapper: SceneMapper, seconds: float, progress: bool) -> list[float]:
    """Anomaly scores of the good parts that show well enough to pass, in pasted piles."""
    scores, deadline = [], time.monotonic() + seconds
    for index in tqdm(range(MAX_SCENES), "Calibrating", unit="pile", disable=not progress):
        if index >= MIN_SCENES and time.monotonic() > deadline:
            break
        scene = mapper({})
        truth, parts = scene["instances"], runtime.model.judge([scene], rescale=False)[0]
        masks = [Region(0, 0, mask).rle(mapper.size, mapper.size) for mask in truth.gt_masks.tensor.numpy()]
        for row, column in match(overlaps(masks, [part.segmentation for part in parts])).items():
            if not truth.gt_defective[row] and truth.gt_visible_fractions[row] >= runtime.model.rule.min_visible:
                scores.append(parts[column].anomaly_score)
    return scores


def list_piles(folder: Path) -> list[Path]:
    paths = list_files(folder)
    if not paths:
        raise FileError(folder, "no photos in this folder" if folder.is_dir() else "no such folder")
    return paths


def calibrate_on_piles(runtime: TorchRuntime, folder: Path, false_reject: float, progress: bool) -> Calibration:
    scores = []
    for path in tqdm(list_piles(folder), "Calibrating", unit="pile", disable=not progress):
        parts = runtime(read_image(path))
        scores += [part.anomaly_score for part in parts if part.visible_fraction >= runtime.model.rule.min_visible]
    if len(scores) < MIN_PILE_PARTS:
        raise FileError(folder, f"only {len(scores)} parts were found in view here; {MIN_PILE_PARTS} are needed")
    return Calibration(threshold_for(scores, false_reject), false_reject, "real piles", len(scores))


def describe(calibration: Calibration) -> str:
    text = (
        f"Threshold {calibration.threshold:.2f}, for a false-reject rate of {calibration.false_reject:.1%}, "
        f"from {calibration.parts} good parts in {calibration.source}."
    )
    too_few = calibration.supported_false_reject > calibration.false_reject
    if too_few:
        text += f" So few parts vouch only for {calibration.supported_false_reject:.1%}."
    if too_few or calibration.source != "real piles":
        needed = math.ceil(1 / calibration.false_reject - 1e-9) - 1
        text += f" To hold the rate on your line, run `calibrate` on piles with at least {needed} good parts in all."
    return text


def calibrate(
    model: str | PathLike[str],
    piles: str | PathLike[str],
    *,
    false_reject: float | None = None,
    device: str | None = None,
    progress: bool = False,
) -> Calibration:
    """Set a saved model's threshold from unlabelled photos of piles of good parts. The default rate is the model's."""
    folder = Path(model)
    manifest = read_manifest(folder)
    rate = manifest.calibration.false_reject if false_reject is None else false_reject
    check_false_reject(rate)
    calibration = calibrate_on_piles(TorchRuntime.load(folder, manifest, device), Path(piles), rate, progress)
    write_manifest(folder, replace(manifest, calibration=calibration))
    logger.info(describe(calibration))
    return calibration

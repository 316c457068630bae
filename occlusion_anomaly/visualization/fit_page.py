"""fit.html: what a model was trained on, how that went, and what would make it better."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..io.images import encode_jpeg, read_image
from ..io.manifest import Manifest
from ..io.model_folder import CONTACT_SHEET, FIT_PAGE
from ..structures.resizing import resize
from . import charts
from .pages import write_page
from .report import ImageCard

ENOUGH_PARTS = 30  # per class
SHEET_PIXELS = 700_000


def describe_threshold(manifest: Manifest) -> str:
    """The false-reject rate to expect, in words."""
    calibration, rule = manifest.calibration, manifest.postprocessing.rule
    threshold = rule.threshold
    text = (
        f"Threshold {threshold:.2f}, for a false-reject rate of {calibration.false_reject:.1%}, "
        f"from {calibration.parts} good parts in {calibration.source}. A part passes up to a score of "
        f"{threshold - rule.unsure_margin:.2f}, if {rule.min_visible:.0%} of it shows."
    )
    too_few = calibration.supported_false_reject > calibration.false_reject
    if too_few:
        text += f" So few parts confirm no rate below {calibration.supported_false_reject:.1%}."
    if too_few or calibration.source != "real piles":
        needed = int(np.ceil(1 / calibration.false_reject - 1e-9)) - 1
        text += f" To hold the rate on your line, run `calibrate` on piles with at least {needed} good parts in all."
    return text


def _advice(manifest: Manifest) -> list[str]:
    record = manifest.training
    tips = [
        f"{ENOUGH_PARTS - count} more good parts of {name!r}, each another piece, at other angles and places."
        for name, count in zip(manifest.categories, record["parts"], strict=True)
        if count < ENOUGH_PARTS
    ]
    if manifest.calibration.source != "real piles":
        tips.append("Twenty piles of good parts, shuffled between photos, for `fit --piles` or `calibrate`.")
    return tips + [f"{name} again: {cause}." for name, cause in record["left_out"].items()]


def write_fit_page(
    folder: Path,
    manifest: Manifest,
    scenes: Sequence[np.ndarray],
    losses: Mapping[int, Mapping[str, float]],
    left_out: Sequence[ImageCard],
) -> None:
    """``scenes`` are BGR with their labels drawn. ``losses`` are by step."""
    record, calibration = manifest.training, manifest.calibration
    expected = max(calibration.false_reject, calibration.supported_false_reject)
    totals = {"good parts": sum(record["parts"]), "photos left out": len(record["left_out"]), "steps": record["steps"]}
    totals |= {"minutes": record["minutes"], "false rejects to expect": f"{expected:.1%}"}
    sheet = read_image(folder / CONTACT_SHEET)
    sheet = resize(sheet, min(1, (3 * SHEET_PIXELS / sheet.size) ** 0.5))
    series = {name.removeprefix("loss_"): [each[name] for each in losses.values()] for name in losses[max(losses)]}
    write_page(
        folder / FIT_PAGE,
        "fit.html",
        categories=manifest.categories,
        totals=totals,
        threshold=describe_threshold(manifest),
        advice=_advice(manifest),
        cutouts=encode_jpeg(sheet),
        left_out=left_out,
        scenes=map(encode_jpeg, scenes),
        curves=charts.curves(list(losses), series),
    )

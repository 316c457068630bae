"""fit.html: what a model was trained on, how that went, and what would make it better."""

import re
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

import numpy as np

from ..io.files import read_bytes, write_bytes
from ..io.images import encode_jpeg
from ..io.manifest import Manifest
from ..io.model_folder import FIT_PAGE
from .pages import write_page
from .pictures import on_backdrop

ENOUGH_PARTS = 30  # per class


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
    return tips + [f"{name} again: {cause}." for name, cause in record["left_out"].items()]


def write_fit_page(
    folder: Path,
    manifest: Manifest,
    cutouts: Sequence[tuple[str, np.ndarray, bool]],
    scenes: Sequence[np.ndarray],
    losses: Mapping[int, Mapping[str, float]],
    left_out: Sequence[tuple[str, str, bytes]],
) -> None:
    """``cutouts`` are BGRA, each with its photo's name and whether it is defective. ``scenes`` are BGR with their
    labels drawn. ``losses`` are by step. ``left_out`` has the place, the cause and a JPEG of each object."""
    record = manifest.training
    totals = {"good parts": sum(record["parts"]), "photos left out": len(record["left_out"]), "steps": record["steps"]}
    write_page(
        folder / FIT_PAGE,
        "fit.html",
        categories=manifest.categories,
        totals=totals | {"minutes": record["minutes"]},
        threshold=describe_threshold(manifest),
        advice=_advice(manifest),
        cutouts=[(name, encode_jpeg(on_backdrop(pixels)), defective) for name, pixels, defective in cutouts],
        left_out=left_out,
        scenes=map(encode_jpeg, scenes),
        steps=list(losses),
        series={name.removeprefix("loss_"): [each[name] for each in losses.values()] for name in losses[max(losses)]},
    )


def update_fit_page(folder: Path, manifest: Manifest) -> None:
    """With the present threshold. The rest of the page is of the training, which is past."""
    if (path := folder / FIT_PAGE).is_file():
        text = f"<p>{escape(describe_threshold(manifest))}</p>".encode()
        write_bytes(path, re.sub(rb"<p>Threshold .*?</p>", lambda _: text, read_bytes(path), count=1))

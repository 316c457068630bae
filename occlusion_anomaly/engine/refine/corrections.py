"""Pair corrected labels with what a model finds, and compare its verdicts with them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...data.datasets.records import Record, read_record_image
from ...data.pseudo_labels import PseudoLabel
from ...errors import FileError
from ...evaluation.matching import ImageOutcome, Outcome, compare
from ...inference.inspector import Inspector
from ...inference.quality.drift import with_gain
from ...structures.parts import Part

logger = logging.getLogger(__name__)
HELD_OUT_EVERY = 4  # photos
MISTAKE_WEIGHT = 3.0


@dataclass(frozen=True)
class CorrectedPhoto:
    record: Record
    parts: list[Part]  #: as the model judges it
    outcome: ImageOutcome
    gain: np.ndarray
    zoom: float  #: by which the model has corrected the light and the scale

    @classmethod
    def judged(cls, inspector: Inspector, record: Record) -> "CorrectedPhoto":
        image = read_record_image(record | {"white_level": inspector.manifest.image_quality.white_level})
        result, conditions = inspector.judge(record["file_name"], image), inspector.manifest.image_quality.conditions
        if result.error:
            raise FileError(record["file_name"], result.error)
        gain = np.divide(conditions.gain if conditions else np.ones(3), result.measures.get("light", 1))
        zoom = (conditions.zoom if conditions else 1) * result.measures.get("zoom", 1)
        return cls(record, result.parts, compare(record, result.to_json()["parts"]), gain, zoom)

    @property
    def pairs(self) -> list[tuple[Outcome, Part]]:
        """The labels that the model has found as parts. Those whose defect is covered prove nothing."""
        found = [(label, self.parts[label.part]) for label in self.outcome.labels if label.part is not None]
        return [(label, part) for label, part in found if part.view]

    def without(self, category_ids: Sequence[int]) -> "CorrectedPhoto":
        labels = [label for label in self.outcome.labels if label.category_id not in category_ids]
        annotations = [each for each in self.record["annotations"] if each["category_id"] not in category_ids]
        return replace(self, record=self.record | {"annotations": annotations}, outcome=ImageOutcome(labels, []))

    def image(self, inspector: Inspector) -> np.ndarray:
        """In the light of the model's training."""
        image = read_record_image(self.record | {"white_level": inspector.manifest.image_quality.white_level})
        return with_gain(inspector.shown(image), self.gain)

    def training_labels(self, share: float) -> list[PseudoLabel]:
        """The model's poses and masks, with the corrected verdicts."""
        return [
            PseudoLabel(part.category_id, part.centre, part.angle, part.segmentation, label.defective, weight)
            for label, part in self.pairs
            for weight in [share * MISTAKE_WEIGHT ** (label.defective != (part.verdict == "defective"))]
        ]


def judge_all(inspector: Inspector, records: Sequence[Record]) -> list[CorrectedPhoto]:
    photos = []
    for record in records:
        try:
            photos.append(CorrectedPhoto.judged(inspector, record))
        except FileError as error:
            logger.warning("%s; it is left out", error)
    return photos


def hold_out(photos: Sequence[CorrectedPhoto]) -> tuple[list[CorrectedPhoto], list[CorrectedPhoto]]:
    """Those to train on, and every fourth, spread evenly over photos with many, few and no defective parts."""
    ranked = sorted(photos, key=lambda photo: -sum(label.defective for label in photo.outcome.labels))
    held = ranked[HELD_OUT_EVERY - 1 :: HELD_OUT_EVERY]
    return [photo for photo in photos if not any(photo is each for each in held)], held


def without_overruled(earlier: CorrectedPhoto, later: CorrectedPhoto) -> CorrectedPhoto:
    """Both are of the same photo."""
    overruled = {label.part for label in later.outcome.labels}
    labels = [label for label in earlier.outcome.labels if label.part not in overruled]
    return replace(earlier, outcome=ImageOutcome(labels, []))


class Tally(NamedTuple):
    good: int
    rejected: int
    defective: int
    not_rejected: int
    escapes: int

    @classmethod
    def of(cls, photos: Sequence[CorrectedPhoto]) -> "Tally":
        """Corrections need not cover a photo, so a verdict on a part without a label does not count."""
        labels = [label for photo in photos for label in photo.outcome.labels]
        good, bad = ([label.verdict for label in labels if label.defective == kind] for kind in (False, True))
        return cls(len(good), good.count("defective"), len(bad), len(bad) - bad.count("defective"), bad.count("good"))

    def __str__(self) -> str:
        defective = (
            f"{self.not_rejected} of {self.defective} defective parts not rejected, of which {self.escapes} pass"
        )
        return f"{defective}; {self.rejected} of {self.good} good parts rejected"

    def is_better_than(self, other: "Tally") -> bool:
        errors = [each.rejected + each.not_rejected + each.escapes for each in (self, other)]
        return errors[0] < errors[1] and self.escapes <= other.escapes


def as_kept(photo: CorrectedPhoto) -> Record:
    """For the new model's folder, so that the next `refine` does not unlearn it."""
    labels = [
        {"category_id": part.category_id, "segmentation": part.segmentation, "defective": label.defective}
        for label, part in photo.pairs
    ]
    return {"file_name": Path(photo.record["file_name"]), "annotations": labels}

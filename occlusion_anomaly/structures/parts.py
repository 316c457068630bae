"""A judged part, and the rule that gives its verdict."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np

from .regions import Region

Verdict = Literal["good", "defective", "hidden"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)


@dataclass(frozen=True)
class VerdictRule:
    threshold: float
    min_visible: float

    def __call__(self, anomaly_score: float, visible_fraction: float) -> Verdict:
        # Both tests ask for proof that the part is good, so that a NaN can never pass it.
        if not anomaly_score <= self.threshold:
            return "defective"
        return "good" if visible_fraction >= self.min_visible else "hidden"


@dataclass(frozen=True)
class Part:
    """One part in one image. Coordinates are that image's pixels."""

    verdict: Verdict
    anomaly_score: float  #: higher for a worse part
    category: str
    category_id: int  #: index into the model's categories
    score: float  #: confidence, 0 to 1, that a part is there
    angle: float  #: of its axis, in degrees counter-clockwise from +x
    visible_fraction: float
    region: Region = field(repr=False)  #: the visible mask, in its tight box
    image_size: tuple[int, int] = field(repr=False)  #: (width, height)

    @property
    def bbox(self) -> list[int]:
        """[x, y, width, height] of the visible mask, as in COCO."""
        return list(self.region.box)

    @property
    def mask(self) -> np.ndarray:
        """The visible mask: (H, W) bool, at the image's size."""
        return self.region.within((0, 0, *self.image_size))

    @property
    def segmentation(self) -> dict[str, Any]:
        """The visible mask as compressed COCO RLE."""
        return self.region.rle(*self.image_size)

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "anomaly_score": self.anomaly_score,
            "category": self.category,
            "score": round(self.score, 4),
            "bbox": self.bbox,
            "angle": round(self.angle, 1) % 360,
            "visible_fraction": round(self.visible_fraction, 3),
            "segmentation": self.segmentation,
        }

"""A judged part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np

from . import poses
from .regions import Region, paste_mask

Verdict = Literal["good", "defective", "hidden", "unsure"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
Reason = Literal["missing material", "shape", "surface", "unknown object"]
REASONS: tuple[Reason, ...] = get_args(Reason)


@dataclass(frozen=True, eq=False)
class UprightView:
    """The crop in which a part was judged."""

    matrix: np.ndarray  #: from the crop to the image
    size: tuple[int, int]  #: (width, height)
    defects: np.ndarray  #: logits, on a coarser grid over the crop
    amodal: np.ndarray  #: probabilities of the whole part, likewise

    @property
    def scale(self) -> float:
        """Pixels of the image per pixel of the crop."""
        return float(np.hypot(*self.matrix[:2, 0]))

    @property
    def centre(self) -> tuple[float, float]:
        x, y, _ = self.matrix @ (self.size[0] / 2, self.size[1] / 2, 1)
        return float(x), float(y)

    @property
    def heat(self) -> np.ndarray:
        """0 to 1 on the grid of ``defects``. The worst place stands out however faint it is."""
        logits = np.maximum(self.defects + max(0, 2 - self.defects.max()), -30)
        return 1 / (1 + np.exp(-logits))

    @cached_property
    def amodal_region(self) -> Region:
        """The whole part's mask in the image, and beyond its frame."""
        return paste_mask(self.amodal, self.matrix @ poses.scaling(*np.divide(self.size, self.amodal.shape[::-1])))

    @property
    def grid_to_image(self) -> np.ndarray:
        return self.matrix @ poses.scaling(*np.divide(self.size, self.defects.shape[::-1]))


@dataclass(frozen=True)
class Part:
    """One part in one image. Coordinates are that image's pixels."""

    verdict: Verdict
    anomaly_score: float  #: higher for a worse part
    reason: Reason | None  #: None unless it is defective
    category: str  #: "unknown" for an object that is like no part
    category_id: int  #: index into the model's categories; their number for an unknown object
    score: float  #: confidence, 0 to 1, that a part is there
    angle: float  #: of its axis, in degrees counter-clockwise from +x
    visible_fraction: float
    region: Region = field(repr=False)  #: the visible mask, in its tight box
    image_size: tuple[int, int] = field(repr=False)  #: (width, height)
    view: UprightView | None = field(default=None, repr=False)  #: from the upright head
    unknown: bool = False  #: it is like no part; a class may be named "unknown" too
    anomaly_scores: Mapping[str, float] = field(default_factory=dict, repr=False)  #: that make up ``anomaly_score``
    covered_by: Sequence[int] = ()  #: the indices, among its image's parts, of those that lie on it
    pick_order: int = 0  #: from 0, top first
    mm_per_pixel: float | None = field(default=None, repr=False)

    @property
    def pick_point(self) -> list[int]:
        """[x, y] of the pixel that lies deepest inside the visible mask."""
        return list(self.region.deepest)

    @property
    def pick_point_mm(self) -> list[float] | None:
        """From the image's top left corner, if the model knows the size of a pixel."""
        size = self.mm_per_pixel
        return None if size is None else [round((each + 0.5) * size, 2) for each in self.pick_point]

    @property
    def centre(self) -> tuple[float, float]:
        """(x, y) of the whole part's centre where that is known, else of the visible mask's box."""
        x, y, width, height = self.region.box
        return self.view.centre if self.view else (x + width / 2, y + height / 2)

    @cached_property
    def defect_region(self) -> Region | None:
        """Where the defect lies, which may be beside the mask. All of an unknown object; None unless defective."""
        if self.verdict != "defective":
            return None
        return paste_mask(self.view.heat, self.view.grid_to_image, self.image_size) if self.view else self.region

    @property
    def defect_map(self) -> np.ndarray:
        """(H, W) float32 from 0 to 1, at the image's size. All zero unless the part is defective."""
        heat = Region(0, 0, self.view.heat).warped(self.view.grid_to_image) if self.view else self.region
        return heat.within((0, 0, *self.image_size)) * np.float32(self.verdict == "defective")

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
        defect = self.defect_region
        return {
            "verdict": self.verdict,
            "anomaly_score": self.anomaly_score,
            "reason": self.reason,
            "category": self.category,
            "score": round(self.score, 4),
            "bbox": self.bbox,
            "angle": round(self.angle, 1) % 360,
            "visible_fraction": round(self.visible_fraction, 3),
            "pick_point": self.pick_point,
            **({"pick_point_mm": self.pick_point_mm} if self.mm_per_pixel else {}),
            "pick_order": self.pick_order,
            "covered_by": list(self.covered_by),
            "segmentation": self.segmentation,
            "defect_map": defect and defect.rle(*self.image_size),
        }

"""The content of a model folder's ``model.json``."""

import math
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import structs

from ..errors import InputError
from ..postprocessing.config import (
    Count,
    NonNegative,
    Number,
    Positive,
    PostprocessingConfig,
    Probability,
    Settings,
    Share,
)
from ..postprocessing.proposal_decoder import ProposalDecoder
from ..postprocessing.roi_cropper import RoiCropper
from ..structures.regions import Region
from .decoding import MAX_PIXELS
from .rle import decode_mask

WEIGHTS = "weights.pth"
DEFAULT_FALSE_REJECT = 0.02


class Calibration(Settings, frozen=True):
    """Where the threshold came from."""

    false_reject: Probability  #: the rate that was asked for
    source: str  #: "pasted scenes", "real piles", or "nothing" where the threshold is the config's own
    parts: Annotated[int, msgspec.Meta(ge=0)]  #: distinct good parts behind the threshold
    has_pass_limit: bool = False  #: whether the rule's ``unsure_margin`` was calibrated too
    #: The named scores of parts with synthetic defects, and their "visible_fraction". The weights are chosen on them.
    synthetic_defects: dict[str, list[Number]] = msgspec.field(default_factory=dict)
    good_surfaces: list[Number] = msgspec.field(default_factory=list)  #: the surface scores of photographed good parts

    def __post_init__(self) -> None:
        if len(set(map(len, self.synthetic_defects.values()))) > 1:
            raise InputError("the synthetic defects' scores are not equally many")

    @property
    def supported_false_reject(self) -> float:
        """The lowest rate that so many scores can confirm."""
        return 1 / (self.parts + 1)


Colour = tuple[Positive, Positive, Positive]  #: BGR


class Conditions(Settings, frozen=True):
    """The line as `fit` or `calibrate` last saw it. Tolerances are logarithms of ratios."""

    gain: Colour  #: brings its light to that of the training photos
    zoom: Positive  #: its pixels per pixel of the training photos
    background: Colour
    background_tolerance: Positive
    part_colours: list[Colour]  #: per class
    part_tolerance: Positive
    part_sizes: list[Positive]  #: per class: the radius of gyration, in the pixels of the crop
    size_tolerance: Positive
    edge_blur: NonNegative  #: the standard deviation of the parts' edges, in the finest pixels that the model uses
    max_edge_blur: Positive
    belt_pitch: Positive | None  #: of the belt's weave or pattern, in pixels, if it has one


class ImageQuality(Settings, frozen=True):
    """What the training photos looked like, and how far an image may differ. Brightness is grey, from 0 to 255."""

    white_level: Annotated[int, msgspec.Meta(ge=0)]  #: of 16-bit photos, else 0
    background_brightness: NonNegative
    part_brightness: NonNegative
    blown_out: Share  #: of the pixels
    sharpness: NonNegative
    max_exposure_ratio: Positive  #: times darker or brighter than the photos
    min_sharpness_ratio: Share
    min_confidence: Share  #: in an image's parts; below it, their scale is checked
    clutter: Share = 0.0  #: of the pixels: those of the background that are as bright or as dark as parts
    frame_size: tuple[Count, Count] | None = None  #: the (width, height) that a camera is asked for
    conditions: Conditions | None = None  #: a model of format 1 has none until it is calibrated again


#: Of a model whose photos are not known. It refuses only frames that are all black or all white.
UNMEASURED = ImageQuality(0, 128, 128, 1, 0, 1000, 0, 0, clutter=1)


class Graphs(Settings, frozen=True):
    """What the ONNX graphs need around them."""

    precision: Literal["int8", "float"]
    image_scale: NonNegative
    image_format: Literal["BGR", "RGB"]
    decoder: ProposalDecoder
    cropper: RoiCropper
    score_shift: Number = 0.0  #: taken off their anomaly scores, to put them on the PyTorch model's scale
    score_drop: NonNegative = 0.0  #: by which 99% of their scores lie at most below its
    check: dict[str, float] = msgspec.field(default_factory=dict)  #: how they compared with it


class Mask(Settings, frozen=True):
    """Compressed COCO RLE."""

    size: tuple[Count, Count]  #: (height, width)
    counts: str

    def __post_init__(self) -> None:
        if math.prod(self.size) > MAX_PIXELS or not self.decode().any():
            raise InputError("the mask is empty, or over the limit of an image's size")

    def decode(self) -> np.ndarray:
        return decode_mask(structs.asdict(self), *self.size[::-1])


class Manifest(Settings, frozen=True):
    categories: list[str]
    postprocessing: PostprocessingConfig
    calibration: Calibration
    image_quality: ImageQuality
    #: The file in the folder that has the PyTorch weights. An export lacks it.
    weights: Annotated[str, msgspec.Meta(pattern=r"^[\w-][\w.-]*$")] = WEIGHTS
    mm_per_pixel: Positive | None = None  #: in the line's frames, if it was given
    graphs: Graphs | None = None
    region: Mask | None = None  #: of interest; what lies outside it counts as beyond the frame
    sha256: dict[str, str] = msgspec.field(default_factory=dict)  #: of the weights and the graphs
    trained_piles: list[str] = msgspec.field(default_factory=list)  #: SHA-256 of the real piles used in training
    training: dict[str, Any] = msgspec.field(default_factory=dict)  #: a record for people

    def __post_init__(self) -> None:
        config, conditions = self.postprocessing, self.image_quality.conditions
        lists = (
            config.outlines,
            config.surfaces,
            *((conditions.part_colours, conditions.part_sizes) if conditions else ()),
        )
        if any(len(each) not in (0, len(self.categories)) for each in lists):
            raise InputError("a list does not have one entry per class")
        if self.graphs and len(self.graphs.decoder.lengths) != len(self.categories):
            raise InputError("the graphs' classes do not match their names")

    def with_rule(self, **changes: Any) -> "Manifest":
        return structs.replace(self, postprocessing=self.postprocessing.with_rule(**changes))

    def with_calibration(self, **changes: Any) -> "Manifest":
        return structs.replace(self, calibration=structs.replace(self.calibration, **changes))

    def with_quality(self, **changes: Any) -> "Manifest":
        return structs.replace(self, image_quality=structs.replace(self.image_quality, **changes))

    def with_region(self, inside: np.ndarray) -> "Manifest":
        return structs.replace(self, region=msgspec.convert(Region(0, 0, inside).rle(*inside.shape[::-1]), Mask))

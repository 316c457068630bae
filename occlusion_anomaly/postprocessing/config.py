"""Every setting that stands between the networks' outputs and a verdict. A model folder saves all of them.

The fields have no defaults, so that a saved model can never take a value from a later release.
"""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import structs

from ..errors import InputError
from ..structures.parts import Verdict

Number = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]  # the bounds also refuse NaN
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Probability = Annotated[float, msgspec.Meta(gt=0, lt=1)]
Count = Annotated[int, msgspec.Meta(ge=1)]

HEAD_SCORE, BEND_SCORE, SURFACE_SCORE = "head", "bend", "surface"  # the names of a detection's scores


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Values that ``msgspec.convert`` checks against their annotations."""


class VerdictRule(Settings, frozen=True):
    threshold: Number  #: a part whose anomaly score is above it is defective
    unsure_margin: NonNegative  #: a part passes only if its score is at least this far below the threshold
    min_visible: Share  #: a part of which less shows is hidden, not good
    min_calibrated: Share  #: the threshold is set on parts of which this much shows; the next correction ends there
    #: Good parts score higher the more of them is covered. This much is taken off the score of a wholly covered one.
    occlusion_correction: Number
    #: The anomaly score is the weighted sum of a detection's named scores.
    weights: Annotated[dict[str, NonNegative], msgspec.Meta(min_length=1)]
    #: A score that has one counts only by what it exceeds it, so it can reject a part but never help it to pass.
    offsets: dict[str, Number]

    def anomaly_score(self, scores: Mapping[str, float], visible_fraction: float) -> float:
        if missing := self.weights.keys() - scores.keys():
            raise InputError(f"the verdict needs the score {min(missing)!r}, which this model does not give")
        return self.score_so_far(scores, visible_fraction)

    def score_so_far(self, scores: Mapping[str, float], visible_fraction: float) -> float:
        """From those of the named scores that are known. The others have offsets, so they can only raise it."""
        total = sum(
            weight * (max(scores[name] - self.offsets[name], 0) if name in self.offsets else scores[name])
            for name, weight in self.weights.items()
            if name in scores
        )
        return self.corrected_for_occlusion(total, visible_fraction)

    def corrected_for_occlusion(self, score: float, visible_fraction: float) -> float:
        return score - self.occlusion_correction * (1 - max(visible_fraction, self.min_calibrated))

    def verdict(self, anomaly_score: float, visible_fraction: float) -> Verdict:
        # All tests ask for proof that the part is good, so that a NaN can never pass it.
        if not anomaly_score <= self.threshold:
            return "defective"
        if not visible_fraction >= self.min_visible:
            return "hidden"
        return "good" if anomaly_score <= self.threshold - self.unsure_margin else "unsure"


class MeanOutline(Settings, frozen=True):
    """Of a class's good parts, in the pixels of the upright crop."""

    length: Positive
    #: x, y, x, y, ... of each contour, holes too. Shapes are limited as crops are.
    polygons: Annotated[tuple[tuple[Annotated[int, msgspec.Meta(ge=0, le=4096)], ...], ...], msgspec.Meta(min_length=1)]

    def __post_init__(self) -> None:
        if any(not each or len(each) % 2 for each in self.polygons):
            raise InputError("a polygon is a list of x and y")


class SurfaceModel(Settings, frozen=True):
    """A Gaussian mixture of the local colour contrasts on a class's good parts."""

    zoom: Annotated[float, msgspec.Meta(gt=0, le=8)]  #: the pixels that it was fitted on, per pixel of the crop
    #: Per component: ten factors of 1, b, g, r, bb, bg, br, gg, gr and rr, which give its weighted log density.
    components: Annotated[
        tuple[Annotated[tuple[Number, ...], msgspec.Meta(min_length=10, max_length=10)], ...],
        msgspec.Meta(min_length=1),
    ]


class PostprocessingConfig(Settings, frozen=True):
    """Pose distances are those of `ProposalDecoder.distances`. Areas are shares of a whole part's."""

    rule: VerdictRule

    proposal_thresh: Probability  #: the objectness from which a peak is a proposal
    pose_nms_distance: Positive  #: proposals closer than this are one
    confident_proposal: Share  #: the objectness from which a proposal goes to the head in the first round
    #: Per round: the pose distance within which only the best proposal goes to the head.
    round_distances: Annotated[tuple[Positive, ...], msgspec.Meta(min_length=1)]
    min_unexplained_area: Share  #: of foreground without a detection, under a proposal of a later round

    score_thresh: Share  #: the confidence from which the upright head's output is a detection
    mask_thresh: Probability  #: below one half, so that a pixel in doubt between two parts is not lost to both
    unclaimed_mask_thresh: Positive  #: takes its place within a covered part's amodal mask, where no other is surer
    mask_nms_thresh: Share  #: detections whose masks overlap by more than this IoU are one object
    max_claimed: Share  #: a detection is a duplicate when better ones have more than this share of its pixels

    fragment_max_area: Positive  #: of the fragments of one part together
    fragment_max_angle: Positive  #: between their poses, in degrees
    fragment_max_distance: Positive  #: between their centres, in the part's lengths and widths
    fragment_overlap: Share  #: of the smaller one; from it, and within the next distance, two claim the same pixels
    fragment_overlap_distance: Positive
    loose_piece_max_area: Share  #: up to it, a piece that touches nothing is reported by itself
    loose_piece_min_gap: Positive  #: around such a piece, in network pixels

    unknown_min_area: Positive  #: below it, an object that lies alone is dust
    unknown_min_area_in_pile: Positive  #: below it, it may be what shows of a part under others or beyond the frame
    unknown_min_foreign_cells: Positive  #: of the foreground map; what looks foreign counts from here at the latest
    unknown_confidence: Share  #: its ``score``, which is under that of any part
    unknown_margin: Positive  #: how far above the threshold its anomaly score lies

    #: A part is defective if more of it is neither in view, under another object nor beyond the frame.
    max_gap: Positive
    #: A part does not pass if more foreground that nothing accounts for adjoins it, and it alone.
    max_excess: Positive

    outlines: tuple[MeanOutline, ...]  #: per class, for the bend score; or none
    surfaces: tuple[SurfaceModel, ...]  #: per class, for the surface score; or none

    def with_rule(self, **changes: Any) -> "PostprocessingConfig":
        return structs.replace(self, rule=structs.replace(self.rule, **changes))


DEFAULTS = PostprocessingConfig(
    rule=VerdictRule(
        threshold=0.0,
        unsure_margin=0.0,
        min_visible=0.85,
        min_calibrated=0.5,
        occlusion_correction=0.0,
        weights={HEAD_SCORE: 1.0},
        offsets={},
    ),
    proposal_thresh=0.04,
    pose_nms_distance=0.35,
    confident_proposal=0.3,
    round_distances=(1.0, 3.0, 1.0),
    min_unexplained_area=0.14,
    score_thresh=0.25,
    mask_thresh=0.35,
    unclaimed_mask_thresh=0.05,
    mask_nms_thresh=0.5,
    max_claimed=0.55,
    fragment_max_area=1.3,
    fragment_max_angle=65.0,
    fragment_max_distance=0.75,
    fragment_overlap=0.07,
    fragment_overlap_distance=0.5,
    loose_piece_max_area=0.35,
    loose_piece_min_gap=3.0,
    unknown_min_area=0.08,
    unknown_min_area_in_pile=0.6,
    unknown_min_foreign_cells=10.0,
    unknown_confidence=0.15,
    unknown_margin=10.0,
    max_gap=0.06,
    max_excess=0.04,
    outlines=(),
    surfaces=(),
)

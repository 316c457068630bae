"""Correct a frame's light and scale where they have drifted a little, and refuse it where they have drifted more."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from statistics import median
from typing import Any

import cv2
import numpy as np

from ...errors import InputError
from ...io.manifest import Conditions, ImageQuality
from ...postprocessing.bend import area_ratio
from ...postprocessing.predictor import Predictor
from ...postprocessing.surface import finest_zoom
from ...structures.parts import Part
from .limits import WHITE, check_image, check_parts
from .measures import MAX_MEASURED, SURE, WHOLE, FrameMeasures, belt_pitch, measure

LIGHT_RANGE = (0.5, 1.6)  # that is corrected
MAX_TINT = 1.6  # the most that one channel of the light may have changed against another
MAX_BELT_CHANGE = 1.35
MAX_ZOOM = 1.17  # that is corrected
MIN_ZOOM = 1.025  # from which the belt is asked whether the camera has moved
MAX_PLAIN_ZOOM, MIN_PLAIN_GROWTH = 1.15, 0.04  # on a plain belt: what is corrected, and from which logarithm up
MIN_WITNESSES = 3  # the parts that it takes to say that the scale has changed
MIN_BATCH = 20
LARGER = 0.7  # the quantile of the parts' sizes that stands for all
OVERFLOWING = 1.25  # a size that the crop does not hold
MAX_AREA_RATIO = 1.06  # from which that size is tried
SCORE_NOISE = 0.5  # in log odds: by so much good parts of varied size may score better at a wrong scale
CALIBRATE = "if the change is to stay, run `calibrate`"


def with_gain(image: np.ndarray, gain: np.ndarray) -> np.ndarray:
    if (gain == 1).all():
        return image
    return cv2.LUT(image, np.outer(np.arange(256), gain)[None].round().clip(0, 255).astype(np.uint8))


def part_colour_change(measures: FrameMeasures, conditions: Conditions) -> np.ndarray | None:
    """The logarithm of its ratio in each channel."""
    ratios = [colour / conditions.part_colours[index] for index, colour in measures.part_colours.items()]
    return np.log(ratios).mean(0) if ratios else None


def size_change(measures: FrameMeasures, sizes: Sequence[float]) -> float | None:
    """The logarithm of their ratio. Tilt and breakage only make parts smaller, so the larger ones are taken."""
    ratios = [size / sizes[index] for index, size in measures.part_sizes]
    return float(np.quantile(np.log(ratios), LARGER)) if ratios else None


def _passing(parts: Sequence[Part]) -> int:
    return sum(part.verdict == "good" for part in parts)


def _mostly_rejected(parts: Sequence[Part]) -> bool:
    """Of so many that it is not chance."""
    return len(parts) >= MIN_BATCH and sum(part.verdict == "defective" for part in parts) > 2 / 3 * len(parts)


def _typical_score(parts: Sequence[Part]) -> float:
    return float(np.median([part.anomaly_score for part in parts] or [np.inf]))


def _pass_better(parts: Sequence[Part], others: Sequence[Part]) -> bool:
    """Those that pass have lower scores than the ``others`` that do, and are not far fewer."""
    own, other = ([part for part in each if part.verdict == "good"] for each in (parts, others))
    return 2 * len(own) >= len(other) and _typical_score(own) < _typical_score(other) - SCORE_NOISE


def _in_words(ratios: np.ndarray) -> str:
    return "{:.2f} times as bright in blue, {:.2f} in green and {:.2f} in red".format(*ratios)


@dataclass
class _Prediction:
    """The parts of an image, once ``gain`` and ``zoom`` are corrected."""

    image: np.ndarray
    predictor: Predictor
    region: np.ndarray | None
    gain: np.ndarray
    zoom: float

    def __post_init__(self) -> None:
        self.corrected, self.scale = with_gain(self.image, self.gain), self.predictor.image_scale / self.zoom
        self.parts = self.predictor(self.corrected, self.scale, self.region)

    @cached_property
    def measures(self) -> FrameMeasures:
        return measure(self.image, self.parts, finest_zoom(self.predictor.image_scale))

    def zoomed(self, factor: float) -> "_Prediction":
        return replace(self, zoom=self.zoom * factor)


@dataclass
class Frame:
    """One image on its way to a verdict. ``record`` has what was measured, even if the frame is then refused."""

    image: np.ndarray
    predictor: Predictor
    quality: ImageQuality
    region: np.ndarray | None
    record: dict[str, Any] = field(default_factory=dict)

    def _note(self, **values: Any) -> None:
        self.record |= {name: np.round(value, 3).tolist() for name, value in values.items()}

    def parts(self) -> list[Part]:
        """Raises InputError if they cannot be trusted."""
        conditions = self.quality.conditions
        gain, zoom = (np.array(conditions.gain), conditions.zoom) if conditions else (np.ones(3), 1.0)
        check_image(self.image, self.quality, self.predictor.image_scale / zoom)
        self._seen = _Prediction(self.image, self.predictor, self.region, gain, zoom)
        if conditions:
            light = self._correct_light(conditions)
        check_parts(self._seen.corrected, self._seen.parts, self.predictor, self.quality, self._seen.scale)
        if conditions:
            self._correct_scale(conditions)
            self._check_blur(conditions)
            self._check_part_colour(conditions, light)
        return self._seen.parts

    def _correct_light(self, conditions: Conditions) -> np.ndarray:
        """The logarithm of the change in light. The belt tells it, but only if the parts have changed along with it."""
        light = np.zeros(3)
        if self._seen.measures.background is None:
            return light
        belt = np.log(self._seen.measures.background / conditions.background)
        self._note(background=np.exp(belt), light=np.exp(light))
        if abs(belt).max() <= conditions.background_tolerance:
            return light
        parts, seen = part_colour_change(self._seen.measures, conditions), _in_words(np.exp(belt))
        if parts is not None and np.linalg.norm(parts) < np.linalg.norm(parts - belt):
            if abs(belt).max() > conditions.background_tolerance + np.log(MAX_BELT_CHANGE):
                raise InputError(f"the belt is {seen} as in the model's photos, and the parts are not; {CALIBRATE}")
            return light
        self._note(light=np.exp(belt))
        low, high = np.log(LIGHT_RANGE) + conditions.background_tolerance * np.array([-0.5, 0.5])
        if not low <= belt.mean() <= high or np.ptp(belt) > np.log(MAX_TINT):
            raise InputError(f"the light or the belt is {seen} as in the model's photos; {CALIBRATE}")
        clipped = np.max(conditions.part_colours, 0) >= WHITE  # more light has added nothing there to take off
        self._seen = replace(self._seen, gain=self._seen.gain / np.exp(np.where(clipped, np.minimum(belt, 0), belt)))
        return belt

    def _check_part_colour(self, conditions: Conditions, light: np.ndarray) -> None:
        if (change := part_colour_change(self._seen.measures, conditions)) is not None:
            self._note(part_colour=np.exp(change - light))
            if abs(change - light).max() > conditions.part_tolerance and _passing(self._seen.parts):
                seen = _in_words(np.exp(change - light))
                raise InputError(f"against the belt, the parts are {seen} as in the model's photos; {CALIBRATE}")

    def _correct_scale(self, conditions: Conditions) -> None:
        """Parts of a wrong size look as a moved camera does. Only the belt's own pattern tells the two apart.

        A plain belt cannot, so there the parts are followed, but less far.
        """
        change = size_change(self._seen.measures, conditions.part_sizes) or 0.0
        # A part that is far too large overflows its crop, so that it measures right and is rejected.
        failing = sum(part.verdict == "defective" for part in self._seen.parts) > _passing(self._seen.parts)
        are_broken = False
        if conditions.belt_pitch and (failing or abs(change) > np.log(MIN_ZOOM)):
            self._follow_belt(conditions.belt_pitch, change)
        # Parts that are a little small may be broken, so only their own spread and more is taken for the camera.
        elif not conditions.belt_pitch and not -conditions.size_tolerance <= change <= MIN_PLAIN_GROWTH:
            other = self._at_parts_size(conditions, change)
            are_broken = change < 0 and _mostly_rejected(other.parts)
            self._seen = self._seen if are_broken else self._if_mild(other, abs(change) > conditions.size_tolerance)
        change = size_change(self._seen.measures, conditions.part_sizes) or 0.0
        self._note(part_size=np.exp(change), zoom=self._seen.zoom / conditions.zoom)
        is_crowd = len(self._seen.parts) >= MIN_WITNESSES and not are_broken
        is_off, passing = abs(change) > conditions.size_tolerance, _passing(self._seen.parts)
        size, wrong = float(np.exp(change)) if is_off else OVERFLOWING, is_off and passing > 0
        in_doubt = False
        if not wrong and is_crowd and (is_off or (failing and not passing) or self._parts_are_too_wide()):
            resized = self._seen.zoomed(size).parts  # parts that fit at no other size are simply defective
            is_better = not passing or _typical_score(resized) < _typical_score(self._seen.parts)
            wrong = is_better and _passing(resized) > max(passing, not is_off)
            in_doubt = _pass_better(resized, self._seen.parts)
        # One or two odd parts, or a batch of broken ones, say nothing of the camera.
        if (wrong and not is_crowd) or (in_doubt and not wrong):
            rule = self.predictor.config.rule
            score = math.nextafter(rule.threshold - rule.unsure_margin, math.inf)
            self._seen.parts = [
                replace(p, verdict="unsure", anomaly_score=score) if p.verdict == "good" else p
                for p in self._seen.parts
            ]
        elif wrong:
            cause = f"the parts look about {size:.2f} times their size in the model's photos, and the belt does not"
            raise InputError(
                f"{cause} confirm it; they are the wrong size, or the camera has moved and needs `calibrate`"
            )

    def _parts_are_too_wide(self) -> bool:
        """The head cuts a large part's mask to the length that it knows, but follows its width."""
        outlines = self.predictor.config.outlines
        whole = (p for p in self._seen.parts if outlines and p.score >= SURE and p.visible_fraction >= WHOLE)
        ratios = [area_ratio(p.view, outlines[p.category_id]) for p in islice(whole, MAX_MEASURED) if p.view]
        return bool(ratios) and median(ratios) > MAX_AREA_RATIO

    def _follow_belt(self, usual_pitch: float, size_change: float) -> None:
        """The parts must bear the belt out, since compression can draw a pattern too."""
        zoom = (belt_pitch(self.image, self._seen.parts, usual_pitch) or usual_pitch) / usual_pitch
        if abs(np.log(zoom)) < np.log(MIN_ZOOM):
            return
        other = self._seen.zoomed(zoom)
        if size_change / np.log(zoom) < 1 / 3 and _typical_score(other.parts) >= _typical_score(self._seen.parts):
            return
        if abs(np.log(zoom)) > np.log(MAX_ZOOM):
            self._note(zoom=zoom)
            raise InputError(f"belt and parts look {zoom:.2f} times their size in the model's photos; {CALIBRATE}")
        self._seen = other

    def _at_parts_size(self, conditions: Conditions, change: float) -> _Prediction:
        """If there are several."""
        other = self._seen
        if sum(part.score >= SURE for part in other.parts) < MIN_WITNESSES:
            return other
        for _ in range(2):  # the head draws a mask towards the size that it knows, so one step falls short
            other = other.zoomed(float(np.exp(change)))
            if abs(change := size_change(other.measures, conditions.part_sizes) or 0.0) < np.log(MIN_ZOOM):
                break
        return other

    def _if_mild(self, other: _Prediction, is_off: bool) -> _Prediction:
        """A size that good parts may have is corrected only if they then score better."""
        is_mild = abs(np.log(other.zoom / self._seen.zoom)) <= np.log(MAX_PLAIN_ZOOM)
        is_better = is_off or _typical_score(other.parts) < _typical_score(self._seen.parts)
        return other if is_mild and is_better else self._seen

    def _check_blur(self, conditions: Conditions) -> None:
        if (blur := self._seen.measures.edge_blur) is not None:
            self._note(blur=(added := np.sqrt(max(0, blur**2 - conditions.edge_blur**2))))
            if blur > conditions.max_edge_blur:
                cause = f"the frame is blurred by about {added:.1f} pixels more than the model's photos"
                raise InputError(f"{cause}; check the focus and the shutter time")

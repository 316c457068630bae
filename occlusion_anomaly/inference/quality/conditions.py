"""Measure a line's conditions from photos of good parts."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import structs

from ...errors import InputError
from ...io.manifest import Conditions, ImageQuality
from ...postprocessing.predictor import Predictor
from ...postprocessing.surface import finest_zoom
from ...structures.parts import Part
from ...structures.regions import union
from .drift import LARGER, part_colour_change, size_change, with_gain
from .limits import confidence, measure_image_quality
from .measures import SURE, FrameMeasures, belt_pitch, measure

#: What a frame may differ by beyond the photos' own spread, as logarithms.
BACKGROUND_MARGIN, PART_MARGIN, SIZE_MARGIN = 0.06, 0.3, 0.06
BLUR_MARGIN = 1.52  # pixels
ZOOMS = 1.2 ** np.array([-1, 1, -2, 2, -3, 3, -4, 4, -5, 5, -6, 6])
SEARCH_PHOTOS = 3
MIN_CHANGE = 0.1  # of the light, that `calibrate` takes for one


def _spread(deviations: Sequence[Any]) -> float:
    """The most that all but a few of the photos deviate by."""
    largest = [np.abs(each).max() for each in deviations if each is not None]
    return float(np.quantile(largest, 0.95)) if largest else 0.0


def _pooled(measures: Sequence[FrameMeasures]) -> FrameMeasures:
    backgrounds = [each.background for each in measures if each.background is not None]
    classes = {index for each in measures for index in each.part_colours}
    colours = {i: np.median([m.part_colours[i] for m in measures if i in m.part_colours], axis=0) for i in classes}
    blurs = [each.edge_blur for each in measures if each.edge_blur]
    sizes = [size for each in measures for size in each.part_sizes]
    background = np.median(backgrounds, axis=0) if backgrounds else None
    return FrameMeasures(background, colours, sizes, float(np.median(blurs)) if blurs else None)


def _rounded(values: Any) -> Any:
    return tuple(np.round(values, 3).tolist())


def _usual_size(measures: FrameMeasures, category_id: int) -> float:
    """0 if no part of that class was measured."""
    sizes = [size for index, size in measures.part_sizes if index == category_id]
    return round(float(np.quantile(sizes or [0], LARGER)), 2)


def with_conditions(
    photos: Sequence[np.ndarray],
    predictor: Predictor,
    quality: ImageQuality,
    region: np.ndarray | None,
    gain: np.ndarray | None = None,
    zoom: float = 1.0,
) -> ImageQuality:
    """``quality`` with the conditions of BGR ``photos``, which ``gain`` and ``zoom`` bring to those of training.

    Conditions that it has already give the parts' sizes and sharpness, and the least tolerances. It gets none if the
    model measures no part of some class.
    """
    gain, scale, old = np.ones(3) if gain is None else gain, predictor.image_scale / zoom, quality.conditions
    found = [predictor(with_gain(photo, gain), scale, region) for photo in photos]
    measures = [measure(*each, finest_zoom(predictor.image_scale)) for each in zip(photos, found, strict=True)]
    typical, classes = _pooled(measures), range(len(predictor.categories))
    frame_size = Counter(photo.shape[1::-1] for photo in photos).most_common(1)[0][0]
    quality = structs.replace(quality, frame_size=frame_size)
    sizes = [_usual_size(typical, index) for index in classes]
    colours = {i: np.multiply(old.part_colours[i], old.gain) / gain for i in classes} if old else {}
    colours |= typical.part_colours
    if typical.background is None or not (old or (all(sizes) and len(colours) == len(classes))):
        return quality
    pitches = [pitch for each in zip(photos, found, strict=True) if (pitch := belt_pitch(*each))]
    steady = [each for each in pitches if abs(np.log(each / np.median(pitches))) < 0.02]
    blur = old.edge_blur if old else typical.edge_blur or 0
    conditions = Conditions(
        gain=_rounded(gain),
        zoom=round(zoom, 4),
        background=_rounded(typical.background),
        background_tolerance=1,
        part_colours=[_rounded(colours[index]) for index in classes],
        part_tolerance=1,
        part_sizes=old.part_sizes if old else sizes,
        size_tolerance=1,
        edge_blur=round(blur, 3),
        max_edge_blur=old.max_edge_blur
        if old
        else round(np.hypot(_spread([m.edge_blur for m in measures]), BLUR_MARGIN).item(), 3),
        belt_pitch=round(float(np.median(steady)), 3) if len(steady) > len(photos) / 2 else None,
    )
    backgrounds = [np.log(m.background / typical.background) for m in measures if m.background is not None]
    tolerances = {
        "background_tolerance": BACKGROUND_MARGIN + _spread(backgrounds),
        "part_tolerance": PART_MARGIN + _spread([part_colour_change(each, conditions) for each in measures]),
        "size_tolerance": SIZE_MARGIN + _spread([size_change(each, conditions.part_sizes) for each in measures]),
    }
    tolerances = {name: round(max(value, getattr(old, name, 0)), 3) for name, value in tolerances.items()}
    masks = (
        union((p.region for p in parts), (0, 0, *photo.shape[1::-1])) > 0
        for photo, parts in zip(photos, found, strict=True)
    )
    levels = measure_image_quality(zip(photos, masks, strict=True), scale, quality.white_level)
    return structs.replace(levels, frame_size=frame_size, conditions=structs.replace(conditions, **tolerances))


def with_further_classes(old: Conditions, photos: Sequence[np.ndarray], predictor: Predictor) -> Conditions:
    """With the colours and sizes of the predictor's classes that ``old`` lacks, from ``photos`` of their good parts."""
    scale, gain = predictor.image_scale / old.zoom, np.array(old.gain)
    typical = _pooled([measure(photo, predictor(with_gain(photo, gain), scale), 1) for photo in photos])
    colours, sizes = list(old.part_colours), list(old.part_sizes)
    for index in range(len(sizes), len(predictor.categories)):
        sizes.append(_usual_size(typical, index))
        if not sizes[-1] or index not in typical.part_colours:
            raise InputError(f"the model is sure of no {predictor.categories[index]!r} yet; give it more --minutes")
        colours.append(_rounded(typical.part_colours[index]))
    return structs.replace(old, part_colours=colours, part_sizes=sizes)


def remeasured(
    photos: Sequence[np.ndarray], predictor: Predictor, quality: ImageQuality, region: np.ndarray | None
) -> ImageQuality:
    """For a line whose camera, lamp or belt may have changed. The parts in ``photos`` are good, so they tell how."""
    old, few = quality.conditions, photos[:: len(photos) // SEARCH_PHOTOS + 1]
    gain, zoom = (np.array(old.gain), old.zoom) if old else (np.ones(3), 1.0)

    def found(photo: np.ndarray, zoom: float) -> list[Part]:
        return predictor(with_gain(photo, gain), predictor.image_scale / zoom, region)

    def sureness(zoom: float) -> float:
        try:
            return confidence([part for photo in few for part in found(photo, zoom)])
        except InputError:  # it would be too large
            return 0

    if old and sureness(zoom) < quality.min_confidence:
        zoom = max((zoom, *(zoom * ZOOMS).tolist()), key=sureness)
    for _ in range(3) if old else ():
        assert old
        typical = _pooled([measure(photo, found(photo, zoom), 1) for photo in photos[:: len(photos) // 10 + 1]])
        size, colour = size_change(typical, old.part_sizes), part_colour_change(typical, old)
        if size is None or colour is None:
            break
        wanted = old.gain / np.exp(colour) if abs(colour).max() > MIN_CHANGE else np.array(old.gain)
        moved = abs(size) > (old.size_tolerance / 3 if zoom == old.zoom else 0.005)
        if not moved and np.allclose(gain, wanted, 0.02):
            break
        gain, zoom = wanted, zoom * float(np.exp(size * moved))
    if not any(part.score >= SURE for photo in few for part in found(photo, zoom)):
        raise InputError("the model is sure of no part in these photos, at any scale; fit a new one")
    return with_conditions(photos, predictor, quality, region, gain, zoom)

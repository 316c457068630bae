"""What one frame shows of the line's light, focus and scale."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ...structures.parts import Part
from ...structures.regions import Region, union

GRID = 96  # colours are sampled at about so many places a side
MIN_SAMPLES = 20
BLACK_LEVEL = 3  # added to colours, so that the ratio of two dark ones is not all noise
SURE, WHOLE = 0.6, 0.8  # the confidence of a part that is measured, and how much of it shows if its size is
MAX_MEASURED, EDGE_POINTS = 8, 60  # parts, and points on each
PROFILE = np.arange(-6, 7, dtype=np.float32)  # across an edge
TILE, MAX_TILES, MIN_TILES = 64, 12, 3
MIN_FREQUENCY, PROMINENCE = 4, 8.0  # of a belt's pattern: cycles a tile, and times the power around it
PITCH_RANGE = 1.45  # times its usual pitch, within which a pattern is looked for


@dataclass(frozen=True)
class FrameMeasures:
    background: np.ndarray | None  #: BGR, unless parts fill the frame
    part_colours: dict[int, np.ndarray]  #: BGR, by class
    part_sizes: list[tuple[int, float]]  #: class, and radius of gyration in the pixels of its crop
    edge_blur: float | None  #: a mean over four directions in which the worst weighs most, so that motion counts


def measure(image: np.ndarray, parts: Sequence[Part], finest_zoom: float) -> FrameMeasures:
    """``finest_zoom`` is the pixels in which blur is measured, per pixel of a crop."""
    step = max(1, round(np.sqrt(image.shape[0] * image.shape[1]) / GRID))
    colours = image[::step, ::step]
    owners = np.full(colours.shape[:2], -1)
    for part in parts:
        mask = part.region
        samples = mask.pixels[-mask.y % step :: step, -mask.x % step :: step]
        own, there = Region(-(-mask.x // step), -(-mask.y // step), samples).overlap((0, 0, *owners.shape[::-1]))
        owners[there][samples[own]] = part.category_id if part.score >= SURE else -2
    counts = np.bincount(owners.ravel() + 2, minlength=2)[1:]
    enough = np.flatnonzero(counts >= [owners.size / 10, *[MIN_SAMPLES] * (len(counts) - 1)]) - 1
    medians = {int(owner): np.median(colours[owners == owner], axis=0) + BLACK_LEVEL for owner in enough}
    sure = [part for part in parts if part.view and part.score >= SURE]
    whole = [part for part in sure if part.visible_fraction >= WHOLE]
    whole = [part for part in whole if part.verdict != "defective"] or whole  # a broken part tells no size
    sizes = [(part.category_id, _radius_of_gyration(part)) for part in whole[: 4 * MAX_MEASURED]]
    return FrameMeasures(medians.pop(-1, None), medians, sizes, _edge_blur(image, sure[:MAX_MEASURED], finest_zoom))


def _radius_of_gyration(part: Part) -> float:
    assert part.view
    moments = cv2.moments((part.view.amodal > 0.5).view(np.uint8))
    stride = part.view.size[0] / part.view.amodal.shape[1]
    return stride * float(np.sqrt((moments["mu20"] + moments["mu02"]) / max(1, moments["m00"]) + 1 / 6))


def _edge_blur(image: np.ndarray, parts: Sequence[Part], finest_zoom: float) -> float | None:
    """The standard deviation of the Gaussian that would give a sharp step the slope of the parts' crisper edges."""
    lines = []
    for part in parts:
        assert part.view
        outlines = cv2.findContours(part.region.pixels.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
        points = max(outlines, key=len).astype(np.float32).view(np.complex64).ravel() + complex(*part.region.box[:2])
        chosen = np.arange(0, len(points) - 8, len(points) // EDGE_POINTS + 1)
        normals = np.exp(1j * np.angle(1j * (points[chosen + 8] - points[chosen])))
        lines.append(points[chosen + 4, None] + normals[:, None] * PROFILE * part.view.scale / finest_zoom)
    places = np.vstack([np.zeros((0, len(PROFILE)), complex), *lines]).astype(np.complex64)
    if len(places) < MIN_SAMPLES:
        return None
    x, y = np.ascontiguousarray(places.real.T), np.ascontiguousarray(places.imag.T)
    profiles = cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).astype(np.float32)
    contrasts, slopes = np.ptp(profiles, axis=0).max(1), abs(np.diff(profiles, axis=0)).max(0).max(1)
    blurs = contrasts / np.maximum(slopes, 1) / np.sqrt(2 * np.pi)
    directions = np.round(np.angle(places[:, -1] - places[:, 0]) / (np.pi / 4)) % 4
    groups = (blurs[(directions == each) & (contrasts > contrasts.max() / 4)] for each in range(4))
    medians = [np.median(each) for each in groups if len(each) >= MIN_SAMPLES / 2]
    return float(np.mean(np.power(medians, 4)) ** 0.25) if medians else None


def belt_pitch(image: np.ndarray, parts: Sequence[Part], near: float | None = None) -> float | None:
    """The pitch in pixels of the belt's weave or pattern, if it has one ``near`` that. It is a ruler in the frame."""
    height, width = image.shape[:2]
    taken = union((part.region for part in parts), (0, 0, width, height))
    corners = np.mgrid[0 : height - TILE + 1 : TILE // 2, 0 : width - TILE + 1 : TILE // 2].reshape(2, -1)
    (top, left), sums = corners[:, :: corners.shape[1] // 1000 + 1], cv2.integral(taken)
    is_free = sums[top + TILE, left + TILE] + sums[top, left] == sums[top + TILE, left] + sums[top, left + TILE]
    free = [np.s_[y : y + TILE, x : x + TILE] for y, x in zip(top[is_free], left[is_free], strict=True)]
    if len(free) < MIN_TILES:
        return None
    tiles = np.array([image[box] for box in free[:: len(free) // MAX_TILES + 1]]) @ np.full(3, 1 / 3, np.float32)
    tiles = (tiles - tiles.mean((1, 2), keepdims=True)) * cv2.createHanningWindow((TILE, TILE), cv2.CV_32F)
    spectra = np.array([cv2.dft(tile, flags=cv2.DFT_COMPLEX_OUTPUT) for tile in tiles])
    power = np.fft.fftshift(np.mean(spectra**2, 0).sum(2)) + TILE
    offsets = np.indices(power.shape) - TILE // 2
    frequency = np.hypot(*offsets)
    # A peak stands out along both axes, unlike the ridge that streaks or a rail give.
    around = np.max([np.roll(power, shift, axis) for shift in (-3, 3) for axis in (0, 1)], 0)
    peaks = (power == cv2.dilate(power, np.ones((3, 3)))) & (power > PROMINENCE * around)
    peaks &= (frequency >= MIN_FREQUENCY) & (frequency < TILE / 2 - 1)
    if near:
        peaks &= (frequency * near > TILE / PITCH_RANGE) & (frequency * near < TILE * PITCH_RANGE)
    if not peaks.any():
        return None
    row, column = np.unravel_index(np.argmax(power * peaks), power.shape)
    box = np.s_[row - 1 : row + 2, column - 1 : column + 2]
    return float(TILE / np.hypot(*(np.average(offsets[axis][box], weights=power[box]) for axis in (0, 1))))

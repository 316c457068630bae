"""Tell objects from a plain background by their colour.

The background is whatever a smooth colour surface explains, and whatever can be reached from there without crossing
an edge, which takes in soft shadows. Pixels along edges go to the side whose colour is nearer.
"""

from typing import NamedTuple

import cv2
import numpy as np

from ...structures.morphology import closed, eroded, nearest_colours, opened, pieces
from ...structures.regions import union
from .holes import MIN_HOLE, without_holes

MIN_CONTRAST = 5.0  # in Lab units
MAX_NOISE = 6.0  # in Lab units; a background that a smooth surface fits worse is no plain one
SHADOW_REACH = 20  # pixels
BLACK = np.array([-16, 0, 0], np.float32)  # in Lab, without its linear stretch near zero
FILLS_FRAME = 0.4  # the share of a photo from which its object leaves only the corners to the background


class Foreground(NamedTuple):
    """All are (H, W) bool but the last."""

    mask: np.ndarray  #: exact, but without what has the background's colour
    with_edges: np.ndarray  #: and with every sharp edge, which joins the pieces of a shiny part
    shade: np.ndarray  #: the colour of the background, in its light or in less
    tinted_shade: np.ndarray  #: its hue, which tells a deep shadow from a dark part unless the background is grey
    noise: float  #: how far the typical pixel is from the smooth surface, in Lab units


def to_lab(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_BGR2Lab)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """At each pixel. NumPy's `sum` and `norm` are several times as slow along so short an axis."""
    return np.einsum("ijk,ijk->ij", first, second)


def _norm(pixels: np.ndarray) -> np.ndarray:
    return np.sqrt(_dot(pixels, pixels))


def find_foreground(image: np.ndarray) -> Foreground:
    if (corner := _corner_colour(image)) is None:
        return _foreground(image)
    pad = max(image.shape) // 3
    *masks, noise = _foreground(cv2.copyMakeBorder(image, pad, pad, pad, pad, cv2.BORDER_CONSTANT, value=corner))
    mask, with_edges, shade, tinted_shade = (each[pad:-pad, pad:-pad] for each in masks)
    return Foreground(mask, with_edges, shade, tinted_shade, noise)


def _corner_colour(image: np.ndarray) -> list[float] | None:
    """The background's colour if one object fills the frame but for its corners."""
    small = cv2.resize(image, (32, 32), interpolation=cv2.INTER_AREA)
    lab, corners = to_lab(small), np.s_[::31, ::31]
    apart = _norm(lab - np.median(lab[corners], axis=(0, 1)))
    level = max(4 * MIN_CONTRAST, 2 * apart[corners].max())
    if apart[corners].max() > 3 * MIN_CONTRAST or without_holes(apart > level).mean() < FILLS_FRAME:
        return None
    return np.median(small[corners], axis=(0, 1)).tolist()


def _foreground(image: np.ndarray) -> Foreground:
    lab = to_lab(image)
    soft, surface = cv2.GaussianBlur(lab, (0, 0), 1.0), _background_surface(lab)
    contrast = _norm(soft - surface)
    level = cv2.threshold(cv2.convertScaleAbs(contrast, alpha=2), 0, 1, cv2.THRESH_OTSU)[0] / 2
    noise = float(np.median(contrast))
    level = max(level, 3 * noise, MIN_CONTRAST)
    strong = contrast > level
    nothing = np.zeros_like(strong)
    if not strong.any():
        return Foreground(nothing, nothing, ~nothing, nothing, noise)

    slope = _norm(np.dstack(np.gradient(soft, axis=(0, 1))))
    edge = float(np.percentile(slope[strong & ~eroded(strong, 3)], 75))
    smooth = slope < max(2.5 * np.median(slope), 0.15 * edge)
    count, labels = cv2.connectedComponents(smooth.astype(np.uint8), connectivity=4)
    patches = np.asarray(labels, np.int32)
    sizes = np.bincount(patches.ravel(), minlength=count)
    plain = contrast < max(0.4 * level, 2 * noise)
    is_background = (np.bincount(patches[plain], minlength=count) > 0.3 * sizes) & (sizes >= 12)
    is_background[0] = False
    background = _with_deep_shadows(is_background[patches], slope / edge)

    core = strong & ~background & (contrast > 0.8 * cv2.dilate(contrast, np.ones((5, 5), np.uint8)))
    core &= contrast > 0.6 * cv2.dilate(contrast, np.ones((15, 15), np.uint8))  # not the shade in a notch
    if not core.any() or not background.any():
        return Foreground(nothing, nothing, ~nothing, nothing, noise)
    to_part = _norm(lab - nearest_colours(soft, core))
    to_background = _norm(lab - nearest_colours(soft, background))
    mask = _without_highlights(~background & (to_part < to_background) & (contrast > 0.4 * level), background | plain)
    edges = cv2.dilate((slope > max(5 * np.median(slope), 0.15 * edge)).view(np.uint8), np.ones((3, 3), np.uint8))

    # Counted from BLACK, a colour in shadow is a multiple of itself in the light.
    colours, lit = soft - BLACK, surface - BLACK
    light = _dot(colours, lit) / _dot(lit, lit)
    shade = (_norm(colours - light[..., None] * lit) < MIN_CONTRAST) & (light > 0.4) & (light < 1)
    chroma, full = (_norm(each[..., 1:]) for each in (lab, surface))
    tinted = (full > 3 * MIN_CONTRAST) & (_dot(lab[..., 1:], surface[..., 1:]) > 0.9 * chroma * full) & (light < 1.1)
    tinted &= chroma > np.maximum(MIN_CONTRAST, 0.4 * light * full)
    mask &= ~_shaded_holes(mask, soft, surface, shade)
    return Foreground(
        mask, closed(mask | eroded(edges, 5), 1), shade | plain, _without_streaks(opened(tinted, 1)), noise
    )


def _without_streaks(shade: np.ndarray) -> np.ndarray:
    """A thin streak is likelier a reflection of the background than a hole."""
    compact = (each for each in pieces(shade) if each.area > 0.15 * max(each.pixels.shape) ** 2)
    return union(compact, (0, 0, *shade.shape[::-1])) > 0


def _with_deep_shadows(background: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """Grow a little way over steady slopes: a shadow fades evenly, where an edge is a narrow ridge of slope.

    ``slope`` is 1 on a typical stretch of the outline.
    """
    steady = cv2.morphologyEx(slope, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    fading = (slope < np.minimum(steady + 0.1, 0.4)).astype(np.uint8)
    fading = cv2.morphologyEx(fading, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))  # no way in through a gap in an edge
    grown = background.astype(np.uint8)
    for _ in range(SHADOW_REACH):
        cv2.copyTo(cv2.dilate(grown, cross), fading, grown)
    return grown > 0


def _background_surface(lab: np.ndarray) -> np.ndarray:
    """A cubic surface through the background's colours, grown inwards from the photo's rim."""
    side = 64
    colours = cv2.resize(lab, (side, side), interpolation=cv2.INTER_AREA).reshape(-1, 3)
    y, x = (np.mgrid[:side, :side].reshape(2, -1) + 0.5) / side * 2 - 1
    powers = sorted(((i, j) for i in range(4) for j in range(4 - i)), key=sum)
    basis = np.stack([x**i * y**j for i, j in powers], axis=1)
    rim = np.maximum(abs(x), abs(y)) > 0.8
    error = np.linalg.norm(colours - np.median(colours[rim], axis=0), axis=1)
    background = rim & (error <= np.percentile(error[rim], 70))
    for terms in (3, 3, 6, 6, 10, 10):
        surface = basis[:, :terms] @ np.linalg.lstsq(basis[background, :terms], colours[background], rcond=None)[0]
        error = np.linalg.norm(colours - surface, axis=1)
        background = error <= 3 * np.median(error[background]) + 1
    return cv2.resize(surface.reshape(side, side, 3).astype(np.float32), (lab.shape[1], lab.shape[0]))


def _without_highlights(mask: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Fill the gaps that show no background. Those that do are the part's holes."""
    count, gaps = cv2.connectedComponents((~mask).astype(np.uint8), connectivity=4)
    shown = np.bincount(gaps[background].astype(int), minlength=count)
    return mask | (shown < 0.001 * mask.sum() + 1)[gaps]


def _shaded_holes(mask: np.ndarray, lab: np.ndarray, surface: np.ndarray, shade: np.ndarray) -> np.ndarray:
    """Compact islands in an even surface that have the colour of background in shadow.

    Were they kept, a pasted part would show background in its holes even where it lies on another part.
    """
    holes = np.zeros_like(mask)
    if not mask.any():
        return holes
    colours, lit, body = lab[mask], surface[mask], np.median(lab[mask], axis=0)
    apart = np.linalg.norm(colours - body, axis=1)
    holes[mask] = shade[mask] & (apart > np.maximum(0.2 * np.linalg.norm(lit - body, axis=1), 5 * np.median(apart)))
    _, islands, stats, _ = cv2.connectedComponentsWithStats(holes.view(np.uint8))
    width, height, area = stats[:, 2:].T
    is_hole = (area >= MIN_HOLE) & (area > 0.4 * np.maximum(width, height) ** 2)
    is_hole[0] = is_hole[islands[~eroded(without_holes(mask), 5)]] = False
    return is_hole[islands]

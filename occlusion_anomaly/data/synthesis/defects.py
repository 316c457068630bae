"""Synthetic defects. A model that has seen only good parts accepts broken ones, so it must be shown some.

Nothing here knows the part. Sizes are shares of its length or area, drawn on a log scale.
"""

from dataclasses import replace
from functools import cache, partial

import cv2
import numpy as np

from ...errors import InputError
from ...structures import poses
from ...structures.parts import REASONS, Reason
from ...structures.regions import Region, distance_to, opaque
from ..extraction.cutouts import FAR, NEAR, Cutout, box_around, remapped
from .defect_canvas import Damaged, DefectCanvas, Kind, coordinates
from .hole_defects import HOLE_KINDS, bores, crush
from .sampling import any_colour, either_sign, log_uniform, pick, smooth_noise

MIN_DEFECT_PIXELS = 10
MIN_SPOT_PIXELS = 4


def _with_piece_moved(pixels: np.ndarray, piece: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    moved, rest = pixels.copy(), pixels.copy()
    moved[..., 3] = pixels[..., 3] * piece
    rest[..., 3] -= moved[..., 3]
    moved = poses.warp(moved, matrix, (piece.shape[1], piece.shape[0]), border=cv2.BORDER_REPLICATE)
    alpha = cv2.add(moved[..., 3], rest[..., 3])
    cv2.copyTo(moved, (moved[..., 3] > rest[..., 3]).astype(np.uint8), rest)
    rest[..., 3] = alpha
    return rest


def cut(canvas: DefectCanvas) -> Damaged:
    """An end or a side has broken off."""
    shares = [log_uniform(0.01, 0.2)] if np.random.rand() < 0.4 else np.random.uniform(0.1, 0.65, pick((1, 3)))
    distance, _ = canvas.beyond(*shares, crosswise=0.3)
    return canvas.removed(np.clip(distance + canvas.roughness() + 0.5, 0, 1))


def bite(canvas: DefectCanvas) -> Damaged:
    """A chip is missing from the edge or, less often, from the middle."""
    centre = canvas.point(on_edge=np.random.rand() < 0.9)
    return canvas.removed(canvas.blob(centre, max(2.5, log_uniform(0.05, 0.4) * canvas.size)))


def shave(canvas: DefectCanvas) -> Damaged:
    """A stretch of the outline is worn down, and with it any teeth or ribs."""
    near = canvas.blob(canvas.point(on_edge=True), max(4, log_uniform(0.08, 0.3) * canvas.size))
    blur = log_uniform(0.03, 0.1) * canvas.size
    smooth = cv2.GaussianBlur(canvas.mask.astype(np.float32), (0, 0), blur)
    return canvas.removed(near * np.clip((np.random.uniform(0.55, 0.8) - smooth) * 2.5 * blur + 0.5, 0, 1))


def burr(canvas: DefectCanvas) -> Damaged:
    """Material stands out from the edge."""
    coverage = canvas.blob(canvas.point(on_edge=True), max(2.5, log_uniform(0.03, 0.1) * canvas.size))
    colour = canvas.pixels[tuple(canvas.point(on_edge=False)[::-1].astype(int))][:3] * log_uniform(0.4, 1.2)
    pixels, _ = canvas.painted(colour, coverage)
    pixels[..., 3] = np.maximum(pixels[..., 3], 255 * coverage)
    return pixels, canvas.difference(pixels)


def limb(canvas: DefectCanvas) -> Damaged:
    """One thin feature, such as a tine, a pin or a tip, is short, gone or bent."""
    depth = distance_to(~canvas.mask)
    radius = log_uniform(min(2.5, depth.max() / 2), max(0.8 * depth.max(), 0.6))
    from_body = distance_to(depth > radius) - radius - 1
    count, limbs = cv2.connectedComponents((canvas.mask & (from_body > 0)).astype(np.uint8))
    weights = np.bincount(limbs[canvas.mask & (from_body > 2)], minlength=count) ** 0.5
    if not weights.any():
        return canvas.pixels, np.zeros_like(canvas.mask)
    chosen = limbs == np.random.choice(count, p=weights / weights.sum())
    reach = float(from_body[chosen].max())
    piece = (distance_to(chosen) < 1.5) & (from_body > reach * max(0, np.random.uniform(-0.25, 0.75)))
    if np.random.rand() < 0.6 or not (piece & chosen).any():
        return canvas.removed(piece.astype(np.float32))
    root = piece & chosen & (from_body <= from_body[piece & chosen].min() + 1)
    y, x = np.argwhere(root).mean(0) + 0.5
    angle = np.clip(np.degrees(log_uniform(4, 20) / reach), 7, 50) * either_sign()
    pixels = _with_piece_moved(canvas.pixels, piece, poses.rotation(angle, (x, y)))
    return pixels, opaque(pixels) != canvas.mask


def crack(canvas: DefectCanvas) -> Damaged:
    """The part has split, and its pieces have opened or slid apart."""
    pixels, seams = canvas.pixels, np.zeros_like(canvas.mask)
    for _ in range(pick((1, 1, 2, 3))):
        distance, _ = canvas.beyond(np.random.uniform(0.1, 0.5))
        outward = np.array([distance[0, 1] - distance[0, 0], distance[1, 0] - distance[0, 0]])
        distance = distance + canvas.roughness()
        line = np.argwhere(canvas.mask & (abs(distance) < 1.5))[:, ::-1]
        if not len(line):
            continue
        gap = max(2.0, log_uniform(0.02, 0.35) * canvas.size)
        hinge = line[pick((0, -1))]
        span = line.mean(0) - hinge
        opening = np.sign(span[1] * outward[0] - span[0] * outward[1])  # the way that turns the piece outwards
        angle = opening * min(35, np.degrees(gap / (np.linalg.norm(span) + 1))) * np.random.rand()
        shift = (outward + 0.4 * np.random.standard_normal(2)) * gap * np.random.rand()
        matrix = poses.translation(*shift) @ poses.rotation(angle, (float(hinge[0]), float(hinge[1])))
        pixels = _with_piece_moved(pixels, np.clip(distance + 0.5, 0, 1), matrix)
        seams |= (distance > -2) & (distance < 2 * gap + 2)
    opened = seams & canvas.mask & ~opaque(pixels)
    if opened.any() and np.random.rand() < 0.6:
        shade = 1 - np.random.uniform(0.2, 0.7) * np.exp(-distance_to(opened) / np.random.uniform(1, 4))
        pixels[..., :3] = pixels[..., :3] * shade[..., None]
    if np.random.rand() < 0.4:  # no light reaches the bottom of a narrow gap
        narrow = opened & (distance_to(opaque(pixels)) < np.random.uniform(1.5, 5))
        pixels[narrow] = (*pixels[narrow, :3].mean(0) * np.random.uniform(0.1, 0.5), 255) if narrow.any() else 0
    return pixels, opened


def bend(canvas: DefectCanvas) -> Damaged:
    """One end has turned about a point inside the part.

    The whole is then turned back to fit its pose best. A pose along one end would have the other outside the crop.
    """
    distance, pivot = canvas.beyond(*np.random.uniform(0.1, 0.5, pick((1, 4))), crosswise=1)
    ramp = np.clip(distance / (log_uniform(0.03, 0.15) * canvas.length) + 0.5, 0, 1)
    angle = ramp * np.float32(np.radians(log_uniform(7, 65)) * either_sign())
    places = canvas.x - pivot[0] + 1j * (canvas.y - pivot[1])
    straight = places[canvas.mask]
    bent = straight * np.exp(-1j * angle[canvas.mask])
    turn = np.exp(1j * np.angle(np.vdot(straight - straight.mean(), bent - bent.mean())))
    places = (places - straight.mean()) * turn + bent.mean()
    angle = cv2.remap(angle, *coordinates(places, pivot), cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    pixels = remapped(canvas.pixels, *coordinates(places * (np.cos(angle) + 1j * np.sin(angle)), pivot))
    outline = opaque(cv2.absdiff(pixels, canvas.pixels))
    return pixels, outline & (outline.sum() > 0.12 * len(canvas.points))  # a turned piece of a disc is still a disc


def bow(canvas: DefectCanvas) -> Damaged:
    """The whole part is slightly curved. Tilt does that to good parts in training, so it is drawn only when asked."""
    along = 2 * (canvas.x - canvas.points[:, 0].mean()) / canvas.length
    offset = (along**2 - 1 / 3) * np.random.uniform(0.02, 0.07) * canvas.length * either_sign()
    pixels = remapped(canvas.pixels, canvas.x + 0 * canvas.y, canvas.y + offset)
    outline = opaque(pixels) != canvas.mask
    return pixels, outline & (outline.sum() > 0.12 * len(canvas.points))


def dent(canvas: DefectCanvas) -> Damaged:
    """A small area is pushed aside."""
    centre, radius = canvas.point(on_edge=np.random.rand() < 0.7), max(3, log_uniform(0.06, 0.25) * canvas.size)
    weight = np.exp(-((canvas.x - centre[0]) ** 2 + (canvas.y - centre[1]) ** 2) / (2 * radius**2))
    angle, push = np.random.uniform(0, 2 * np.pi), radius * np.random.uniform(0.7, 1.4)
    pixels = remapped(canvas.pixels, canvas.x + weight * push * np.cos(angle), canvas.y + weight * push * np.sin(angle))
    return pixels, canvas.difference(pixels) & (weight > 0.3)


def stain(canvas: DefectCanvas) -> Damaged:
    """A spot of another colour or brightness, flat or grainy."""
    radius = max(2.5, log_uniform(0.04, 0.25) * canvas.size)
    coverage = canvas.blob(canvas.point(on_edge=False), radius, softness=log_uniform(1, radius))
    colour = any_colour(tints=(0, 15, 50))
    if np.random.rand() < 0.5:
        coverage *= np.clip(0.8 + 0.5 * smooth_noise(coverage.shape, np.random.uniform(1.5, 3)), 0, 1)
    return canvas.painted(colour, coverage * np.random.uniform(0.45, 1))


def spot(canvas: DefectCanvas) -> Damaged:
    """One or a few dots, down to the size of dust. The dust on the good parts teaches which of them are none."""
    centre, coverage = canvas.point(on_edge=False), np.zeros(canvas.mask.shape, np.float32)
    for index in range(pick((1, 1, 2, 5))):
        place = centre + np.random.standard_normal(2) * (0.06 * canvas.size if index else 0)
        coverage = np.maximum(coverage, canvas.blob(place, log_uniform(1.2, 3.5), np.random.uniform(1, 2)))
    own = canvas.pixels[..., :3]
    colour = any_colour(tints=(0, 50)) if np.random.rand() < 0.5 else own * np.random.uniform(0.3, 0.9, 3)
    return canvas.painted(colour, coverage * np.random.uniform(0.6, 1))


def scratch(canvas: DefectCanvas) -> Damaged:
    """One or a few thin light or dark strokes."""
    strokes = np.zeros(canvas.mask.shape, np.uint8)
    centre, reach = canvas.point(on_edge=False), max(4, log_uniform(0.06, 0.4) * canvas.size)
    heading = np.random.standard_normal(2)
    heading *= reach / np.linalg.norm(heading)
    for _ in range(pick((1, 1, 2, 4))):
        path = centre + np.outer((-1, 0, 1), heading) + np.random.standard_normal((3, 2)) * reach * 0.2
        cv2.polylines(strokes, [path.astype(np.int32)], False, (255,), pick((1, 1, 2)), cv2.LINE_AA)
    colour = canvas.pixels[..., :3] + np.float32(log_uniform(25, 120) * either_sign())
    return canvas.painted(colour, strokes / np.float32(255))


def scuff(canvas: DefectCanvas) -> Damaged:
    """A patch is rubbed or crushed: a little lighter or darker, streaked, with its own markings smeared."""
    radius, shape = max(3, log_uniform(0.04, 0.16) * canvas.size), canvas.mask.shape
    coverage = canvas.blob(canvas.point(on_edge=np.random.rand() < 0.25), radius, log_uniform(1, 3))
    x, y = (smooth_noise(shape, np.random.uniform(2, 8)) * np.random.uniform(0, 0.5 * radius) for _ in range(2))
    streaks = smooth_noise(shape, np.random.uniform(1.2, 3))
    streaks = cv2.blur(streaks, pick(((1, 1), (1, 5), (5, 1)))) * np.random.uniform(0, 30)
    light = np.float32(np.random.uniform(10, 60) * either_sign()) + streaks
    return canvas.painted(remapped(canvas.pixels, canvas.x + x, canvas.y + y)[..., :3] + light[..., None], coverage)


def erase(canvas: DefectCanvas) -> Damaged:
    """A marking, such as a print or a dot of paint, is missing."""
    usual = cv2.medianBlur(canvas.pixels[..., :3], 2 * max(2, int(0.12 * canvas.size)) + 1)
    odd = cv2.absdiff(usual, canvas.pixels[..., :3]).max(2) * (distance_to(~canvas.mask) > 2)
    weights = odd.ravel().astype(float) ** 4
    if not weights.any():
        return canvas.pixels, np.zeros_like(canvas.mask)
    y, x = np.unravel_index(np.random.choice(len(weights), p=weights / weights.sum()), odd.shape)
    return canvas.painted(usual, canvas.blob(np.array([x, y], np.float32), log_uniform(0.08, 0.2) * canvas.size, 2))


def swap(canvas: DefectCanvas) -> Damaged:
    """A patch shows the surface of another place on the part."""
    target, source = canvas.point(on_edge=False), canvas.point(on_edge=False)
    matrix = poses.translation(*target) @ poses.rotation(np.random.uniform(0, 360)) @ poses.translation(*-source)
    moved = poses.warp(canvas.pixels, matrix, canvas.mask.shape[::-1], border=cv2.BORDER_REPLICATE)
    return canvas.painted(moved[..., :3], canvas.blob(target, max(3, log_uniform(0.06, 0.25) * canvas.size), 2))


#: How often each kind is drawn, and the reason that the model should give for it.
KINDS: dict[Kind, tuple[float, Reason]] = {
    cut: (0.18, "missing material"),
    bite: (0.06, "missing material"),
    shave: (0.05, "missing material"),
    limb: (0.17, "missing material"),
    crack: (0.08, "shape"),
    bend: (0.12, "shape"),
    bow: (0, "shape"),
    dent: (0.04, "shape"),
    burr: (0.03, "shape"),
    stain: (0.07, "surface"),
    spot: (0.08, "surface"),
    scratch: (0.05, "surface"),
    scuff: (0.08, "surface"),
    erase: (0.04, "surface"),
    swap: (0.04, "surface"),
}
#: See `DefectCanvas`. The time that a kind takes grows with it.
ROOM: dict[Kind, float] = {crack: 0.15, bend: 0.18, crush: 0.1, bow: 0.07, limb: 0.07, dent: 0.06, burr: 0.06}
SMALL_KINDS = (shave, limb, dent, burr, spot, scratch, scuff, scuff, swap)
SMALL = 0.04  # of the part's area


def kind_named(name: str) -> Kind:
    kinds = {kind.__name__: kind for kind in KINDS}
    if name not in kinds:
        raise InputError(f"a kind of defect is one of {', '.join(kinds)}, not {name!r}")
    return kinds[name]


def _draw_kind(kinds: dict[Kind, tuple[float, Reason]]) -> Kind:
    shares = np.array([share for share, _ in kinds.values()])
    return list(kinds)[np.random.choice(len(kinds), p=shares / shares.sum())]


def add_defect(cutout: Cutout, kind: Kind | None = None) -> Cutout:
    """A damaged copy with its defect marked, or the cut-out itself if no attempt left a mark that shows.

    Small defects are the slowest to learn, so unless ``kind`` is given they often come several to a part.
    """
    mask = opaque(cutout.region.pixels)
    if np.count_nonzero(mask) < 4 * MIN_DEFECT_PIXELS:
        return cutout
    kinds = KINDS | HOLE_KINDS if bores(mask) else KINDS
    canvas_with = cache(partial(DefectCanvas, cutout))
    for _ in range(5):
        drawn = kind or _draw_kind(kinds)
        canvas = canvas_with(ROOM.get(drawn, 0.03))
        pixels, changed = drawn(canvas)
        left = opaque(pixels)
        least = MIN_SPOT_PIXELS if drawn is spot else MIN_DEFECT_PIXELS
        if changed.sum() >= least and left.sum() >= 0.25 * len(canvas.points):
            break
    else:
        return cutout
    named = "shape" if drawn is limb and (left & ~canvas.mask).any() else kinds[drawn][1]
    reason = REASONS.index("surface" if drawn is dent and (left != canvas.mask).sum() < MIN_DEFECT_PIXELS else named)
    for _ in range(pick((0, 2, 3)) if kind is None and changed.sum() < SMALL * len(canvas.points) else 0):
        canvas.pixels, canvas.mask = pixels, opaque(pixels)
        further, more = pick(SMALL_KINDS)(canvas)
        if MIN_DEFECT_PIXELS <= more.sum() < SMALL * len(canvas.points):
            pixels, changed, reason = further, changed | more, -1
    marked = cv2.dilate(changed.astype(np.uint8), np.ones((3, 3), np.uint8))
    defect = marked * np.where(distance_to(left) < 0.04 * cutout.length, np.uint8(NEAR), np.uint8(FAR))
    rows, columns = box_around(pixels[..., 3] | defect)
    x, y = cutout.region.x - canvas.pad + columns.start, cutout.region.y - canvas.pad + rows.start
    region = Region(x, y, pixels[rows, columns].copy())
    return replace(cutout, region=region, defective=True, defect=defect[rows, columns].copy(), reason=reason)

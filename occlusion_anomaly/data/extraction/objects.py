"""Find the objects in unlabelled photos, roughly, and tell them from the machine."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ...structures import poses
from ...structures.morphology import eroded, opened, pieces
from ...structures.regions import Region, distance_to, paste_mask, union
from ...structures.resizing import resize
from .foreground import FILLS_FRAME, MAX_NOISE, find_foreground, to_lab
from .holes import without_holes

WORKING_SIZE = 1200  # larger photos are searched at this size
MIN_LENGTH = 16  # pixels
MIN_FRAMES, MAX_FRAMES = 4, 15  # of one size, for their median to show what stays in place
MIN_CHANGE = 15.0  # in Lab units, from the median photo
MAX_CONTACT = 0.25  # of the frame's perimeter, for a part that fills it


class FoundObject(NamedTuple):
    mask: Region  #: rough, in the photo
    area: float  #: of what surely belongs to it
    colour: np.ndarray  #: its mean, in Lab
    is_cut: bool  #: by the frame, or by the edge of the region of interest
    is_static: bool = False  #: it is the same in most photos, as a fixture is


class StaticScene(NamedTuple):
    """What most photos of one size show."""

    lab: np.ndarray
    machine: np.ndarray  #: where colour alone cannot tell a part from the background


def at_working_size(image: np.ndarray) -> np.ndarray:
    return resize(image, min(1, WORKING_SIZE / max(image.shape)))


def static_scene(photos: Sequence[np.ndarray]) -> StaticScene | None:
    """``photos`` are of one size."""
    if len(photos) < MIN_FRAMES:
        return None
    median = np.median(list(map(at_working_size, photos)), axis=0).astype(np.uint8)
    colour, frame = find_foreground(median), (0, 0, *median.shape[1::-1])
    walls = union((each for each in pieces(colour.with_edges) if _is_cut(each, np.ones(frame[:1:-1], bool))), frame)
    return StaticScene(to_lab(median), (distance_to(walls > 0) < 3) | (colour.noise > MAX_NOISE))


def find_objects(image: np.ndarray, static: StaticScene | None, inside: np.ndarray | None = None) -> list[FoundObject]:
    """All but specks. ``inside`` is the photo's region of interest, if it has one."""
    small = at_working_size(image)
    lab, colour, size = to_lab(small), find_foreground(small), small.shape[1::-1]
    sure, joined = colour.mask, colour.with_edges
    inside = np.ones_like(sure) if inside is None else cv2.resize(inside * np.uint8(255), size) > 127
    change = np.full(sure.shape, np.inf, np.float32)
    if static:
        change = np.linalg.norm(cv2.GaussianBlur(lab - static.lab, (0, 0), 1), axis=2)
        moved = opened(change > max(MIN_CHANGE, 5 * np.median(change)), 2)
        sure, joined = (np.where(static.machine, moved, each) for each in (sure, joined))
    to_photo = poses.scaling(*np.divide(image.shape[1::-1], size))
    found, changes = [], []
    for piece in pieces(joined & inside, 9):
        box = piece.overlap((0, 0, *size))[1]
        own = piece.pixels & sure[box]
        if own.any() and np.hypot(*piece.pixels.shape) * to_photo[0, 0] >= MIN_LENGTH:
            mask = paste_mask(
                piece.pixels.astype(np.float32), to_photo @ poses.translation(piece.x, piece.y), image.shape[1::-1]
            )
            found.append(
                FoundObject(mask, own.sum() * to_photo[0, 0] ** 2, lab[box][own].mean(0), _is_cut(piece, inside))
            )
            changes.append(change[box][own].mean())
    if not static or not found:
        return found
    # A part may be laid in the same place for every photo. It still changes more between them than a fixture does.
    most = changes[int(np.argmax(np.multiply(changes, [each.area for each in found])))]
    limit = min(MIN_CHANGE, most) / 2
    return [each._replace(is_static=bool(own < limit)) for each, own in zip(found, changes, strict=True)]


def _is_cut(piece: Region, inside: np.ndarray) -> bool:
    x, y, width, height = piece.box
    around = x - 1, y - 1, width + 2, height + 2
    contact = np.count_nonzero(piece.within(around) & ~eroded(Region(0, 0, inside).within(around), 3))
    fills_frame = without_holes(piece.pixels).sum() > FILLS_FRAME * inside.size
    return contact > fills_frame * MAX_CONTACT * 2 * sum(inside.shape)

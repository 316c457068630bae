"""From the proposal network's maps to the poses of likely parts.

Shapes: M maps (one per class and 15 degrees of angle) of H x W cells, P proposals, N parts.
A pose is (x, y, angle, length), as in ``structures.poses``, in network pixels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Annotated, NamedTuple

import cv2
import msgspec
import numpy as np

from ..errors import InputError
from .config import Count, Positive, PostprocessingConfig

ANGLE_STEP = 15
CELL, FOREGROUND_CELL, DIVISOR = 8, 2, 16  # in the pixels of the shrunk image
TILE = 1024  # larger shrunk images are searched piece by piece, which bounds memory
MAX_PROPOSALS = 20_000

#: (h, w, 3) uint8 -> maps (4, M, h / 8, w / 8), and the logits (2, h / 2, w / 2) of "any object" and "a foreign one".
#: The maps are the objectness logit, the offsets to x and y in cells, and the offset to the angle in steps.
ProposalNetwork = Callable[[np.ndarray], Sequence[np.ndarray]]


class Proposals(NamedTuple):
    poses: np.ndarray  #: (P, 4)
    classes: np.ndarray
    scores: np.ndarray

    def select(self, index: np.ndarray | slice) -> "Proposals":
        return Proposals(*(each[index] for each in self))


def wrapped(angle: np.ndarray, period: np.ndarray) -> np.ndarray:
    return (angle + period / 2) % period - period / 2


def along_and_across(x: np.ndarray, y: np.ndarray, angle: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    return x * cos - y * sin, x * sin + y * cos


@dataclass(frozen=True)
class ProposalDecoder:
    """The fields are the config's PARTS and PROPOSALS keys."""

    lengths: Sequence[Positive]
    widths: Sequence[Positive]
    areas: Sequence[Positive]
    symmetries: Sequence[Annotated[int, msgspec.Meta(ge=1, le=360)]]
    downscale: Count = 2

    def __post_init__(self) -> None:
        if not len(self.lengths) == len(self.widths) == len(self.areas) == len(self.symmetries):
            raise InputError("the parts' lengths, widths, areas and symmetries must each have one entry per class")

    @property
    def stride(self) -> int:
        return CELL * self.downscale

    @cached_property
    def class_table(self) -> np.ndarray:
        """(3, classes): length, width, period of the angle."""
        return np.array([self.lengths, self.widths, 360 / np.array(self.symmetries)], np.float32)

    @cached_property
    def map_table(self) -> np.ndarray:
        """(2, M): class, angle."""
        periods = enumerate(self.symmetries)
        return np.array([(k, angle) for k, order in periods for angle in range(0, 360 // order, ANGLE_STEP)]).T

    def shrink(self, image: np.ndarray) -> np.ndarray:
        """The network's input for an image in network pixels. A plain margin would look like a foreign object."""
        right, bottom = (-side % (DIVISOR * self.downscale) for side in image.shape[1::-1])
        padded = cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
        return cv2.resize(padded, None, fx=1 / self.downscale, fy=1 / self.downscale, interpolation=cv2.INTER_AREA)

    def search(
        self, network: ProposalNetwork, image: np.ndarray, config: PostprocessingConfig
    ) -> tuple[Proposals, np.ndarray]:
        """An image's proposals, and where (2, h / 2, w / 2, bool) it shows any object and a foreign one."""
        small = self.shrink(image)
        height, width = small.shape[:2]
        margin = DIVISOR * int(np.ceil(0.75 * max(self.lengths) / self.downscale / DIVISOR))
        foreground = np.empty((2, height // FOREGROUND_CELL, width // FOREGROUND_CELL), bool)
        found: list[Proposals] = []
        for top, left in product(range(0, height, TILE), range(0, width, TILE)):
            x, y = max(0, left - margin), max(0, top - margin)
            maps, logits = network(small[y : top + TILE + margin, x : left + TILE + margin])
            tile = self.decode(maps, config.proposal_thresh, config.pose_nms_distance)
            tile.poses[:, :2] += np.multiply((x, y), self.downscale)
            # Both tiles keep a part on their seam. It goes later, like any duplicate.
            centres = np.clip(tile.poses[:, :2] / self.downscale, 0, (width, height)) - (left, top)
            found.append(tile.select(((centres >= -CELL) & (centres < TILE + CELL)).all(1)))
            _check_count(sum(len(each.poses) for each in found))
            row, column, y, x, side = (each // FOREGROUND_CELL for each in (top, left, top - y, left - x, TILE))
            foreground[:, row : row + side, column : column + side] = logits[:, y : y + side, x : x + side] > 0
        rows, columns = (-(-side // (FOREGROUND_CELL * self.downscale)) for side in image.shape[:2])
        return Proposals(*map(np.concatenate, zip(*found, strict=True))), foreground[:, :rows, :columns]

    def decode(self, maps: np.ndarray, score_thresh: float, nms_distance: float, limit: int | None = None) -> Proposals:
        """The peaks of one image's maps, best first."""
        if not np.isfinite(maps).all():
            raise FloatingPointError("the proposal network gave values that are not finite")
        logits = maps[0]
        cells = np.array(np.unravel_index(np.flatnonzero(logits > -np.log(1 / score_thresh - 1)), logits.shape))
        steps = np.array([-1, 0, 1])
        rows = np.clip(cells[1, :, None, None] + steps[:, None], 0, logits.shape[1] - 1)
        columns = np.clip(cells[2, :, None, None] + steps, 0, logits.shape[2] - 1)
        peaks = cells[:, logits[tuple(cells)] == logits[cells[0, :, None, None], rows, columns].max((1, 2))]
        index, row, column = peaks[:, np.argsort(-logits[tuple(peaks)], kind="stable")[:limit]]
        _check_count(len(index))
        classes, angles = self.map_table[:, index]
        logit, x, y, turn = maps[:, index, row, column]
        length, _, period = self.class_table[:, classes]
        angle = (angles + turn * ANGLE_STEP) * (period > ANGLE_STEP)  # a round part has no angle
        poses = np.column_stack([(column + 0.5 + x) * self.stride, (row + 0.5 + y) * self.stride, angle, length])
        # Neighbouring maps see the same part. Their poses then agree, unlike those of two parts that nearly coincide.
        proposals = Proposals(poses, classes, 1 / (1 + np.exp(-logit)))
        return proposals.select(self.pose_nms(proposals, nms_distance))

    def pose_nms(self, proposals: Proposals, distance: float) -> np.ndarray:
        """(P,) bool: no better proposal of its class is within ``distance``."""
        poses, classes, scores = proposals
        keep, order = np.ones(len(poses), bool), np.argsort(poses[:, 0])
        for start in range(0, len(poses), 128):  # in strips, so that time follows the number of parts
            own = order[start : start + 128]
            low, high = poses[own[[0, -1]], 0] + distance * max(self.lengths) * np.array([-0.25, 0.25])
            near = np.flatnonzero((poses[:, 0] >= low) & (poses[:, 0] <= high))
            rival = (classes[own, None] == classes[near]) & (scores[own, None] < scores[near])
            keep[own] = ~(rival & (self.distances(poses[own], poses[near], classes[near]) < distance)).any(1)
        return keep

    def area_within(self, proposals: Proposals, cells: np.ndarray) -> np.ndarray:
        """(P,): how much of ``cells``, a bool map like the foreground, each one's box holds, in its class's areas."""
        length, width, _ = self.class_table[:, proposals.classes]
        along, across = (np.mgrid[0.5:24, 0.5:8].reshape(2, -1).T / (24, 8) - 0.5).T
        offsets = along_and_across(along * length[:, None], across * width[:, None], -proposals.poses[:, 2:3])
        x, y = np.floor((proposals.poses.T[:2, :, None] + offsets) / (FOREGROUND_CELL * self.downscale)).astype(int)
        inside = (x >= 0) & (y >= 0) & (x < cells.shape[1]) & (y < cells.shape[0])
        return (
            (cells[y * inside, x * inside] & inside).mean(1) * length * width / np.take(self.areas, proposals.classes)
        )

    def distances(self, poses: np.ndarray, others: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """(P, N), to ``others`` of these ``classes``. Up to 1, the head can still tell which part is meant."""
        length, breadth, period = self.class_table[:, classes]
        x, y, turn = (poses[:, None, axis] - others[:, axis] for axis in range(3))
        along, across = along_and_across(x, y, others[:, 2])
        across = across / np.maximum(0.25 * breadth, 0.08 * length)
        return np.sqrt((along / (0.25 * length)) ** 2 + across**2 + (wrapped(turn, period) / 22) ** 2)


def _check_count(proposals: int) -> None:
    if proposals > MAX_PROPOSALS:
        raise InputError(f"it has more places that look like a part than the limit of {MAX_PROPOSALS:,}")

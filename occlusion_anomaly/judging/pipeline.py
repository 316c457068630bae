"""image -> finder -> one upright crop per proposal -> head -> one candidate per object"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError
from ..io.images import resize
from ..structures import poses
from .candidates import Candidate, distinct
from .examiner import Examiner, HeadNetwork
from .finder import FOREGROUND_CELL, Finder, FinderNetwork
from .fragments import join_fragments
from .unknown import claimed_cells, unknown_objects

MAX_NETWORK_PIXELS = 100_000_000
SURE = 0.3
SPACINGS = (1.0, 3.0, 1.0)  # per round: the distance within which only the best proposal is examined
MIN_UNEXPLAINED = 0.14  # of a part's area


def at_network_scale(image: np.ndarray, scale: float, size: tuple[int, int]) -> np.ndarray:
    """``image`` shows a photo of ``size`` (width, height), however it was resized. A ``scale`` of 0 keeps it."""
    if size[0] * size[1] * scale**2 > MAX_NETWORK_PIXELS:
        limit = int(MAX_NETWORK_PIXELS / scale**2)
        raise InputError(f"{size[0]}x{size[1]} is over this model's limit of {limit:,} pixels")
    return resize(image, scale * size[0] / image.shape[1]) if scale else image


@dataclass(frozen=True)
class Pipeline:
    """All that the default model needs beside its two networks."""

    finder: Finder
    examiner: Examiner
    mask_nms_thresh: float

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Pipeline":
        """The inverse of ``dataclasses.asdict``."""
        return cls(Finder(**data["finder"]), Examiner(**data["examiner"]), data["mask_nms_thresh"])

    def __call__(
        self, finder: FinderNetwork, head: HeadNetwork, image: np.ndarray, size: tuple[int, int]
    ) -> list[Candidate]:
        """``image`` is at the network's scale, and ``size`` is the (width, height) that the candidates are for."""
        proposals, foreground = self.finder.search(finder, image)
        cell, zoom = FOREGROUND_CELL * self.finder.downscale, np.divide(size, image.shape[1::-1])
        to_output = poses.scaling(*(cell * zoom))
        found: list[Candidate] = []
        wanted = proposals.scores >= SURE
        # The head is most of the cost, so it sees a doubtful proposal only if that lies on something unexplained.
        for spacing in SPACINGS:
            wanted[wanted] = self.finder.unrivalled(proposals.select(wanted), spacing)
            found += self.examiner.candidates(head, image, proposals.select(wanted), size)
            parts, proposals = distinct(found, self.mask_nms_thresh), proposals.select(~wanted)
            claimed = claimed_cells(parts, to_output, foreground.shape[1:])
            wanted = self.finder.area_within(proposals, foreground[0] & (claimed == 0)) >= MIN_UNEXPLAINED
            if not wanted.any():
                break
        unknown = unknown_objects(foreground, claimed, to_output, min(self.finder.areas) / cell**2, size)
        return join_fragments(parts, self.finder, float(zoom[0])) + unknown

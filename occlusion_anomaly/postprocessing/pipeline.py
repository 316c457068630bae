"""image -> oriented proposals -> one upright crop per proposal -> head -> one detection per object"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from ..structures import poses
from ..structures.resizing import resize
from .bend import with_bend_score
from .config import PostprocessingConfig
from .coverage import with_excess_noted, with_gaps_rejected
from .detections import Detection, mask_nms, with_fuller_mask, without_overlaps
from .fragments import join_fragments, split_loose_pieces
from .proposal_decoder import FOREGROUND_CELL, ProposalDecoder, ProposalNetwork
from .region_of_interest import on_grid
from .roi_cropper import HeadNetwork, RoiCropper
from .unknown import claimed_cells, unknown_objects

MAX_NETWORK_PIXELS = 100_000_000


def check_network_size(size: Sequence[int], scale: float) -> None:
    if size[0] * size[1] * scale**2 > MAX_NETWORK_PIXELS:
        limit = int(MAX_NETWORK_PIXELS / scale**2)
        raise InputError(f"{size[0]}x{size[1]} is over this model's limit of {limit:,} pixels")


def at_network_scale(image: np.ndarray, scale: float, size: tuple[int, int]) -> np.ndarray:
    """``image`` shows a photo of ``size`` (width, height), however it was resized. A ``scale`` of 0 keeps it."""
    check_network_size(size, scale)
    return resize(image, scale * size[0] / image.shape[1]) if scale else image


@dataclass(frozen=True)
class OrientedPipeline:
    """The default model's inference, around two networks that any backend may run."""

    decoder: ProposalDecoder
    cropper: RoiCropper
    proposal_network: ProposalNetwork
    head_network: HeadNetwork

    def __call__(
        self, image: np.ndarray, size: tuple[int, int], config: PostprocessingConfig, inside: np.ndarray | None = None
    ) -> list[Detection]:
        """``image`` is at the network's scale, and ``size`` is the (width, height) that the detections are for."""
        decoder = self.decoder
        proposals, foreground = decoder.search(self.proposal_network, image, config)
        cell, zoom = FOREGROUND_CELL * decoder.downscale, np.divide(size, image.shape[1::-1])
        if inside is not None:
            foreground &= on_grid(inside, foreground.shape[:0:-1])
            inside = on_grid(inside, image.shape[1::-1])
        to_output = poses.scaling(*(cell * zoom))
        found: list[Detection] = []
        wanted = proposals.scores >= config.confident_proposal
        # The head is most of the cost, so it sees a doubtful proposal only if that lies on something unexplained.
        for distance in config.round_distances:
            wanted[wanted] = decoder.pose_nms(proposals.select(wanted), distance)
            found += self.cropper.detections(self.head_network, image, proposals.select(wanted), size, config, inside)
            parts, proposals = mask_nms(found, config), proposals.select(~wanted)
            claimed = claimed_cells(parts, to_output, size, foreground.shape[1:])
            left_over = foreground[0] & (claimed == 0)
            if np.count_nonzero(left_over) * cell**2 < config.min_unexplained_area * min(decoder.areas):
                break
            wanted = decoder.area_within(proposals, left_over) >= config.min_unexplained_area
            if not wanted.any():
                break
        unknown = unknown_objects(foreground, claimed, to_output, min(decoder.areas) / cell**2, size, config)
        parts = join_fragments([with_bend_score(part, config, size) for part in parts], decoder, float(zoom[0]), config)
        # Where parts meet, the head gives some pixels to neither. Those are no gaps, so the masks are filled first.
        parts = [with_fuller_mask(part, size, config) for part in parts]
        parts = with_gaps_rejected(parts + unknown, decoder.areas, size, config, inside)[: len(parts)]
        parts = with_excess_noted(parts, left_over, to_output, [area / cell**2 for area in decoder.areas], config)
        return without_overlaps(split_loose_pieces(parts, decoder, float(zoom[0]), config) + unknown, size)

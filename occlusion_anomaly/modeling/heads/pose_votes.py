"""Each cell of an R-CNN's feature map votes for the pose of the part that shows in it.

Two crossing parts can have the same box, and then the same ROI features. Their cells still vote for two poses.
Shapes: B images, H x W cells, V votes, N parts.
"""

from collections.abc import Sequence

import numpy as np
import torch
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional as F

from ...postprocessing.proposal_decoder import ANGLE_STEP, ProposalDecoder
from ..blocks import OutputLayer, conv_block

CHANNELS = 96
MIN_WEIGHT, MAX_VOTES = 0.25, 400
MIN_SUPPORT = 0.08  # of a part's area
AGREEING, SPENT = 1.0, 1.6  # the pose distances within which votes are averaged, and are not used again


class PoseVotes(nn.Module):
    """Its maps are (B, 5, H, W): the logit of the share of a cell that a part covers, x and y to that part's centre
    in part lengths, and the cosine and sine of its angle times its order of symmetry."""

    def __init__(self, in_channels: int, stride: int, decoder: ProposalDecoder) -> None:
        super().__init__()
        self.stride, self.decoder = stride, decoder
        self.first = conv_block(in_channels, CHANNELS)
        self.context = nn.ModuleList(conv_block(CHANNELS, CHANNELS, dilation=each) for each in (2, 4, 1))
        self.predictor = OutputLayer(CHANNELS, torch.tensor([-2.0, 0, 0, 0, 0]))

    def forward(self, features: Tensor) -> Tensor:
        features = self.first(features)
        for block in self.context:
            features = features + block(features)
        return self.predictor(features)

    def losses(self, maps: Tensor, targets: Sequence[Instances]) -> dict[str, Tensor]:
        """``targets`` are on the CPU."""
        wanted = torch.stack([self._targets(each, *maps.shape[2:]) for each in targets]).to(maps.device)
        shares, errors = (
            wanted[:, :1],
            (maps[:, 1:] - wanted[:, 1:]).abs() * maps.new_tensor([3, 3, 1, 1])[:, None, None],
        )
        return {
            "loss_voters": 4 * F.binary_cross_entropy_with_logits(maps[:, :1], shares),
            "loss_votes": (errors * shares).sum() / shares.sum().clamp(min=10),
        }

    def _targets(self, target: Instances, height: int, width: int) -> Tensor:
        wanted = torch.zeros(5, height, width)
        if len(target):
            shares, owners = F.avg_pool2d(target.gt_masks.tensor.float(), self.stride, ceil_mode=True).max(0)
            length, _, period = torch.from_numpy(self.decoder.class_table)[:, target.gt_classes[owners]]
            x, y, angle, _ = target.gt_poses[owners].permute(2, 0, 1)
            rows, columns = ((torch.arange(size) + 0.5) * self.stride for size in shares.shape)
            phase = 2 * torch.pi * angle / period * (period > ANGLE_STEP)
            own = [shares, (x - columns) / length, (y - rows[:, None]) / length, phase.cos(), phase.sin()]
            wanted[:, : len(rows), : len(columns)] = torch.stack(own)
        return wanted

    def poses(self, maps: np.ndarray, box: Sequence[float], category_id: int, most: int) -> np.ndarray:
        """(N, 4), best supported first: what the cells of one image's ``maps`` within ``box`` (XYXY) agree on."""
        left, top, right, bottom = np.add(np.divide(box, self.stride), (0, 0, 1, 1)).astype(int).clip(0)
        roi = maps[:, top:bottom, left:right]
        shares = 1 / (1 + np.exp(-roi[0].clip(-30)))
        best = np.argsort(-shares, axis=None)[: min(MAX_VOTES, np.count_nonzero(shares > MIN_WEIGHT))]
        rows, columns = np.unravel_index(best, shares.shape)
        weights, (_, x, y, cos, sin) = shares[rows, columns], roi[:, rows, columns]
        length, _, period = self.decoder.class_table[:, category_id]
        centres = (np.column_stack([columns + left, rows + top]) + 0.5) * self.stride + length * np.column_stack([x, y])
        phases, degrees = cos + 1j * sin, period / (2 * np.pi) * (period > ANGLE_STEP)
        votes = np.column_stack([centres, np.angle(phases) * degrees])
        distances = self.decoder.distances(votes, votes, np.full(len(votes), category_id))
        found: list[list[float]] = []
        while len(votes) and len(found) < most:
            support = weights @ (distances < AGREEING)
            if support.max() * self.stride**2 < MIN_SUPPORT * self.decoder.areas[category_id]:
                break
            away = distances[:, support.argmax()]
            own = weights * (away < AGREEING)
            found.append([*(own @ centres / own.sum()), np.angle(own @ phases) * degrees, length])
            weights = weights * (away >= SPENT)
        return np.reshape(found, (-1, 4))

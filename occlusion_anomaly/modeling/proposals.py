"""Oriented proposals: one objectness map per class and 15 degrees of angle, so that crossing parts never compete.

Shapes: B images, M maps, H x W cells, N parts, P proposals. A pose is (x, y, angle, length), as in
``structures.poses``, in the pixels of the network's image.
"""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.structures import ImageList, Instances
from torch import nn
from torch.nn import functional as F

from ..errors import InputError
from .layers import Predictor, TopDown, conv_block

ANGLE_STEP = 15
FULL_TURN = 360 // ANGLE_STEP
NEGATIVES_PER_IMAGE = 2
SAME_POSE = 0.45  # proposals closer than this, by `_distances`, are one
VOTERS = (-0.4, -0.2, 0.0, 0.2, 0.4)  # places along a part's axis, in lengths from its centre
PRIOR = -5.0  # log odds that a cell holds a part, before any vote


def _wrapped(angle: torch.Tensor, period: torch.Tensor | float) -> torch.Tensor:
    return (angle + period / 2) % period - period / 2


def _along_and_across(x: torch.Tensor, y: torch.Tensor, angle: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    cos, sin = angle.deg2rad().cos(), angle.deg2rad().sin()
    return x * cos - y * sin, x * sin + y * cos


@PROPOSAL_GENERATOR_REGISTRY.register()
class OrientedProposalGenerator(nn.Module):
    """Gives Instances with ``poses`` (P, 4), ``pred_classes`` and ``scores``.

    In training they are the anomaly head's samples instead: ``poses``, and ``gt_index``, which is -1 for no part.
    """

    @configurable
    def __init__(
        self,
        *,
        input_shape: dict[str, ShapeSpec],
        lengths: Sequence[float],
        widths: Sequence[float],
        symmetries: Sequence[int],
        channels: int = 96,
        downscale: int = 1,
        score_thresh: float = 0.1,
    ) -> None:
        """``input_shape`` has two features, the second at half the resolution of the first."""
        super().__init__()
        if not lengths:
            raise InputError("OCCLUSION_ANOMALY.PARTS is empty: call occlusion_anomaly.data.measure_parts(cfg) first")
        self.in_features = list(input_shape)
        fine, coarse = input_shape.values()
        self.stride, self.score_thresh = fine.stride * downscale, score_thresh
        table = torch.tensor([lengths, widths, [360 / symmetry for symmetry in symmetries]], dtype=torch.float32)
        self.register_buffer("class_table", table, persistent=False)
        maps = [(k, i * ANGLE_STEP) for k, order in enumerate(symmetries) for i in range(FULL_TURN // order)]
        self.register_buffer("map_table", torch.tensor(maps).T, persistent=False)
        self.context = conv_block(coarse.channels, channels, dilation=2)
        self.top_down = TopDown(channels, fine.channels, channels)
        self.tower = conv_block(channels, channels)
        self.predictor = Predictor(channels, torch.zeros(len(maps) * len(VOTERS) * 4))

    class_table: torch.Tensor  # (3, classes): length, width, period of the angle
    map_table: torch.Tensor  # (2, M): class, angle

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        node = cfg.OCCLUSION_ANOMALY
        return {
            "input_shape": {name: input_shape[name] for name in node.PROPOSALS.IN_FEATURES},
            "lengths": node.PARTS.LENGTHS,
            "widths": node.PARTS.WIDTHS,
            "symmetries": node.PARTS.SYMMETRIES,
            "channels": node.PROPOSALS.CHANNELS,
            "downscale": node.BACKBONE_DOWNSCALE,
            "score_thresh": node.PROPOSALS.SCORE_THRESH,
        }

    def forward(
        self, images: ImageList, features: dict[str, torch.Tensor], targets: list[Instances] | None = None
    ) -> tuple[list[Instances], dict[str, torch.Tensor]]:
        fine, coarse = (features[name] for name in self.in_features)
        outputs = self._sum_votes(self.predictor(self.tower(self.top_down(self.context(coarse), fine))))
        if not outputs.isfinite().all():
            raise FloatingPointError("the proposal network gave values that are not finite")
        proposals = [self._decode(each.detach(), size) for each, size in zip(outputs, images.image_sizes, strict=True)]
        if targets is None:
            return proposals, {}
        total = torch.stack([self._losses(*pair) for pair in zip(outputs, targets, strict=True)]).sum(0)
        heat, offset = total / max(4, sum(map(len, targets)))
        samples = [self._sample(*pair) for pair in zip(proposals, targets, strict=True)]
        return samples, {"loss_objectness": heat, "loss_pose": offset}

    def _sum_votes(self, votes: torch.Tensor) -> torch.Tensor:
        """(B, 4, M, H, W): objectness, then the offsets to x and y in cells and to the angle in steps.

        Each place along a part votes for its centre from what it sees there. A tip or a stretch of handle is quickly
        learned, where a whole pile is not, and the sum survives some of them being covered or broken off.
        """
        batch, _, height, width = votes.shape
        classes, angles = self.map_table
        reach = self.class_table[0, classes, None] * votes.new_tensor(VOTERS) / self.stride  # (M, voters)
        x, y = (each.reshape(-1, 1, 1) for each in _along_and_across(reach, 0 * reach, -angles[:, None].float()))
        rows, columns = (torch.arange(size, device=votes.device) + 0.5 for size in (height, width))
        grid = torch.broadcast_tensors((columns + x) * (2 / width) - 1, (rows[:, None] + y) * (2 / height) - 1)
        by_voter = votes.unflatten(1, (-1, 4)).transpose(0, 1).flatten(1, 2)  # (M * voters, B * 4, H, W)
        shifted = F.grid_sample(by_voter, torch.stack(grid, 3), align_corners=False)
        total = shifted.reshape(-1, len(VOTERS), batch, 4, height, width).sum(1).permute(1, 2, 0, 3, 4)
        gains, priors = votes.new_tensor([[1, 0.4, 0.4, 0.4], [PRIOR, 0, 0, 0]])[..., None, None, None]
        return total * gains + priors

    def _decode(self, output: torch.Tensor, size: tuple[int, int]) -> Instances:
        scores = output[0, :, : -(-size[0] // self.stride), : -(-size[1] // self.stride)].sigmoid()
        floor = 0.02 if self.training else self.score_thresh
        peaks = ((scores == F.max_pool2d(scores, 3, 1, 1)) & (scores > floor)).nonzero()
        peaks = peaks[scores[tuple(peaks.T)].argsort(descending=True)]
        maps, rows, columns = peaks[: 128 if self.training else None].T
        classes, angles = self.map_table[:, maps]
        x, y, turn = output[1:, maps, rows, columns]
        length, _, period = self.class_table[:, classes]
        angle = (angles + turn * ANGLE_STEP) * (period > ANGLE_STEP)  # a round part has no angle
        poses = torch.stack([(columns + 0.5 + x) * self.stride, (rows + 0.5 + y) * self.stride, angle, length], 1)
        proposals = Instances(size, poses=poses, pred_classes=classes, scores=scores[maps, rows, columns])
        # Neighbouring maps see the same part. Their poses then agree, unlike those of two parts that nearly coincide.
        keep = torch.ones_like(classes, dtype=torch.bool)
        for start in range(0, len(poses), 1024):
            rest = slice(start, start + 1024)
            same = (self._distances(poses[rest], poses, classes) < SAME_POSE) & (classes[rest, None] == classes)
            keep[rest] = ~same.tril(start - 1).any(1)
        return proposals[keep]

    def _distances(self, poses: torch.Tensor, others: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
        """(P, N), to ``others`` of these ``classes``. Up to 1, the head can still tell which part is meant."""
        length, breadth, period = self.class_table[:, classes]
        x, y, turn, _ = (poses[:, None] - others).unbind(2)
        along, across = _along_and_across(x, y, others[:, 2])
        across = across / torch.maximum(0.25 * breadth, 0.08 * length)
        return ((along / (0.25 * length)) ** 2 + across**2 + (_wrapped(turn, period) / 22) ** 2).sqrt()

    def _losses(self, output: torch.Tensor, target: Instances) -> torch.Tensor:
        """The sums, over an image's parts, of the objectness loss and the offset loss."""
        logits = output[0]
        heat, offset_loss = torch.zeros_like(logits), logits.sum() * 0
        if len(target):
            height, width = logits.shape[1:]
            x, y, angle = target.gt_poses[:, :3].T[..., None, None, None]  # each (N, 1, 1, 1)
            length, breadth, period = self.class_table[:, target.gt_classes, None, None, None]
            classes, angles = self.map_table[..., None, None]
            rows = torch.arange(height, device=x.device)[:, None] + 0.5
            columns = torch.arange(width, device=x.device) + 0.5
            x, y = x / self.stride, y / self.stride
            # A part whose centre is outside the frame belongs to the nearest cell inside.
            along, across = _along_and_across(
                x.clamp(0.5, width - 0.5) - columns, y.clamp(0.5, height - 0.5) - rows, angle
            )
            turn = _wrapped(angle - angles, period) / ANGLE_STEP * (period > ANGLE_STEP)
            along = along / (0.055 * length / self.stride).clamp(min=0.65)
            across = across / (0.055 * breadth / self.stride).clamp(min=0.65)
            bumps = torch.exp(-(along**2 + across**2 + (turn / 0.6) ** 2) / 2)
            bumps = bumps * (classes == target.gt_classes[:, None, None, None])
            heat, owner = (bumps / bumps.amax((1, 2, 3), keepdim=True)).max(0)
            near = heat > 0.2
            wanted = torch.stack(torch.broadcast_tensors(x - columns, y - rows, turn), 1)  # (N, 3, M, H, W)
            maps, row, column = near.nonzero().T
            errors = (output[1:, near].T - wanted[owner[near], :, maps, row, column]).abs().sum(1)
            offset_loss = (errors * heat[near]).sum() / heat[near].sum() * len(target)
        focus = (logits.sigmoid() - heat) ** 2
        heat_loss = (F.binary_cross_entropy_with_logits(logits, heat, reduction="none") * focus).sum()
        return torch.stack([heat_loss, 0.5 * offset_loss])

    def _sample(self, proposals: Instances, target: Instances) -> Instances:
        """Every part once, at a pose as inexact as this network's, and the network's worst false proposals."""
        length, _, period = self.class_table[:, target.gt_classes]
        truth = target.gt_poses.clone()
        truth[:, 2] = truth[:, 2] % period * (period > ANGLE_STEP)
        spread = torch.stack([0.015 * length, 0.015 * length, torch.full_like(length, 2), 0 * length], 1)
        poses = truth + torch.randn_like(truth) * spread
        false = proposals.poses
        if len(target) and len(proposals):
            nearest, owner = self._distances(proposals.poses, truth, target.gt_classes).min(1)
            owned = (nearest < 1)[:, None] & (owner[:, None] == torch.arange(len(target), device=owner.device))
            use = owned.any(0) & (torch.rand_like(length) < 0.7)
            poses[use] = proposals.poses[owned.int().argmax(0)[use]]  # proposals come best first
            poses[:, 3] = length
            false = false[nearest > 1.1]
        false = false[:NEGATIVES_PER_IMAGE]
        index = F.pad(torch.arange(len(target), device=poses.device), (0, len(false)), value=-1)
        return Instances(target.image_size, poses=torch.cat([poses, false]), gt_index=index)

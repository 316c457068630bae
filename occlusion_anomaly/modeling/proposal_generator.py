"""Oriented proposals: one objectness map per class and 15 degrees of angle, so that crossing parts never compete.

Shapes: B images, M maps, H x W cells, N parts. A pose is (x, y, angle, length), as in ``structures.poses``.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import InputError
from ..postprocessing.config import DEFAULTS
from ..postprocessing.proposal_decoder import (
    ANGLE_STEP,
    CELL,
    FOREGROUND_CELL,
    ProposalDecoder,
    along_and_across,
    wrapped,
)
from .blocks import OutputLayer, TopDown, conv_block
from .heads.pose_samples import sample_poses
from .postprocessing_keys import decoder_from_config

FOREIGN_WEIGHT = 4  # added to the 1 of other pixels: foreign objects are few, and none may be missed
VOTERS = (-0.4, -0.2, 0.0, 0.2, 0.4)  # places along a part's axis, in lengths from its centre
PRIOR = -5.0  # log odds that a cell holds a part, before any vote
SHUFFLE = CELL // FOREGROUND_CELL


@PROPOSAL_GENERATOR_REGISTRY.register()
class OrientedProposalGenerator(nn.Module):
    """Gives the maps that `ProposalDecoder` reads, from the backbone's res3 and res4."""

    voter_places: Tensor  # (M * voters, 1, 1, 2): x and y from a part's centre, in cells

    @configurable
    def __init__(self, *, input_shape: dict[str, ShapeSpec], decoder: ProposalDecoder, channels: int = 96) -> None:
        super().__init__()
        self.decoder = decoder
        classes, angles = decoder.map_table
        reach = decoder.class_table[0, classes, None] * np.array(VOTERS) / decoder.stride
        places = np.dstack(along_and_across(reach, 0 * reach, -angles[:, None])).reshape(-1, 1, 1, 2)
        self.register_buffer("voter_places", torch.tensor(places, dtype=torch.float32), persistent=False)
        self.context = conv_block(input_shape["res4"].channels, channels, dilation=2)
        self.top_down = TopDown(channels, input_shape["res3"].channels, channels)
        self.tower = conv_block(channels, channels)
        self.predictor = OutputLayer(channels, torch.zeros(reach.size * 4))
        self.foreground = OutputLayer(channels, torch.tensor([-2.0, -5.0]).repeat_interleave(SHUFFLE**2))

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        channels = cfg.OCCLUSION_ANOMALY.PROPOSALS.CHANNELS
        return {"input_shape": input_shape, "decoder": decoder_from_config(cfg), "channels": channels}

    def forward(self, features: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """A batch of what a `ProposalNetwork` gives."""
        shared = self.tower(self.top_down(self.context(features["res4"]), features["res3"]))
        foreground, votes = self.foreground(shared), self.predictor(shared)
        return self._sum_votes(votes), F.pixel_shuffle(foreground, SHUFFLE)

    def _sum_votes(self, votes: Tensor) -> Tensor:
        """Each place along a part votes for its centre from what it sees there.

        A tip or a stretch of handle is quickly learned, where a whole pile is not, and the sum survives some of them
        being covered or broken off.
        """
        batch, _, height, width = votes.shape
        rows, columns = (torch.arange(size, device=votes.device) + 0.5 for size in (height, width))
        cells = torch.stack(torch.broadcast_tensors(columns, rows[:, None]), 2)
        gain = 2 / (cells[-1, -1] + 0.5)
        # Whole rows are added at once: along an axis of two, OpenVINO takes as long for it as for the backbone.
        places = (self.voter_places * gain).expand(-1, -1, width, -1).flatten(2)
        grid = ((cells * gain - 1).flatten(1) + places).reshape(-1, height, width, 2)
        by_voter = votes.reshape(batch, -1, 4, height, width).transpose(0, 1).reshape(-1, batch * 4, height, width)
        shifted = F.grid_sample(by_voter, grid, align_corners=False)
        total = shifted.reshape(-1, len(VOTERS), batch, 4, height, width).sum(1).permute(1, 2, 0, 3, 4)
        gains, priors = votes.new_tensor([[1, 0.4, 0.4, 0.4], [PRIOR, 0, 0, 0]])[..., None, None, None]
        return total * gains + priors

    def samples_and_losses(
        self, features: dict[str, Tensor], inputs: Sequence[dict[str, Any]]
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """The samples are those of `sample_poses`."""
        samples, sums = [], []
        for maps, foreground, each in zip(*self(features), inputs, strict=True):
            target = each["instances"]
            if not target.has("gt_poses"):
                raise InputError(
                    "this model trains on the labels of SceneMapper or RotatePasteMapper, not DatasetMapper"
                )
            complete = not target.gt_model_labelled.any()
            proposals = self.decoder.decode(maps.detach().cpu().numpy(), 0.02, DEFAULTS.pose_nms_distance, limit=128)
            drawn = sample_poses(self.decoder, proposals.poses, target)
            samples.append(drawn[: None if complete else len(target)])
            own = torch.stack([*self._pose_losses(maps, target), self._foreground_loss(foreground, each)])
            sums.append(own * complete)
        heat, pose, pixels = torch.stack(sums).sum(0)
        count = max(4, sum(len(each["instances"]) for each in inputs))
        losses = {"loss_objectness": heat / count, "loss_pose": pose / count, "loss_foreground": pixels / len(inputs)}
        return samples, losses

    def _foreground_loss(self, logits: Tensor, sample: dict[str, Any]) -> Tensor:
        masks = sample.get("foreground")
        if masks is None:
            parts = sample["instances"].gt_masks.tensor.any(0)
            masks = torch.stack([parts, torch.zeros_like(parts)])
        wanted = F.avg_pool2d(masks.to(logits.device).float(), FOREGROUND_CELL * self.decoder.downscale, ceil_mode=True)
        weight = 4 * (1 + FOREIGN_WEIGHT * wanted[1])
        return F.binary_cross_entropy_with_logits(logits[:, : wanted.shape[1], : wanted.shape[2]], wanted, weight)

    def _pose_losses(self, maps: Tensor, target: Instances) -> tuple[Tensor, Tensor]:
        """The sums, over an image's parts, of the objectness loss and the offset loss."""
        logits = maps[0]
        heat, offset_loss = torch.zeros_like(logits), logits.sum() * 0
        if len(target):
            heat, wanted = (each.to(maps.device) for each in self._targets(target, *logits.shape[1:]))
            near = heat > 0.2
            errors = (maps[1:, near] - wanted).abs().sum(0)
            offset_loss = (errors * heat[near]).sum() / heat[near].sum() * len(target)
        focus = (logits.sigmoid() - heat) ** 2
        return (F.binary_cross_entropy_with_logits(logits, heat, reduction="none") * focus).sum(), 0.5 * offset_loss

    def _targets(self, target: Instances, height: int, width: int) -> tuple[Tensor, Tensor]:
        """A bump (M, H, W) of height 1 at each part, and the offsets (3, cells) of the cells where it is above 0.2."""
        stride, classes = self.decoder.stride, target.gt_classes.numpy()[:, None, None, None]
        x, y, angle = target.gt_poses.numpy().T[:3, :, None, None, None]  # each (N, 1, 1, 1)
        length, breadth, period = self.decoder.class_table[:, classes]
        map_classes, angles = self.decoder.map_table[..., None, None]
        rows, columns = np.arange(0.5, height, dtype=np.float32)[:, None], np.arange(0.5, width, dtype=np.float32)
        x, y = x / stride, y / stride
        # A part whose centre is outside the frame belongs to the nearest cell inside.
        along, across = along_and_across(x.clip(0.5, width - 0.5) - columns, y.clip(0.5, height - 0.5) - rows, angle)
        turn = wrapped(angle - angles.astype(np.float32), period) / ANGLE_STEP * (period > ANGLE_STEP)
        spread = np.maximum(0.65, 0.055 * np.array([length, breadth]) / stride)
        bumps = np.exp(-((along / spread[0]) ** 2 + (across / spread[1]) ** 2).clip(max=80) / 2)
        bumps = bumps * (np.exp(-((turn / 0.6) ** 2).clip(max=80) / 2) * (map_classes == classes))
        bumps /= bumps.max((1, 2, 3), keepdims=True)
        heat = bumps.max(0)
        index, row, column = np.nonzero(heat > 0.2)
        owner = bumps[:, index, row, column].argmax(0)
        wanted = [x.ravel()[owner] - columns[column], y.ravel()[owner] - rows[row, 0], turn[owner, index, 0, 0]]
        return torch.from_numpy(heat), torch.from_numpy(np.array(wanted))

"""The learned branch of UnclassifiedHead: it pools each object's ROI upright, and there its class accepts it or not.

An upright box around a diagonal part is mostly background, and in Mask R-CNN's classifier "of no class" also means
"a badly placed box". So the branch first finds the part's pose from its ROI, and then decides once per part.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ROIAlignRotated
from detectron2.structures import Instances
from torch import Tensor

from ...errors import InputError
from ...postprocessing.config import PostprocessingConfig
from ...postprocessing.detections import Detection, mask_nms
from ...postprocessing.proposal_decoder import ProposalDecoder, Proposals
from ...postprocessing.roi_cropper import CROPS_AT_ONCE
from ...structures import poses
from ...structures.regions import union
from ..blocks import conv_block
from ..postprocessing_keys import decoder_from_config
from .pose_samples import sample_poses
from .pose_votes import PoseVotes
from .upright import UprightHead
from .upright_network import ROI_STRIDE

POSES_PER_ROI, ROUNDS = 3, 2


class AcceptanceBranch(UprightHead):
    """The rotated ROI holds the finest FPN level, and the pixels too, since a tine is narrower than its cells."""

    @configurable
    def __init__(self, *, in_channels: int, stride: int, decoder: ProposalDecoder, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.decoder, self.votes = decoder, PoseVotes(in_channels, stride, decoder)
        self.pooler = ROIAlignRotated(tuple(side // ROI_STRIDE for side in self.crop_size[::-1]), 1 / stride, 1)
        self.lateral = conv_block(in_channels, self.network.roi_channels, 1)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        level = cfg.MODEL.ROI_HEADS.IN_FEATURES[0]
        if not level.removeprefix("p").isdecimal():
            raise InputError(f"HEAD.BRANCH needs a level of an FPN first in ROI_HEADS.IN_FEATURES, not {level!r}")
        own = {"in_channels": cfg.MODEL.FPN.OUT_CHANNELS, "stride": 2 ** int(level[1:])}
        return {**super().from_config(cfg), **own, "decoder": decoder_from_config(cfg)}

    def _pooled(self, features: Tensor, part_poses: Sequence[np.ndarray]) -> Tensor:
        """``part_poses`` are (N, 4) for each image of ``features``."""
        images = np.repeat(np.arange(len(part_poses)), list(map(len, part_poses)))
        x, y, angle, length = np.concatenate(part_poses).T
        sides = np.outer(length / self.cropper.part_length, self.crop_size)
        rois = torch.from_numpy(np.column_stack([images, x, y, sides, angle])).float().to(features.device)
        return self.pooler(self.lateral(features).float().contiguous(), rois)

    def branch_losses(
        self, images: Sequence[np.ndarray], features: Tensor, targets: list[Instances]
    ) -> dict[str, Tensor]:
        self._check_targets(targets)
        maps, on_cpu, samples = self.votes(features), [each.to("cpu") for each in targets], []
        for own, target in zip(maps.detach().cpu().numpy(), on_cpu, strict=True):
            rois = zip(target.gt_boxes.tensor.tolist(), target.gt_classes.tolist(), strict=True)
            voted = [self.votes.poses(own, box, category_id, POSES_PER_ROI) for box, category_id in rois]
            ranked = [each[rank : rank + 1] for rank in range(POSES_PER_ROI) for each in voted]
            samples.append(sample_poses(self.decoder, np.vstack([np.zeros((0, 4)), *ranked]), target))
        pooled = self._pooled(features, [each.poses for each in samples])
        return {**self.votes.losses(maps, on_cpu), **self._crop_losses(images, samples, targets, pooled)}

    def parts(
        self,
        image: np.ndarray,
        features: Tensor,
        objects: Sequence[Detection],
        size: tuple[int, int],
        config: PostprocessingConfig,
    ) -> list[Detection]:
        """The parts within the R-CNN's ``objects``. Both are in the pixels of an image of ``size``.

        The votes of two parts that lie nearly alike run together, so the cells that no part has claimed vote again.
        """
        maps, zoom = self.votes(features)[0].cpu().numpy(), np.divide(image.shape[1::-1], size)
        to_cells, found = poses.scaling(*zoom / self.votes.stride), list[Detection]()
        for _ in range(ROUNDS):
            proposals = self._proposals(maps, objects, zoom)
            proposals = proposals.select(self.decoder.pose_nms(proposals, config.round_distances[0]))
            for start in range(0, len(proposals.poses), CROPS_AT_ONCE):
                chunk = proposals.select(slice(start, start + CROPS_AT_ONCE))
                network = partial(self.predict, pooled=self._pooled(features, [chunk.poses]))
                found += self.cropper.detections(network, image, chunk, size, config)
            found = mask_nms(found, config)
            claimed = cv2.dilate(union((each.region for each in found), (0, 0, *size)), np.ones((5, 5), np.uint8))
            maps[0][poses.warp(claimed, to_cells, maps.shape[:0:-1]) > 0] = -np.inf
        return found

    def _proposals(self, maps: np.ndarray, objects: Sequence[Detection], zoom: np.ndarray) -> Proposals:
        rows: list[tuple[float, ...]] = []
        for each in objects:
            x, y, width, height = each.region.box
            box = np.multiply((x, y, x + width, y + height), np.tile(zoom, 2)).tolist()
            voted = self.votes.poses(maps, box, each.category_id, POSES_PER_ROI)
            # No two scores are equal, or pose NMS would keep both.
            rows += [(*pose, each.category_id, each.score * 0.7**i - 1e-9 * len(rows)) for i, pose in enumerate(voted)]
        table = np.reshape(rows, (-1, 6))
        return Proposals(table[:, :4], table[:, 4].astype(int), table[:, 5])

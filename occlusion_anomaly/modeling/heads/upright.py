"""The upright head: turn each part upright, then find its class, its masks and its defects in that crop.

Shapes: N crops of H x W pixels. A pose is (x, y, angle, length), as in ``structures.poses``.
"""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.structures import Instances
from torch import Tensor

from ...errors import InputError
from ...postprocessing.config import PostprocessingConfig
from ...postprocessing.detections import Detection
from ...postprocessing.proposal_decoder import Proposals
from ...postprocessing.roi_cropper import DEFECT_STRIDE, MASK_STRIDE, HeadOutputs, RoiCropper
from ...structures import poses
from ...structures.poses import Pose
from ...structures.regions import Region
from ..blocks import Normalise
from ..weights import timm_weights
from .base import ANOMALY_HEAD_REGISTRY, AnomalyHead
from .box_masks import paste_box_masks
from .losses import HeadLosses, PartTargets, head_losses
from .upright_network import UprightNetwork, as_probabilities


@ANOMALY_HEAD_REGISTRY.register()
class UprightHead(AnomalyHead):
    """Takes poses from oriented proposals or, on a stock Mask R-CNN, from its masks."""

    @configurable
    def __init__(
        self,
        *,
        num_classes: int,
        crop_size: tuple[int, int],
        part_length: float,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        blocks: Sequence[int] = (1, 1, 1),
        width: float = 1.0,
        trunk_weights: str = "",
        score_cells: int = 4,
    ) -> None:
        super().__init__()
        if any(side % 16 or side < 32 for side in crop_size):
            raise InputError(f"the crop's sides must be multiples of 16 from 32 up, not {crop_size}")
        if not 1 <= score_cells <= crop_size[0] * crop_size[1] / DEFECT_STRIDE**2:
            raise InputError(f"SCORE_CELLS must be from 1 to the defect map's size, not {score_cells}")
        self.num_classes, self.crop_size, self.trunk_weights = num_classes, crop_size, trunk_weights
        self.cropper = RoiCropper(crop_size, part_length)
        normalise = Normalise(pixel_mean, pixel_std)
        self.network = UprightNetwork(crop_size, num_classes, blocks, normalise, score_cells, width)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "crop_size": tuple(cfg.OCCLUSION_ANOMALY.HEAD.CROP_SIZE),
            "part_length": cfg.OCCLUSION_ANOMALY.HEAD.PART_LENGTH,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "blocks": cfg.OCCLUSION_ANOMALY.HEAD.BLOCKS,
            "width": cfg.OCCLUSION_ANOMALY.WIDTH,
            "trunk_weights": cfg.OCCLUSION_ANOMALY.HEAD.WEIGHTS,
            "score_cells": cfg.OCCLUSION_ANOMALY.HEAD.SCORE_CELLS,
        }

    def start_untrained(self) -> None:
        if self.trunk_weights:
            self.network.load_trunk(timm_weights(self.trunk_weights))

    def _run(self, crops: np.ndarray, outside: np.ndarray, pooled: Tensor | None = None) -> HeadOutputs:
        device = self.network.outside.device
        return self.network(torch.from_numpy(crops).to(device), torch.from_numpy(outside).to(device), pooled)

    def predict(self, crops: np.ndarray, outside: np.ndarray, pooled: Tensor | None = None) -> HeadOutputs:
        """A `HeadNetwork`."""
        return HeadOutputs(*(each.cpu().numpy() for each in as_probabilities(self._run(crops, outside, pooled))))

    def _pose_of(self, mask: Region) -> Pose:
        return mask.pose(aspect=self.crop_size[0] / self.crop_size[1])

    def _samples_from_masks(self, target: Instances) -> Instances:
        """Poses as inexact as those of predicted masks, whose heavier end may be either."""
        found = [self._pose_of(Region(0, 0, mask)) for mask in target.gt_masks.tensor.cpu().numpy()]
        exact = torch.tensor(found, dtype=torch.float32).reshape(-1, 4)
        length = exact[:, 3]
        spread = torch.stack([0.03 * length, 0.03 * length, torch.full_like(length, 4), 0.06 * length], 1)
        noisy = exact + torch.randn_like(exact) * spread
        noisy[:, 2] += 180 * (torch.rand_like(length) < 0.2)
        return Instances(target.image_size, poses=noisy.numpy(), gt_index=np.arange(len(target)))

    def losses(
        self, images: Sequence[np.ndarray], instances: list[Instances], targets: list[Instances]
    ) -> dict[str, Tensor]:
        self._check_targets(targets)
        pairs = zip(instances, targets, strict=True)
        samples = [own if own.has("poses") else self._samples_from_masks(target) for own, target in pairs]
        return self._crop_losses(images, samples, targets)

    def _check_targets(self, targets: list[Instances]) -> None:
        if not all(target.has("gt_target_masks") for target in targets):
            raise InputError("this head trains on the labels of SceneMapper or RotatePasteMapper, not DatasetMapper")

    def _crop_losses(
        self,
        images: Sequence[np.ndarray],
        instances: list[Instances],
        targets: list[Instances],
        pooled: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """``instances`` are those of `sample_poses`."""
        inputs, maps, matched, is_part = [], [], [], []
        for image, samples, target in zip(images, instances, targets, strict=True):
            matrices, positive = self.cropper.matrices(samples.poses), samples.gt_index >= 0
            inputs.append(self.cropper.crops(image, matrices))
            matched.append(target[torch.from_numpy(samples.gt_index[positive])])
            is_part.append(positive)
            maps += [
                self._target_maps(*pair) for pair in zip(matched[-1].gt_target_masks, matrices[positive], strict=True)
            ]
        crops, outside = (np.concatenate(each) for each in zip(*inputs, strict=True))
        if not len(crops):  # distributed training needs a gradient for every parameter
            zero = torch.stack([parameter.sum() for parameter in self.parameters()]).sum() * 0
            return dict.fromkeys(HeadLosses._fields, zero)
        logits = self._run(crops, outside, pooled)
        found = torch.from_numpy(np.concatenate(is_part)).to(logits.classes.device)
        wanted = torch.from_numpy(np.reshape(maps, (-1, *logits.masks.shape[2:], 3))).to(found.device)
        return head_losses(logits, found, wanted.permute(0, 3, 1, 2).float() / 255, PartTargets.of(matched))._asdict()

    def _target_maps(self, layer: Region, matrix: np.ndarray) -> np.ndarray:
        to_crop = np.linalg.inv(matrix) @ poses.translation(layer.x, layer.y)
        maps = poses.warp(layer.pixels, to_crop, self.crop_size)
        return cv2.resize(maps, None, fx=1 / MASK_STRIDE, fy=1 / MASK_STRIDE, interpolation=cv2.INTER_AREA)

    def detect(
        self, image: np.ndarray, instances: Instances, size: tuple[int, int], config: PostprocessingConfig
    ) -> list[Detection]:
        regions = paste_box_masks(instances, instances.image_size[::-1])
        shown = [index for index, region in enumerate(regions) if region.area]
        found = [self._pose_of(regions[i]) for i in shown]
        classes, scores = (each.cpu().numpy()[shown] for each in (instances.pred_classes, instances.scores.float()))
        proposals = Proposals(np.reshape(found, (-1, 4)), classes, scores)
        return self.cropper.detections(self.predict, image, proposals, size, config)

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
from torch.nn import functional as F

from ..errors import InputError
from ..judging.candidates import Candidate
from ..judging.examiner import DEFECT_STRIDE, MASK_STRIDE, Examiner
from ..judging.finder import Proposals
from ..structures import poses
from ..structures.poses import Pose
from ..structures.regions import Region
from .anomaly_head import ANOMALY_HEAD_REGISTRY, AnomalyHead
from .layers import Normalise
from .masks import paste_box_masks
from .upright_network import CropOutputs, UprightNetwork, worst
from .weights import timm_weights

LOSSES = ("loss_part", "loss_part_masks", "loss_defect_map", "loss_anomaly", "loss_reason")
MIN_DEFECT_SHOWN = 0.4  # a part whose defect shows less is no example of good or of defective
VERDICT_CELLS = 4  # about what the smallest made-up defect covers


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
        score_thresh: float = 0.3,
        trunk_weights: str = "",
        score_cells: int = 4,
    ) -> None:
        super().__init__()
        if any(side % 16 or side < 32 for side in crop_size):
            raise InputError(f"the crop's sides must be multiples of 16 from 32 up, not {crop_size}")
        if not 1 <= score_cells <= crop_size[0] * crop_size[1] / DEFECT_STRIDE**2:
            raise InputError(f"SCORE_CELLS must be from 1 to the defect map's size, not {score_cells}")
        self.num_classes, self.crop_size, self.trunk_weights = num_classes, crop_size, trunk_weights
        self.examiner = Examiner(crop_size, part_length, score_thresh)
        self.network = UprightNetwork(crop_size, num_classes, blocks, Normalise(pixel_mean, pixel_std), score_cells)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "crop_size": tuple(cfg.OCCLUSION_ANOMALY.HEAD.CROP_SIZE),
            "part_length": cfg.OCCLUSION_ANOMALY.HEAD.PART_LENGTH,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "blocks": cfg.OCCLUSION_ANOMALY.HEAD.BLOCKS,
            "score_thresh": cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST,
            "trunk_weights": cfg.OCCLUSION_ANOMALY.HEAD.WEIGHTS,
            "score_cells": cfg.OCCLUSION_ANOMALY.HEAD.SCORE_CELLS,
        }

    def start_untrained(self) -> None:
        if self.trunk_weights:
            self.network.load_trunk(timm_weights(self.trunk_weights))

    def _run(self, crops: np.ndarray, outside: np.ndarray) -> CropOutputs:
        device = self.network.outside.device
        return self.network(torch.from_numpy(crops).to(device), torch.from_numpy(outside).to(device))

    def examine(self, crops: np.ndarray, outside: np.ndarray) -> list[np.ndarray]:
        """A ``judging.examiner.HeadNetwork``."""
        return [each.cpu().numpy() for each in self._run(crops, outside).for_examiner()]

    def _pose_of(self, mask: np.ndarray) -> Pose:
        return poses.pose_of_mask(mask, aspect=self.crop_size[0] / self.crop_size[1])

    def _samples_from_masks(self, target: Instances) -> Instances:
        """Poses as inexact as those of predicted masks, whose heavier end may be either."""
        found = [self._pose_of(mask) for mask in target.gt_masks.tensor.cpu().numpy()]
        exact = torch.tensor(found, dtype=torch.float32).reshape(-1, 4)
        length = exact[:, 3]
        spread = torch.stack([0.03 * length, 0.03 * length, torch.full_like(length, 4), 0.06 * length], 1)
        noisy = exact + torch.randn_like(exact) * spread
        noisy[:, 2] += 180 * (torch.rand_like(length) < 0.2)
        return Instances(target.image_size, poses=noisy.numpy(), gt_index=np.arange(len(target)))

    def losses(
        self, images: Sequence[np.ndarray], detections: list[Instances], targets: list[Instances]
    ) -> dict[str, Tensor]:
        if not all(target.has("gt_layers") for target in targets):
            raise InputError("UprightHead trains on the labels of SceneMapper or RotatePasteMapper, not DatasetMapper")
        inputs, maps, matched, is_part = [], [], [], []
        for image, samples, target in zip(images, detections, targets, strict=True):
            if not samples.has("poses"):
                samples = self._samples_from_masks(target)
            matrices, positive = self.examiner.matrices(samples.poses), samples.gt_index >= 0
            inputs.append(self.examiner.crops(image, matrices))
            matched.append(target[torch.from_numpy(samples.gt_index[positive])])
            is_part.append(positive)
            maps += [self._target_maps(*pair) for pair in zip(matched[-1].gt_layers, matrices[positive], strict=True)]
        crops, outside = (np.concatenate(each) for each in zip(*inputs, strict=True))
        if not len(crops):  # distributed training needs a gradient for every parameter
            return dict.fromkeys(LOSSES, torch.stack([parameter.sum() for parameter in self.parameters()]).sum() * 0)

        outputs = self._run(crops, outside)
        found = torch.from_numpy(np.concatenate(is_part)).to(outputs.classes.device)
        labels = {
            name: torch.cat([each.get(name) for each in matched])
            for name in (
                "gt_classes",
                "gt_defective",
                "gt_defect_shown",
                "gt_defect_located",
                "gt_reasons",
                "gt_model_labelled",
            )
        }
        classes = torch.full_like(found, self.num_classes, dtype=torch.int64)
        classes[found] = labels["gt_classes"]
        parts = CropOutputs(*(each[found] for each in outputs))
        wanted = torch.from_numpy(np.reshape(maps, (-1, *parts.masks.shape[2:], 3))).to(found.device)
        wanted = wanted.permute(0, 3, 1, 2).float() / 255
        return dict(
            zip(
                LOSSES,
                (0.5 * F.cross_entropy(outputs.classes, classes), *_part_losses(parts, wanted, labels)),
                strict=True,
            )
        )

    def _target_maps(self, layer: Region, matrix: np.ndarray) -> np.ndarray:
        to_crop = np.linalg.inv(matrix) @ poses.translation(layer.x, layer.y)
        maps = poses.warp(layer.pixels, to_crop, self.crop_size)
        return cv2.resize(maps, None, fx=1 / MASK_STRIDE, fy=1 / MASK_STRIDE, interpolation=cv2.INTER_AREA)

    def candidates(self, image: np.ndarray, detections: Instances, size: tuple[int, int]) -> list[Candidate]:
        regions = paste_box_masks(detections, detections.image_size[::-1])
        shown = [index for index, region in enumerate(regions) if region.area]
        found = [np.add(self._pose_of(regions[i].pixels), (regions[i].x, regions[i].y, 0, 0)) for i in shown]
        classes, scores = (each.cpu().numpy()[shown] for each in (detections.pred_classes, detections.scores.float()))
        proposals = Proposals(np.reshape(found, (-1, 4)), classes, scores)
        return self.examiner.candidates(self.examine, image, proposals, size)


def _part_losses(outputs: CropOutputs, wanted: Tensor, labels: dict[str, Tensor]) -> list[Tensor]:
    """``wanted`` is (N, 3, H / 2, W / 2): visible mask, whole mask and defect, from 0 to 1."""
    count = max(1, len(wanted))
    masks, probabilities = wanted[:, :2], outputs.masks.sigmoid()
    pixels = F.binary_cross_entropy_with_logits(outputs.masks, masks, reduction="none").mean((2, 3))
    dice = 1 - (2 * (probabilities * masks).sum((2, 3)) + 1) / ((probabilities + masks).sum((2, 3)) + 1)

    # Each defect weighs the same in the map's loss, whatever its size.
    defect = (F.avg_pool2d(wanted[:, 2:], DEFECT_STRIDE // MASK_STRIDE)[:, 0] * 2).clamp(max=1)
    cells = F.binary_cross_entropy_with_logits(outputs.defects, defect, reduction="none")
    inside = (cells * defect).sum((1, 2)) / defect.sum((1, 2)).clamp(min=4)
    defect_map = (0.5 * inside + 10 * cells.mean((1, 2))) * labels["gt_defect_located"]

    defective = labels["gt_defective"]
    clear = ~defective | (labels["gt_defect_shown"] >= MIN_DEFECT_SHOWN)
    # A defect must be called where it is. Else a guess at one fixed place would pay, and drown faint evidence.
    located = defective & labels["gt_defect_located"]
    elsewhere, far = (F.max_pool2d(defect[:, None], 2 * reach + 1, 1, reach)[:, 0] == 0 for reach in (1, 3))
    elsewhere &= located[:, None, None]
    scores = worst(outputs.defects - 20 * elsewhere, VERDICT_CELLS)
    clear &= ~elsewhere.flatten(1).all(1)  # its defect is beyond the crop
    verdicts = F.binary_cross_entropy_with_logits(scores, defective.float(), reduction="none")
    # The rest of a damaged part is good, and its worst place teaches as much as that of a good part.
    verdicts = verdicts + 0.5 * F.softplus(worst(outputs.defects - 20 * ~far, VERDICT_CELLS)) * located
    reasons = F.cross_entropy(outputs.reasons, labels["gt_reasons"], reduction="none", ignore_index=-1)
    exact = ~labels["gt_model_labelled"][:, None]
    terms = (
        (2 * pixels + dice) * pixels.new_tensor([1.5, 0.5]) * exact,
        defect_map,
        verdicts * clear,
        0.5 * reasons * clear,
    )
    return [term.sum() / count for term in terms]

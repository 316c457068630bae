"""The upright head: turn each part upright, then find its class, its masks and its defects in that crop.

Shapes: N crops of H x W pixels. A pose is (x, y, angle, length), as in ``structures.poses``.
"""

from typing import Any

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.structures import ImageList, Instances
from torch import Tensor
from torch.nn import functional as F

from ..errors import InputError
from ..structures import poses
from ..structures.poses import Pose
from ..structures.regions import Region
from .anomaly_head import ANOMALY_HEAD_REGISTRY, AnomalyHead, Candidate
from .masks import paste_box_masks, paste_mask
from .upright_network import DEFECT_STRIDE, MASK_STRIDE, CropOutputs, UprightNetwork
from .weights import timm_weights

CROPS_AT_ONCE = 32  # bounds memory at inference
MIN_DEFECT_SHOWN = 0.4  # a part whose defect shows less is no example of good or of defective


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
        score_thresh: float = 0.3,
        trunk_weights: str = "",
    ) -> None:
        super().__init__()
        if any(side % 16 or side < 32 for side in crop_size):
            raise InputError(f"the crop's sides must be multiples of 16 from 32 up, not {crop_size}")
        self.num_classes, self.crop_size, self.part_length = num_classes, crop_size, part_length
        self.score_thresh, self.trunk_weights = score_thresh, trunk_weights
        self.network = UprightNetwork(crop_size, num_classes)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "crop_size": tuple(cfg.OCCLUSION_ANOMALY.HEAD.CROP_SIZE),
            "part_length": cfg.OCCLUSION_ANOMALY.HEAD.PART_LENGTH,
            "score_thresh": cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST,
            "trunk_weights": cfg.OCCLUSION_ANOMALY.HEAD.WEIGHTS,
        }

    def start_untrained(self) -> None:
        if self.trunk_weights:
            self.network.load_trunk(timm_weights(self.trunk_weights))

    def _matrices(self, part_poses: Tensor) -> np.ndarray:
        """(N, 3, 3), from crop to image."""
        matrices = [poses.crop_to_image(Pose(*pose), self.crop_size, self.part_length) for pose in part_poses.tolist()]
        return np.reshape(matrices, (-1, 3, 3))

    def _crops(self, image: Tensor, matrices: np.ndarray) -> tuple[Tensor, Tensor]:
        """The network's two inputs."""
        width, height = self.crop_size
        to_grid = poses.translation(-1, -1) @ poses.scaling(2 / image.shape[2], 2 / image.shape[1])
        theta = torch.tensor(to_grid @ matrices, dtype=torch.float32, device=image.device)[:, None, None, :2]
        columns = torch.arange(width, device=image.device)[:, None] + 0.5
        rows = torch.arange(height, device=image.device)[:, None, None] + 0.5
        grid = theta[..., 0] * columns + (theta[..., 1] * rows + theta[..., 2])  # (N, H, W, 2)
        crops = F.grid_sample(image.expand(len(grid), -1, -1, -1), grid, align_corners=False)
        outside = (grid[:, None, 2::DEFECT_STRIDE, 2::DEFECT_STRIDE].abs() > 1).any(-1)
        return crops.contiguous(memory_format=torch.channels_last), outside

    def _pose_of(self, mask: np.ndarray) -> Pose:
        return poses.pose_of_mask(mask, aspect=self.crop_size[0] / self.crop_size[1])

    def _with_poses(self, detections: Instances) -> Instances:
        regions = paste_box_masks(detections, detections.image_size[::-1])
        detections = detections[torch.tensor([region.area > 0 for region in regions], dtype=torch.bool)]
        found = [np.add(self._pose_of(each.pixels), (each.x, each.y, 0, 0)) for each in regions if each.area]
        detections.poses = torch.from_numpy(np.reshape(found, (-1, 4)))
        return detections

    def _samples_from_masks(self, target: Instances) -> Instances:
        """Poses as inexact as those of predicted masks, whose heavier end may be either."""
        found = [self._pose_of(mask) for mask in target.gt_masks.tensor.cpu().numpy()]
        exact = torch.tensor(found, dtype=torch.float32).reshape(-1, 4)
        length = exact[:, 3]
        spread = torch.stack([0.03 * length, 0.03 * length, torch.full_like(length, 4), 0.06 * length], 1)
        noisy = exact + torch.randn_like(exact) * spread
        noisy[:, 2] += 180 * (torch.rand_like(length) < 0.2)
        return Instances(target.image_size, poses=noisy, gt_index=torch.arange(len(target)))

    def losses(self, images: ImageList, detections: list[Instances], targets: list[Instances]) -> dict[str, Tensor]:
        if not all(target.has("gt_layers") for target in targets):
            raise InputError("UprightHead trains on the labels of SceneMapper or RotatePasteMapper, not DatasetMapper")
        inputs, maps, matched, is_part = [], [], [], []
        for index, (samples, target) in enumerate(zip(detections, targets, strict=True)):
            if not samples.has("poses"):
                samples = self._samples_from_masks(target)
            matrices, found = self._matrices(samples.poses), samples.gt_index >= 0
            inputs.append(self._crops(images[index], matrices))
            matched.append(target[samples.gt_index[found]])
            is_part.append(found)
            maps += [
                self._target_maps(*pair) for pair in zip(matched[-1].gt_layers, matrices[found.tolist()], strict=True)
            ]
        crops, outside = (torch.cat(each) for each in zip(*inputs, strict=True))
        if not len(crops):  # distributed training needs a gradient for every parameter
            zero = sum(parameter.sum() for parameter in self.parameters()) * crops.new_zeros(())
            return dict.fromkeys(("loss_part", "loss_part_masks", "loss_defect_map", "loss_anomaly"), zero)

        outputs = self.network(crops, outside)
        found = torch.cat(is_part).to(crops.device)
        labels = {
            name: torch.cat([each.get(name) for each in matched])
            for name in ("gt_classes", "gt_defective", "gt_defect_shown", "gt_defect_located")
        }
        classes = torch.full_like(found, self.num_classes, dtype=torch.int64)
        classes[found] = labels["gt_classes"]
        parts = CropOutputs(*(each[found] for each in outputs))
        wanted = torch.from_numpy(np.reshape(maps, (-1, *parts.masks.shape[2:], 3))).to(crops.device)
        wanted = wanted.permute(0, 3, 1, 2).float() / 255
        return {"loss_part": 0.5 * F.cross_entropy(outputs.classes, classes), **_part_losses(parts, wanted, labels)}

    def _target_maps(self, layer: Region, matrix: np.ndarray) -> np.ndarray:
        to_crop = np.linalg.inv(matrix) @ poses.translation(layer.x, layer.y)
        maps = poses.warp(layer.pixels, to_crop, self.crop_size)
        return cv2.resize(maps, None, fx=1 / MASK_STRIDE, fy=1 / MASK_STRIDE, interpolation=cv2.INTER_AREA)

    def candidates(self, image: Tensor, detections: Instances, size: tuple[int, int]) -> list[Candidate]:
        to_output = poses.scaling(size[0] / image.shape[2], size[1] / image.shape[1])
        if not detections.has("poses"):
            detections = self._with_poses(detections)
        found = []
        for start in range(0, len(detections), CROPS_AT_ONCE):
            chunk = detections[start : start + CROPS_AT_ONCE]
            matrices = self._matrices(chunk.poses)
            outputs = self.network(*self._crops(image, matrices))
            if not all(each.isfinite().all() for each in outputs):
                raise FloatingPointError("the upright head gave values that are not finite")
            classes = chunk.pred_classes
            belief = outputs.classes.softmax(1).gather(1, classes[:, None])[:, 0]
            scores = (belief * chunk.scores).sqrt().tolist()
            anomaly_scores, angles = outputs.anomaly_scores.tolist(), chunk.poses[:, 2].tolist()
            for i, (visible, whole) in enumerate(outputs.masks.sigmoid().cpu().numpy()):
                if scores[i] < self.score_thresh:
                    continue
                matrix = to_output @ matrices[i] @ poses.scaling(MASK_STRIDE, MASK_STRIDE)
                region = paste_mask(visible, matrix, size)
                fraction = min(1.0, int((visible > 0.5).sum()) / max(1, int((whole > 0.5).sum())))
                found.append(
                    Candidate(region, int(classes[i]), scores[i], anomaly_scores[i], angles[i] % 360, fraction)
                )
        return found


def _part_losses(outputs: CropOutputs, wanted: Tensor, labels: dict[str, Tensor]) -> dict[str, Tensor]:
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
    verdicts = F.binary_cross_entropy_with_logits(outputs.anomaly_scores, defective.float(), reduction="none")
    return {
        "loss_part_masks": ((2 * pixels + dice) * pixels.new_tensor([1.5, 0.5])).sum() / count,
        "loss_defect_map": defect_map.sum() / count,
        "loss_anomaly": (verdicts * clear).sum() / count,
    }

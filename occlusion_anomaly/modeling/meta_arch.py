"""image -> backbone -> proposals -> (ROI heads) -> anomaly head -> one verdict per object"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone, build_proposal_generator, build_roi_heads
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import InputError
from ..structures.parts import VERDICTS, Part, VerdictRule
from ..structures.regions import RegionList
from .anomaly_head import ANOMALY_HEAD_REGISTRY, AnomalyHead, Candidate
from .layers import cpu_has_bfloat16
from .weights import check_fit

Inputs = Sequence[dict[str, Any]]
MAX_NETWORK_PIXELS = 25_000_000
MAX_CLAIMED = 0.6  # a detection is a duplicate when better ones have this share of its pixels


@META_ARCH_REGISTRY.register()
class OcclusionAnomalyRCNN(nn.Module):
    """Takes Detectron2's standard input.

    At inference each image's ``instances`` have ``pred_boxes``, ``scores``, ``pred_classes`` and ``pred_masks``, and
    ``pred_verdicts`` (indices into ``VERDICTS``), ``anomaly_scores``, ``pred_angles`` and ``pred_visible_fractions``.
    Its ``parts`` are the same detections as `Part` objects.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        proposal_generator: nn.Module,
        roi_heads: nn.Module | None,
        anomaly_head: AnomalyHead,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        threshold: float = 0.0,
        min_visible: float = 0.5,
        mask_nms_thresh: float = 0.5,
        image_scale: float = 0.0,
        backbone_downscale: int = 1,
        cpu_bfloat16: bool = True,
        categories: Sequence[str] = (),
    ) -> None:
        """The arguments are those of the config keys in ``config.py``. ``categories`` names the classes."""
        super().__init__()
        self.backbone, self.proposal_generator = backbone, proposal_generator
        self.roi_heads, self.anomaly_head = roi_heads, anomaly_head
        self.register_buffer("pixel_mean", torch.tensor(list(pixel_mean)).view(-1, 1, 1), persistent=False)
        self.register_buffer("pixel_std", torch.tensor(list(pixel_std)).view(-1, 1, 1), persistent=False)
        self.rule, self.mask_nms_thresh = VerdictRule(threshold, min_visible), mask_nms_thresh
        self.image_scale, self.backbone_downscale = image_scale, backbone_downscale
        self.cpu_bfloat16 = cpu_bfloat16 and cpu_has_bfloat16()
        self.categories = list(categories)
        for module in (self.backbone, self.proposal_generator, self.anomaly_head):
            module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._untrained: list[str] = []  # weights that the last checkpoint lacked
        self.register_load_state_dict_post_hook(OcclusionAnomalyRCNN._after_load)

    def _after_load(self, keys: Any) -> None:
        """Runs under any checkpointer, so that a stock pipeline cannot go on with weights that do not fit."""
        check_fit(self, keys.missing_keys, keys.unexpected_keys)
        self._untrained = [key for key in keys.missing_keys if "num_batches" not in key]
        if {name for name, _ in self.anomaly_head.named_parameters("anomaly_head")} <= set(self._untrained):
            self.anomaly_head.start_untrained()

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        node, backbone = cfg.OCCLUSION_ANOMALY, build_backbone(cfg)
        return {
            "backbone": backbone,
            "proposal_generator": build_proposal_generator(cfg, backbone.output_shape()),
            "roi_heads": build_roi_heads(cfg, backbone.output_shape()) if cfg.MODEL.ROI_HEADS.NAME else None,
            "anomaly_head": ANOMALY_HEAD_REGISTRY.get(node.HEAD.NAME)(cfg),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "threshold": node.VERDICT.THRESHOLD,
            "min_visible": node.VERDICT.MIN_VISIBLE,
            "mask_nms_thresh": node.HEAD.MASK_NMS_THRESH,
            "image_scale": node.PARTS.IMAGE_SCALE,
            "backbone_downscale": node.BACKBONE_DOWNSCALE,
            "cpu_bfloat16": node.CPU_BFLOAT16,
        }

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    def forward(self, batched_inputs: Inputs) -> dict[str, Tensor] | list[dict[str, Any]]:
        if not self.training:
            results = zip(self.judge(batched_inputs), map(_output_size, batched_inputs), strict=True)
            return [
                {"instances": _to_instances(parts, size).to(self.device), "parts": parts} for parts, size in results
            ]
        self._untrained = []
        images = self._batch([each["image"] for each in batched_inputs])
        targets = [each["instances"].to(self.device) for each in batched_inputs]
        detections, losses = self._detect(images, targets)
        with self._autocast():
            return {**losses, **self.anomaly_head.losses(images, detections, targets)}

    @torch.no_grad()
    def judge(self, batched_inputs: Inputs, *, rescale: bool = True) -> list[list[Part]]:
        """The parts of each image, best first. ``rescale=False`` is for images already at the network's scale."""
        if self._untrained:
            lacking = f"{len(self._untrained)} weights, such as {self._untrained[0]}"
            raise InputError(
                f"the checkpoint lacks {lacking}, or has them in another shape; check NUM_CLASSES, or train"
            )
        images = self._batch([self._scaled(each) if rescale else each["image"] for each in batched_inputs])
        results = []
        for index, (detections, each) in enumerate(zip(self._detect(images)[0], batched_inputs, strict=True)):
            size = _output_size(each)
            with self._autocast():
                candidates = self.anomaly_head.candidates(images[index], detections, size)
            results.append([self._part(found, size) for found in distinct(candidates, self.mask_nms_thresh)])
        return results

    def _autocast(self) -> AbstractContextManager[Any]:
        return (
            torch.autocast("cpu", torch.bfloat16) if self.cpu_bfloat16 and self.device.type == "cpu" else nullcontext()
        )

    def _scaled(self, inputs: dict[str, Any]) -> Tensor:
        """The image at the scale at which the model knows its parts, however the caller has resized it."""
        image, (width, height) = inputs["image"], _output_size(inputs)
        if not self.image_scale:
            return image
        size = max(1, round(height * self.image_scale)), max(1, round(width * self.image_scale))
        if size[0] * size[1] > MAX_NETWORK_PIXELS:
            limit = int(MAX_NETWORK_PIXELS / self.image_scale**2)
            raise InputError(f"{width}x{height} is over this model's limit of {limit:,} pixels")
        return F.interpolate(image[None], size, mode="bilinear", antialias=True)[0]

    def _batch(self, images: Sequence[Tensor]) -> ImageList:
        normalised = [(image.to(self.device) - self.pixel_mean) / self.pixel_std for image in images]
        return ImageList.from_tensors(normalised, self.backbone.size_divisibility)

    def _detect(
        self, images: ImageList, targets: list[Instances] | None = None
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        pixels = images.tensor
        if self.backbone_downscale > 1:
            pixels = F.avg_pool2d(pixels, self.backbone_downscale, ceil_mode=True)
        with self._autocast():
            features = self.backbone(pixels.contiguous(memory_format=torch.channels_last))
            if self.roi_heads is None:
                return self.proposal_generator(images, features, targets)
        if self.device.type == "cpu":  # Detectron2's own heads would give boxes and scores in bfloat16
            features = {name: feature.float() for name, feature in features.items()}
        proposals, proposal_losses = self.proposal_generator(images, features, targets)
        detections, losses = self.roi_heads(images, features, proposals, targets)
        return detections, {**proposal_losses, **losses}

    def _part(self, found: Candidate, size: tuple[int, int]) -> Part:
        return Part(
            verdict=self.rule(found.anomaly_score, found.visible_fraction),
            anomaly_score=found.anomaly_score,
            category=self.categories[found.category_id] if self.categories else str(found.category_id),
            category_id=found.category_id,
            score=found.score,
            angle=found.angle,
            visible_fraction=found.visible_fraction,
            region=found.region,
            image_size=size,
        )


def distinct(candidates: Sequence[Candidate], iou_thresh: float) -> list[Candidate]:
    """One candidate per object, across classes. Masks decide, since the boxes of crossing parts coincide."""
    kept: list[tuple[Candidate, int]] = []
    for candidate in sorted(candidates, key=lambda each: (each.accepted, each.score), reverse=True):
        area = candidate.region.area
        shared = [(candidate.region.shared_area(other.region), other, other_area) for other, other_area in kept]
        if not area or any(common > iou_thresh * (area + other_area - common) for common, _, other_area in shared):
            continue
        # An accepted object may lie within one of another class, like a fork on a table.
        rivals = (c for c, other, _ in shared if other.category_id == candidate.category_id or not candidate.accepted)
        if sum(rivals) <= MAX_CLAIMED * area:
            kept.append((candidate, area))
    return [candidate for candidate, _ in kept]


def _output_size(inputs: dict[str, Any]) -> tuple[int, int]:
    return inputs.get("width", inputs["image"].shape[2]), inputs.get("height", inputs["image"].shape[1])


def _to_instances(parts: Sequence[Part], size: tuple[int, int]) -> Instances:
    corners = [(x, y, x + width, y + height) for x, y, width, height in (part.bbox for part in parts)]
    return Instances(
        size[::-1],
        pred_boxes=Boxes(torch.tensor(corners, dtype=torch.float32).reshape(-1, 4)),
        scores=torch.tensor([part.score for part in parts]),
        pred_classes=torch.tensor([part.category_id for part in parts], dtype=torch.int64),
        pred_masks=torch.from_numpy(RegionList(part.region for part in parts).to_masks(*size)),
        pred_verdicts=torch.tensor([VERDICTS.index(part.verdict) for part in parts], dtype=torch.int64),
        anomaly_scores=torch.tensor([part.anomaly_score for part in parts]),
        pred_angles=torch.tensor([part.angle for part in parts]),
        pred_visible_fractions=torch.tensor([part.visible_fraction for part in parts]),
    )

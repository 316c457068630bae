"""image -> backbone -> proposals -> (ROI heads) -> anomaly head -> one verdict per object"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone, build_proposal_generator, build_roi_heads
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from ..errors import InputError
from ..judging.candidates import Candidate, distinct, judged
from ..judging.pipeline import Pipeline, at_network_scale
from ..structures.instances import to_instances
from ..structures.parts import VerdictRule
from .anomaly_head import ANOMALY_HEAD_REGISTRY, AnomalyHead
from .layers import Normalise, cpu_has_bfloat16
from .proposals import OrientedProposalGenerator
from .upright_head import UprightHead
from .weights import check_fit

Inputs = Sequence[dict[str, Any]]


@META_ARCH_REGISTRY.register()
class OcclusionAnomalyRCNN(nn.Module):
    """Takes Detectron2's standard input.

    At inference each image's ``instances`` have ``pred_boxes``, ``scores``, ``pred_classes`` and ``pred_masks``, and
    ``pred_verdicts`` (indices into ``VERDICTS``), ``anomaly_scores``, ``pred_angles`` and ``pred_visible_fractions``.
    Its ``parts`` are the same detections as `Part` objects.
    """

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
        cpu_bfloat16: bool = True,
        categories: Sequence[str] = (),
    ) -> None:
        """The arguments are those of the config keys in ``config.py``. ``categories`` names the classes."""
        super().__init__()
        self.backbone = backbone
        self.proposal_generator: Any = proposal_generator
        self.roi_heads: Any = roi_heads
        self.anomaly_head: Any = anomaly_head
        self.normalise, self.image_scale = Normalise(pixel_mean, pixel_std), image_scale
        self.rule, self.mask_nms_thresh = VerdictRule(threshold, min_visible), mask_nms_thresh
        self.pipeline: Pipeline | None = None  #: of a model with oriented proposals
        if isinstance(proposal_generator, OrientedProposalGenerator) != (roi_heads is None):
            raise InputError("MODEL.ROI_HEADS.NAME must be empty with OrientedProposalGenerator, and only with it")
        if isinstance(proposal_generator, OrientedProposalGenerator):
            if not isinstance(anomaly_head, UprightHead):
                raise InputError("OrientedProposalGenerator needs OCCLUSION_ANOMALY.HEAD.NAME to be UprightHead")
            self.pipeline = Pipeline(proposal_generator.finder, anomaly_head.examiner, mask_nms_thresh)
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
            "cpu_bfloat16": node.CPU_BFLOAT16,
        }

    @property
    def device(self) -> torch.device:
        return self.normalise.mean.device

    def forward(self, batched_inputs: Inputs) -> dict[str, Tensor] | list[dict[str, Any]]:
        images = [_pixels(each["image"]) for each in batched_inputs]
        if not self.training:
            outputs = []
            for image, each in zip(images, batched_inputs, strict=True):
                size = int(each.get("width") or image.shape[1]), int(each.get("height") or image.shape[0])
                found = self.candidates(at_network_scale(image, self.image_scale, size), size)
                parts = [judged(candidate, self.rule, self.categories, size) for candidate in found]
                outputs.append({"instances": to_instances(parts, size).to(self.device), "parts": parts})
            return outputs
        self._untrained = []
        targets = [each["instances"].to(self.device) for each in batched_inputs]
        if self.pipeline:
            batch = self._batch([self.pipeline.finder.shrink(image) for image in images])
            with self._autocast():
                features = self.backbone(batch.tensor)
                detections, losses = self.proposal_generator.samples_and_losses(features, batched_inputs)
        else:
            detections, losses = self._detect(images, targets)
        with self._autocast():
            return {**losses, **self.anomaly_head.losses(images, detections, targets)}

    @torch.no_grad()
    def candidates(self, image: np.ndarray, size: tuple[int, int]) -> list[Candidate]:
        """One per object in a photo of ``size`` (width, height). ``image`` is that photo at the network's scale."""
        if self._untrained:
            lacking = f"{len(self._untrained)} weights, such as {self._untrained[0]}"
            raise InputError(
                f"the checkpoint lacks {lacking}, or has them in another shape; check NUM_CLASSES, or train"
            )
        if self.pipeline:
            with self._autocast():
                return self.pipeline(self.find, self.anomaly_head.examine, image, size)
        (detections,), _ = self._detect([image])
        with self._autocast():
            return distinct(self.anomaly_head.candidates(image, detections, size), self.mask_nms_thresh)

    def find(self, image: np.ndarray) -> list[np.ndarray]:
        """A ``judging.finder.FinderNetwork``."""
        return [each[0].cpu().numpy() for each in self.proposal_generator(self.backbone(self._batch([image]).tensor))]

    def _autocast(self) -> AbstractContextManager[Any]:
        on = self.cpu_bfloat16 and self.device.type == "cpu"
        return torch.autocast("cpu", torch.bfloat16) if on else nullcontext()

    def _batch(self, images: Sequence[np.ndarray]) -> ImageList:
        normalised = [self.normalise(torch.from_numpy(image).to(self.device)[None])[0] for image in images]
        batch = ImageList.from_tensors(normalised, self.backbone.size_divisibility)
        return ImageList(batch.tensor.contiguous(memory_format=torch.channels_last), batch.image_sizes)

    def _detect(
        self, images: Sequence[np.ndarray], targets: list[Instances] | None = None
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        batch = self._batch(images)
        with self._autocast():
            features = self.backbone(batch.tensor)
        if self.device.type == "cpu":  # Detectron2's own heads would give boxes and scores in bfloat16
            features = {name: feature.float() for name, feature in features.items()}
        proposals, proposal_losses = self.proposal_generator(batch, features, targets)
        detections, losses = self.roi_heads(batch, features, proposals, targets)
        return detections, {**proposal_losses, **losses}


def _pixels(image: Tensor) -> np.ndarray:
    """(3, H, W) from 0 to 255, as (H, W, 3) uint8. DefaultPredictor gives floats."""
    pixels = image.round().clamp(0, 255).byte() if image.is_floating_point() else image
    return np.ascontiguousarray(pixels.permute(1, 2, 0).cpu().numpy())

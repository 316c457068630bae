"""The two ways in which a model's modules lead from an image to its detections.

Images are (H, W, 3) uint8 in INPUT.FORMAT, at the network's scale.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from detectron2.modeling import Backbone
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from ..errors import InputError
from ..postprocessing.config import PostprocessingConfig
from ..postprocessing.detections import Detection, mask_nms
from ..postprocessing.pipeline import OrientedPipeline
from .blocks import Normalise
from .heads.upright import UprightHead
from .proposal_generator import OrientedProposalGenerator

SURE = 0.9
Inputs = Sequence[dict[str, Any]]


@dataclass
class Detector(ABC):
    """It calls the modules of a meta-architecture, which owns them and their weights."""

    normalise: Normalise
    backbone: Backbone
    proposal_generator: Any
    roi_heads: Any
    anomaly_head: Any
    cpu_bfloat16: bool

    @abstractmethod
    def losses(self, images: Sequence[np.ndarray], inputs: Inputs, targets: list[Instances]) -> dict[str, Tensor]: ...

    @abstractmethod
    def detect(
        self, image: np.ndarray, size: tuple[int, int], config: PostprocessingConfig, inside: np.ndarray | None
    ) -> list[Detection]:
        """One per object, in the pixels of a photo of ``size`` (width, height), whose region is ``inside``."""

    @property
    def device(self) -> torch.device:
        return self.normalise.mean.device

    def _autocast(self) -> AbstractContextManager[Any]:
        on = self.cpu_bfloat16 and self.device.type == "cpu"
        return torch.autocast("cpu", torch.bfloat16) if on else nullcontext()

    def _batch(self, images: Sequence[np.ndarray]) -> ImageList:
        normalised = [self.normalise(torch.from_numpy(image).to(self.device)[None])[0] for image in images]
        batch = ImageList.from_tensors(normalised, self.backbone.size_divisibility)
        return ImageList(batch.tensor.contiguous(memory_format=torch.channels_last), batch.image_sizes)


class BoxDetector(Detector):
    """Mask R-CNN's region proposals and ROI heads, then the anomaly head."""

    def losses(self, images: Sequence[np.ndarray], inputs: Inputs, targets: list[Instances]) -> dict[str, Tensor]:
        instances, losses, features = self._instances(images, targets)
        with self._autocast():
            return {**losses, **self.anomaly_head.losses(images, instances, targets, **features)}

    def detect(
        self, image: np.ndarray, size: tuple[int, int], config: PostprocessingConfig, inside: np.ndarray | None
    ) -> list[Detection]:
        (instances,), _, features = self._instances([image])
        with self._autocast():
            return mask_nms(self.anomaly_head.detect(image, instances, size, config, **features), config)

    def _instances(
        self, images: Sequence[np.ndarray], targets: list[Instances] | None = None
    ) -> tuple[list[Instances], dict[str, Tensor], dict[str, Tensor]]:
        """With the losses, and the keyword that gives the anomaly head its features."""
        batch = self._batch(images)
        with self._autocast():
            features = self.backbone(batch.tensor)
        if self.device.type == "cpu":  # Detectron2's own heads would give boxes and scores in bfloat16
            features = {name: feature.float() for name, feature in features.items()}
        proposals, proposal_losses = self.proposal_generator(batch, features, targets)
        instances, losses = self.roi_heads(batch, features, proposals, targets)
        if targets is None:
            self._check_limits(proposals[0], instances[0])
        wanted = self.anomaly_head.in_feature
        return instances, {**proposal_losses, **losses}, {"features": features[wanted]} if wanted else {}

    def _check_limits(self, proposals: Instances, instances: Instances) -> None:
        """Detectron2 cuts both lists off in silence. If the last that it kept is surely an object, more were lost."""
        most_proposals = getattr(self.proposal_generator, "post_nms_topk", {}).get(False)
        most_instances = getattr(getattr(self.roi_heads, "box_predictor", None), "test_topk_per_image", None)
        for key, most, scores in (
            ("MODEL.RPN.POST_NMS_TOPK_TEST", most_proposals, proposals.objectness_logits.sigmoid()),
            ("TEST.DETECTIONS_PER_IMAGE", most_instances, instances.scores),
        ):
            if len(scores) == most and scores.min() > SURE:
                raise InputError(f"it shows more objects than the {most} boxes of {key} can hold; raise that key")


class OrientedDetector(Detector):
    """Oriented proposals go straight to the upright head."""

    @property
    def pipeline(self) -> OrientedPipeline:
        head = self.anomaly_head
        return OrientedPipeline(self.proposal_generator.decoder, head.cropper, self._propose, head.predict)

    def losses(self, images: Sequence[np.ndarray], inputs: Inputs, targets: list[Instances]) -> dict[str, Tensor]:
        batch = self._batch([self.proposal_generator.decoder.shrink(image) for image in images])
        with self._autocast():
            samples, losses = self.proposal_generator.samples_and_losses(self.backbone(batch.tensor), inputs)
            return {**losses, **self.anomaly_head.losses(images, samples, targets)}

    def detect(
        self, image: np.ndarray, size: tuple[int, int], config: PostprocessingConfig, inside: np.ndarray | None
    ) -> list[Detection]:
        with self._autocast():
            return self.pipeline(image, size, config, inside)

    def _propose(self, image: np.ndarray) -> list[np.ndarray]:
        return [each[0].cpu().numpy() for each in self.proposal_generator(self.backbone(self._batch([image]).tensor))]


def detector_class(proposal_generator: nn.Module, roi_heads: nn.Module | None, head: nn.Module) -> type[Detector]:
    oriented = isinstance(proposal_generator, OrientedProposalGenerator)
    if oriented != (roi_heads is None):
        raise InputError("MODEL.ROI_HEADS.NAME must be empty with OrientedProposalGenerator, and only with it")
    if oriented and not isinstance(head, UprightHead):
        raise InputError("OrientedProposalGenerator needs OCCLUSION_ANOMALY.HEAD.NAME to be UprightHead")
    return OrientedDetector if oriented else BoxDetector

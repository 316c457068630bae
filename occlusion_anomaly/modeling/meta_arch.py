"""image -> backbone -> proposals -> (ROI heads) -> anomaly head -> one verdict per object"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import MetadataCatalog
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone, build_proposal_generator, build_roi_heads
from torch import Tensor, nn

from ..devices import cpu_has_bfloat16
from ..errors import InputError
from ..inference.quality.drift import with_gain
from ..io.files import read_json
from ..io.manifest import Manifest
from ..postprocessing.config import DEFAULTS, PostprocessingConfig
from ..postprocessing.detections import Detection
from ..postprocessing.picking import with_pick_order
from ..postprocessing.predictor import Predictor
from ..postprocessing.region_of_interest import blanked_outside, on_grid
from ..structures.instances import parts_to_instances
from ..structures.parts import Part
from .blocks import Normalise
from .detectors import Inputs, detector_class
from .heads.base import ANOMALY_HEAD_REGISTRY, AnomalyHead
from .postprocessing_keys import manifest_of_weights, postprocessing_from_config
from .weights import check_fit


@META_ARCH_REGISTRY.register()
class OcclusionAnomalyRCNN(nn.Module):
    """Takes Detectron2's standard input.

    At inference each image's ``instances`` have ``pred_boxes``, ``scores``, ``pred_classes`` and ``pred_masks``, and
    ``pred_verdicts`` (indices into ``VERDICTS``), ``anomaly_scores``, ``pred_angles`` and ``pred_visible_fractions``.
    An unknown object has the class NUM_CLASSES, which in Detectron2 stands for none.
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
        postprocessing: PostprocessingConfig = DEFAULTS,
        threshold: float | None = None,
        image_scale: float = 0.0,
        cpu_bfloat16: bool = True,
        categories: Sequence[str] = (),
        calibrated: Manifest | None = None,
        image_format: str = "BGR",
    ) -> None:
        """The arguments are those of the config keys in ``config.py``.

        ``threshold`` replaces that of ``postprocessing``. Without ``categories``, classes are named by their numbers.
        ``calibrated`` is the manifest of the weights that will be loaded. It holds until the model is trained.
        """
        super().__init__()
        self.backbone, self.proposal_generator = backbone, proposal_generator
        self.roi_heads, self.anomaly_head = roi_heads, anomaly_head
        self.normalise, self.image_scale = Normalise(pixel_mean, pixel_std), image_scale
        self.postprocessing = postprocessing if threshold is None else postprocessing.with_rule(threshold=threshold)
        self.detector = detector_class(proposal_generator, roi_heads, anomaly_head)(
            self.normalise, backbone, proposal_generator, roi_heads, anomaly_head, cpu_bfloat16 and cpu_has_bfloat16()
        )
        classified: Any = anomaly_head if roi_heads is None else roi_heads
        self.categories = list(categories or map(str, range(classified.num_classes)))
        self.image_format, self.calibrated = image_format, calibrated
        if calibrated and not categories:
            self.categories = calibrated.categories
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
        if node.WIDTH != 1 and cfg.MODEL.ROI_HEADS.NAME:
            raise InputError("OCCLUSION_ANOMALY.WIDTH narrows only the model with oriented proposals")
        return {
            "backbone": backbone,
            "proposal_generator": build_proposal_generator(cfg, backbone.output_shape()),
            "roi_heads": build_roi_heads(cfg, backbone.output_shape()) if cfg.MODEL.ROI_HEADS.NAME else None,
            "anomaly_head": ANOMALY_HEAD_REGISTRY.get(node.HEAD.NAME)(cfg),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "postprocessing": postprocessing_from_config(cfg),
            "categories": _class_names(cfg),
            "calibrated": manifest_of_weights(cfg),
            "image_format": cfg.INPUT.FORMAT,
            "image_scale": node.PARTS.IMAGE_SCALE,
            "cpu_bfloat16": node.CPU_BFLOAT16,
        }

    @property
    def device(self) -> torch.device:
        return self.detector.device

    def forward(self, batched_inputs: Inputs) -> dict[str, Tensor] | list[dict[str, Any]]:
        images = [_pixels(each["image"]) for each in batched_inputs]
        if self.training:
            self._untrained, self.calibrated = [], None
            targets = [each["instances"].to(self.device) for each in batched_inputs]
            return self.detector.losses(images, batched_inputs, targets)
        outputs = []
        for image, each in zip(images, batched_inputs, strict=True):
            size = int(each.get("width") or image.shape[1]), int(each.get("height") or image.shape[0])
            parts = self._parts(image, size)
            outputs.append({"instances": parts_to_instances(parts, size).to(self.device), "parts": parts})
        return outputs

    def _parts(self, image: np.ndarray, size: tuple[int, int]) -> list[Part]:
        config, scale, inside, millimetres = self.postprocessing, self.image_scale, None, None
        if manifest := self.calibrated:
            config, millimetres = manifest.postprocessing, manifest.mm_per_pixel
            if manifest.region:
                inside = manifest.region.decode()
                image = blanked_outside(
                    image, on_grid(inside, image.shape[1::-1]) if inside.shape == size[::-1] else inside
                )
            if conditions := manifest.image_quality.conditions:
                gain = conditions.gain[::-1] if self.image_format == "RGB" else conditions.gain
                image, scale = with_gain(image, np.array(gain)), scale / conditions.zoom
        predictor = Predictor(self.detect, scale, "BGR", config, self.categories)  # so it keeps the channels' order
        return with_pick_order(predictor(image, inside=inside, size=size), millimetres)

    @torch.no_grad()
    def detect(
        self, image: np.ndarray, size: tuple[int, int], config: PostprocessingConfig, inside: np.ndarray | None = None
    ) -> list[Detection]:
        """One per object in a photo of ``size`` (width, height). ``image`` is that photo at the network's scale."""
        if self._untrained:
            lacking = f"{len(self._untrained)} weights, such as {self._untrained[0]}"
            raise InputError(
                f"the checkpoint lacks {lacking}, or has them in another shape; check NUM_CLASSES, or train"
            )
        return self.detector.detect(image, size, config, inside)


def _class_names(cfg: CfgNode) -> list[str]:
    """A COCO dataset's metadata has no names before it is first read, as in a script that only predicts."""
    names, count = cfg.OCCLUSION_ANOMALY.CLASS_NAMES, cfg.MODEL.ROI_HEADS.NUM_CLASSES
    if names and len(names) != count:
        raise InputError(f"OCCLUSION_ANOMALY.CLASS_NAMES has {len(names)} names, but NUM_CLASSES is {count}")
    for dataset in () if names else (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST):
        metadata = MetadataCatalog.get(dataset)
        own = metadata.get("thing_classes", [])
        if not own and (labels := Path(metadata.get("json_file", ""))).is_file():
            own = [each["name"] for each in sorted(read_json(labels)["categories"], key=lambda each: each["id"])]
        if len(own) == count:
            return list(own)
    return list(map(str, names))


def _pixels(image: Tensor) -> np.ndarray:
    """(3, H, W) from 0 to 255, as (H, W, 3) uint8. DefaultPredictor gives floats."""
    pixels = image.round().clamp(0, 255).byte() if image.is_floating_point() else image
    return np.ascontiguousarray(pixels.permute(1, 2, 0).cpu().numpy())

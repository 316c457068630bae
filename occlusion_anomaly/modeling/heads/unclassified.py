"""The paper's rule: an object that no good class accepts is defective.

Shapes: R proposals, K classes.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, cat, cross_entropy, nms
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ...errors import InputError
from ...postprocessing.bend import with_bend_score
from ...postprocessing.config import HEAD_SCORE, PostprocessingConfig
from ...postprocessing.coverage import with_gaps_rejected
from ...postprocessing.detections import Detection, mask_nms, with_fuller_mask, without_overlaps
from ...postprocessing.fragments import join_fragments
from ...structures.regions import Region, distance_to, union
from .acceptance import AcceptanceBranch
from .base import ANOMALY_HEAD_REGISTRY, AnomalyHead
from .box_masks import paste_box_masks


@ROI_HEADS_REGISTRY.register()
class UnclassifiedROIHeads(StandardROIHeads):
    """Keeps the objects that the RPN is sure of and the classifier is not, with ``anomaly_scores`` for all.

    In training a defective part is an object to the RPN, the box regressor and the mask head, but of no class.
    With ``judges`` off it is of its class too, and is left to the learned branch.
    """

    @configurable
    def __init__(
        self, *, objectness_thresh: float = 0.9, good_classes: Sequence[int] = (), judges: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if not all(0 <= index < self.num_classes for index in good_classes):
            raise InputError(f"GOOD_CLASSES {list(good_classes)} must be indices below {self.num_classes}")
        self.objectness_thresh, self.judges = objectness_thresh, judges
        self.good_classes = list(good_classes or range(self.num_classes))

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        node = cfg.OCCLUSION_ANOMALY.HEAD
        own = {
            "objectness_thresh": node.OBJECTNESS_THRESH,
            "good_classes": node.GOOD_CLASSES,
            "judges": not node.BRANCH,
        }
        return {**super().from_config(cfg, input_shape), **own}

    def _forward_box(self, features: dict[str, Tensor], proposals: list[Instances]) -> Any:
        pooled = self.box_pooler(
            [features[name] for name in self.box_in_features], [p.proposal_boxes for p in proposals]
        )
        predictions = self.box_predictor(self.box_head(pooled))
        if not self.training:
            boxes = self.box_predictor.predict_boxes(predictions, proposals)
            probabilities = self.box_predictor.predict_probs(predictions, proposals)
            return [self.select(*each) for each in zip(proposals, boxes, probabilities, strict=True)]
        classes = [
            p.gt_classes.masked_fill(p.gt_defective, self.num_classes)
            if self.judges and p.has("gt_defective")
            else p.gt_classes
            for p in proposals
        ]
        losses = self.box_predictor.losses(predictions, proposals)
        return {**losses, "loss_cls": cross_entropy(predictions[0], cat(classes), reduction="mean")}

    def select(self, proposals: Instances, boxes: Tensor, probabilities: Tensor) -> Instances:
        """One detection per object. ``boxes`` is (R, 4K) or (R, 4); ``probabilities`` is (R, K + 1)."""
        predictor = self.box_predictor
        if not (probabilities.isfinite().all() and boxes.isfinite().all()):
            raise FloatingPointError("the box head gave values that are not finite")
        confidence, classes = probabilities[:, :-1].max(1)
        boxes = boxes.unflatten(1, (-1, 4)).expand(-1, self.num_classes, -1)
        own_boxes = Boxes(boxes[torch.arange(len(classes), device=classes.device), classes])
        own_boxes.clip(proposals.image_size)
        objectness, foreground = proposals.objectness_logits.sigmoid(), 1 - probabilities[:, -1]
        accepted = confidence > predictor.test_score_thresh
        # Unclassified objects rank below accepted ones, so that a good part's spare proposals give way to it.
        scores = torch.where(accepted, confidence, torch.maximum(objectness, foreground) * predictor.test_score_thresh)
        found = Instances(
            proposals.image_size,
            pred_boxes=own_boxes,
            pred_classes=classes,
            scores=scores,
            accepted=accepted,
            anomaly_scores=-probabilities[:, self.good_classes].amax(1).logit(eps=1e-7),
        )
        is_object = (foreground > predictor.test_score_thresh) | (objectness > self.objectness_thresh)
        found = found[is_object & own_boxes.nonempty()]
        keep = nms(found.pred_boxes.tensor, found.scores.float(), predictor.test_nms_thresh)
        return found[keep[: predictor.test_topk_per_image]]


@ANOMALY_HEAD_REGISTRY.register()
class UnclassifiedHead(AnomalyHead):
    """Judges what UnclassifiedROIHeads found. The anomaly score is the log odds against the best good class.

    Without a ``branch`` those are the odds of Mask R-CNN's own classifier. The head then has no weights and no amodal
    masks, so it never calls a part hidden.
    """

    @configurable
    def __init__(
        self, *, branch: AcceptanceBranch | None = None, in_feature: str = "p2", good_classes: Sequence[int] = ()
    ) -> None:
        super().__init__()
        self.branch, self.good_classes = branch, good_classes
        self.in_feature = in_feature if branch else None

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        if not cfg.MODEL.MASK_ON:
            raise InputError("UnclassifiedHead needs MODEL.MASK_ON")
        node = cfg.OCCLUSION_ANOMALY.HEAD
        branch = AcceptanceBranch(cfg) if node.BRANCH else None
        return {"branch": branch, "in_feature": cfg.MODEL.ROI_HEADS.IN_FEATURES[0], "good_classes": node.GOOD_CLASSES}

    def start_untrained(self) -> None:
        if self.branch:
            self.branch.start_untrained()

    def losses(
        self,
        images: Sequence[np.ndarray],
        instances: list[Instances],
        targets: list[Instances],
        features: Tensor | None = None,
    ) -> dict[str, Tensor]:
        return self.branch.branch_losses(images, features, targets) if self.branch and features is not None else {}

    def detect(
        self,
        image: np.ndarray,
        instances: Instances,
        size: tuple[int, int],
        config: PostprocessingConfig,
        features: Tensor | None = None,
    ) -> list[Detection]:
        if not instances.has("anomaly_scores"):
            raise InputError("UnclassifiedHead needs MODEL.ROI_HEADS.NAME to be UnclassifiedROIHeads")
        fields = (instances.get(name).tolist() for name in ("pred_classes", "scores", "anomaly_scores", "accepted"))
        objects = [
            Detection(region, category_id, score, {HEAD_SCORE: anomaly_score}, region.pose().angle, accepted=accepted)
            for region, category_id, score, anomaly_score, accepted in zip(
                paste_box_masks(instances, size), *fields, strict=True
            )
            if region.area
        ]
        if not self.branch or features is None:
            return objects
        objects, zoom = mask_nms(objects, config), size[0] / image.shape[1]
        parts = self.branch.parts(image, features, objects, size, config)
        parts = [self._by_class(with_bend_score(each, config, size)) for each in parts]
        parts = join_fragments(parts, self.branch.decoder, zoom, config)
        found = parts + _unclassified(objects, parts, size, zoom * self.branch.votes.stride / 2, config)
        found = [with_fuller_mask(each, size, config) for each in found]
        return without_overlaps(with_gaps_rejected(found, self.branch.decoder.areas, size, config, None), size)

    def _by_class(self, part: Detection) -> Detection:
        is_good = not self.good_classes or part.category_id in self.good_classes
        return part if is_good else replace(part, at_best="defective", reason="unknown object")


def _unclassified(
    objects: Sequence[Detection],
    parts: Sequence[Detection],
    size: tuple[int, int],
    slack: float,
    config: PostprocessingConfig,
) -> list[Detection]:
    """The R-CNN's objects that are none of the ``parts``. Its masks reach up to ``slack`` pixels beyond theirs."""
    claimed = Region(0, 0, distance_to(union((each.region for each in parts), (0, 0, *size)) > 0) <= slack)
    return [
        replace(each, category_id=-1, score=config.unknown_confidence, anomaly_scores={}, accepted=False, unknown=True)
        for each in objects
        if each.region.shared_area(claimed) <= config.max_claimed * each.region.area
    ]

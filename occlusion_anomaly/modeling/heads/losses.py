"""The upright head's losses. Shapes: N crops of H x W pixels, of which P show a part."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from detectron2.structures import Instances
from torch import Tensor
from torch.nn import functional as F

from ...postprocessing.roi_cropper import DEFECT_STRIDE, MASK_STRIDE, HeadOutputs
from .upright_network import top_k_mean

MIN_DEFECT_SHOWN = 0.4  # a part whose defect shows less is no example of good or of defective
VERDICT_CELLS = 4  # about what the smallest synthetic defect covers


class PartTargets(NamedTuple):
    """Each is (P,), and is the ``gt_`` field of that name; see `build_targets`."""

    classes: Tensor
    defective: Tensor
    defect_shown: Tensor
    defect_located: Tensor
    reasons: Tensor
    model_labelled: Tensor

    @classmethod
    def of(cls, matched: Sequence[Instances]) -> "PartTargets":
        return cls(*(torch.cat([each.get(f"gt_{name}") for each in matched]) for name in cls._fields))


class HeadLosses(NamedTuple):
    loss_part: Tensor
    loss_part_masks: Tensor
    loss_defect_map: Tensor
    loss_anomaly: Tensor
    loss_reason: Tensor


def head_losses(logits: HeadOutputs, is_part: Tensor, maps: Tensor, targets: PartTargets) -> HeadLosses:
    """``is_part`` is (N,) bool. ``maps`` is (P, 3, H / 2, W / 2), from 0 to 1: visible mask, amodal mask, defect."""
    classes = torch.full_like(is_part, logits.classes.shape[1] - 1, dtype=torch.int64)
    classes[is_part] = targets.classes
    parts, count = HeadOutputs(*(each[is_part] for each in logits)), max(1, len(maps))
    masks = _mask_loss(parts.masks, maps[:, :2]) * ~targets.model_labelled[:, None]
    defect = (F.avg_pool2d(maps[:, 2:], DEFECT_STRIDE // MASK_STRIDE)[:, 0] * 2).clamp(max=1)
    defect_map = _defect_map_loss(parts.defects, defect) * targets.defect_located
    anomaly, usable = _anomaly_loss(parts.defects, defect, targets)
    reasons = F.cross_entropy(parts.reasons, targets.reasons, reduction="none", ignore_index=-1)
    return HeadLosses(
        loss_part=0.5 * F.cross_entropy(logits.classes, classes),
        loss_part_masks=masks.sum() / count,
        loss_defect_map=defect_map.sum() / count,
        loss_anomaly=(anomaly * usable).sum() / count,
        loss_reason=(0.5 * reasons * usable).sum() / count,
    )


def _mask_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """(P, 2): cross entropy and Dice."""
    probabilities = logits.sigmoid()
    pixels = F.binary_cross_entropy_with_logits(logits, masks, reduction="none").mean((2, 3))
    dice = 1 - (2 * (probabilities * masks).sum((2, 3)) + 1) / ((probabilities + masks).sum((2, 3)) + 1)
    return (2 * pixels + dice) * pixels.new_tensor([1.5, 0.5])


def _defect_map_loss(logits: Tensor, defect: Tensor) -> Tensor:
    """(P,). Each defect weighs the same, whatever its size."""
    cells = F.binary_cross_entropy_with_logits(logits, defect, reduction="none")
    inside = (cells * defect).sum((1, 2)) / defect.sum((1, 2)).clamp(min=4)
    return 0.5 * inside + 10 * cells.mean((1, 2))


def _anomaly_loss(logits: Tensor, defect: Tensor, targets: PartTargets) -> tuple[Tensor, Tensor]:
    """(P,) each: the loss, and whether the crop is a clear example of a good or of a defective part."""
    usable = ~targets.defective | (targets.defect_shown >= MIN_DEFECT_SHOWN)
    # A defect must be called where it is. Else a guess at one fixed place would pay, and drown faint evidence.
    located = targets.defective & targets.defect_located
    elsewhere, far = (F.max_pool2d(defect[:, None], 2 * reach + 1, 1, reach)[:, 0] == 0 for reach in (1, 3))
    elsewhere &= located[:, None, None]
    scores = top_k_mean(logits - 20 * elsewhere, VERDICT_CELLS)
    usable &= ~elsewhere.flatten(1).all(1)  # its defect is beyond the crop
    loss = F.binary_cross_entropy_with_logits(scores, targets.defective.float(), reduction="none")
    # The rest of a defective part is good, and its worst place teaches as much as that of a good part.
    return loss + 0.5 * F.softplus(top_k_mean(logits - 20 * ~far, VERDICT_CELLS)) * located, usable

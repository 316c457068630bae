"""Parts placed in an image, and the exact labels that follow from their order."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from detectron2.structures import BitMasks, Boxes, Instances

from ..structures.poses import Pose
from ..structures.regions import Region, RegionList
from .extraction.cutouts import FOREIGN, NEAR

MIN_VISIBLE = 0.15  # a part that shows less than this gets no label


@dataclass(frozen=True)
class Layer:
    """One part in image coordinates. ``defect`` and ``pixels`` cover the same box as ``whole``."""

    whole: Region
    pose: Pose
    category_id: int
    defective: bool = False
    defect: np.ndarray | None = None  #: see Cutout.defect
    pixels: np.ndarray | None = None  #: BGRA, for a pasted part
    visible: Region | None = None  #: for a part that its photo already shows partly covered
    reason: int = -1  #: see Cutout.reason


def foreground_masks(size: tuple[int, int], pasted: Sequence[Layer]) -> torch.Tensor:
    """(2, H, W) bool: where any object shows, and where a foreign one does."""
    masks = np.zeros((2, *size[::-1]), bool)
    for layer in pasted:
        own, there = layer.whole.overlap((0, 0, *size))
        masks[0][there] |= layer.whole.pixels[own]
        masks[1][there][layer.whole.pixels[own]] = layer.category_id == FOREIGN
    return torch.from_numpy(masks)


def build_targets(size: tuple[int, int], pasted: Sequence[Layer], photographed: Sequence[Layer] = ()) -> Instances:
    """Label an image of ``size`` (width, height) in which ``pasted`` lie, bottom first, on ``photographed``.

    Beside ``gt_boxes`` (tight), ``gt_classes`` and ``gt_masks`` (visible), the instances have:

    - ``gt_poses`` (N, 4): x, y, angle, length
    - ``gt_visible_fractions`` (N,), and ``gt_defective`` (N,) bool
    - ``gt_defect_shown`` (N,): how much of the defect shows, from 0 to 1
    - ``gt_defect_located`` (N,) bool: false for a labelled defective part, whose defect could be anywhere
    - ``gt_reasons`` (N,): index into REASONS for synthetic defects, else -1
    - ``gt_model_labelled`` (N,) bool: such masks are inexact, and the image may have parts without a label
    - ``gt_target_masks``: RegionList of uint8 (H, W, 3), 0 or 255: visible mask, amodal mask, visible defect
    """
    frame = (0, 0, *size)
    uncovered = Region(0, 0, np.ones(size[::-1], bool))
    background = Region(0, 0, np.ones(size[::-1], bool))
    for layer in (*photographed, *pasted) if pasted else ():  # only synthetic defects need it
        own, there = layer.whole.overlap(frame)
        background.pixels[there] &= ~layer.whole.pixels[own]

    kept, stacks, masks, fractions, shown = [], [], [], [], []
    for layer in reversed((*photographed, *pasted)):
        whole = layer.whole
        free = uncovered.within(whole.box)
        visible = whole.pixels & free
        if layer.visible and layer.visible is not whole:
            visible &= layer.visible.within(whole.box)
        if layer.pixels is not None:
            own, there = whole.overlap(frame)
            uncovered.pixels[there] &= ~whole.pixels[own]
        fraction = np.count_nonzero(visible) / max(1, whole.area)
        if fraction < MIN_VISIBLE or layer.category_id == FOREIGN:
            continue
        if layer.defect is None:
            defect, share = np.zeros_like(visible), float(layer.defective and fraction > 0.8)
        else:  # away from the part, a missing piece shows only where the background does
            near = layer.defect == NEAR
            defect = (near & free) | ((layer.defect > 0) & background.within(whole.box))
            share = min(1.0, int(defect.sum()) / max(1, int(near.sum())))
        kept.append(layer)
        stacks.append(
            Region(
                whole.x,
                whole.y,
                cv2.merge([each.view(np.uint8) for each in (visible, whole.pixels, defect)]) * np.uint8(255),
            )
        )
        masks.append(Region(whole.x, whole.y, visible).tight())
        fractions.append(fraction)
        shown.append(share)

    corners = [(x, y, x + width, y + height) for x, y, width, height in (mask.box for mask in masks)]
    return Instances(
        size[::-1],
        gt_boxes=Boxes(torch.tensor(corners, dtype=torch.float32).reshape(-1, 4)),
        gt_classes=torch.tensor([layer.category_id for layer in kept], dtype=torch.int64),
        gt_masks=BitMasks(torch.from_numpy(RegionList(masks).to_masks(*size))),
        gt_poses=torch.tensor([layer.pose for layer in kept], dtype=torch.float32).reshape(-1, 4),
        gt_visible_fractions=torch.tensor(fractions, dtype=torch.float32),
        gt_defective=torch.tensor([layer.defective for layer in kept], dtype=torch.bool),
        gt_defect_shown=torch.tensor(shown, dtype=torch.float32),
        gt_defect_located=torch.tensor([a.defect is not None or not a.defective for a in kept], dtype=torch.bool),
        gt_reasons=torch.tensor([layer.reason for layer in kept], dtype=torch.int64),
        gt_model_labelled=torch.zeros(len(kept), dtype=torch.bool),
        gt_target_masks=RegionList(stacks),
    )

"""Paste the small masks that Mask R-CNN predicts into an image, each in its own box."""

from detectron2.structures import Instances

from ...structures import poses
from ...structures.regions import Region, paste_mask


def paste_box_masks(detections: Instances, size: tuple[int, int]) -> list[Region]:
    """Mask R-CNN's (N, 1, M, M) ``pred_masks`` in an image of ``size`` (width, height)."""
    height, width = detections.image_size
    to_output = poses.scaling(size[0] / width, size[1] / height)
    masks = detections.pred_masks[:, 0].float().cpu().numpy()
    regions = []
    for mask, (left, top, right, bottom) in zip(masks, detections.pred_boxes.tensor.tolist(), strict=True):
        to_box = poses.translation(left, top) @ poses.scaling((right - left) / len(mask), (bottom - top) / len(mask))
        peak = mask.max()  # an object that was found must not vanish because its mask is unsure, as thin ones are
        regions.append(paste_mask(mask if peak > 0.6 else mask / (peak + 1e-9), to_output @ to_box, size))
    return regions

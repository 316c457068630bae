"""The starting weights of a model that is narrower than its pretrained ones."""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import Tensor
from torch.nn import functional as F

from ..data.datasets.records import Record
from ..modeling.blocks import Normalise
from ..modeling.pruning import pruned
from ..modeling.weights import timm_weights

IMAGES, SIDE = 16, 224  # that pruning looks at, in the pixels of each network


def _patch(sample: Record, side: int) -> np.ndarray:
    """From the middle of its parts."""
    image, centres = sample["image"].permute(1, 2, 0).contiguous().numpy(), sample["instances"].gt_boxes.get_centers()
    centre = centres.mean(0).tolist() if len(centres) else [image.shape[1] / 2, image.shape[0] / 2]
    return cv2.getRectSubPix(image, (side, side), (np.floor(centre) + 0.5).tolist())


def load_pruned(model: Any, cfg: CfgNode, samples: Iterable[Record]) -> None:
    """Into the backbone and the head of an oriented model. ``samples`` are what its mapper gives."""
    node, chosen = cfg.OCCLUSION_ANOMALY, [each for _, each in zip(range(IMAGES), samples, strict=False)]
    normalise = Normalise(cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD)

    def weights(source: str, blocks: list[int], downscale: int) -> dict[str, Tensor]:
        pixels = normalise(torch.from_numpy(np.array([_patch(each, SIDE * downscale) for each in chosen])))
        own = pruned(timm_weights(source), blocks, node.WIDTH, F.avg_pool2d(pixels, downscale))
        return comm.all_gather(own)[0]  # all processes start alike

    model.backbone.load_state_dict(weights(cfg.MODEL.WEIGHTS, node.PROPOSALS.BLOCKS, node.PROPOSALS.DOWNSCALE))
    if node.HEAD.WEIGHTS:
        model.anomaly_head.network.load_trunk(weights(node.HEAD.WEIGHTS, node.HEAD.BLOCKS, 1))

"""Parts as Detectron2's Instances. Unlike the rest of this folder, it needs torch and Detectron2."""

from collections.abc import Sequence

import torch
from detectron2.structures import Boxes, Instances

from .parts import VERDICTS, Part
from .regions import RegionList


def parts_to_instances(parts: Sequence[Part], size: tuple[int, int]) -> Instances:
    """``size`` is the image's (width, height)."""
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

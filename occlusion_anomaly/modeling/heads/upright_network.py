"""The network that looks at one upright crop.

Shapes: N crops of H x W pixels, K classes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...postprocessing.roi_cropper import HeadOutputs
from ..backbone import narrowed, shallow_resnet
from ..blocks import Normalise, OutputLayer, TopDown, conv_block

ROI_STRIDE = 8  # of the features that a detector may add to a crop's


def top_k_mean(defects: Tensor, cells: int) -> Tensor:
    """(N,): the mean of each defect map's highest logits."""
    return defects.flatten(1).topk(cells).values.mean(1)


def as_probabilities(logits: HeadOutputs) -> HeadOutputs:
    """As a `HeadNetwork` gives them."""
    return logits._replace(classes=logits.classes.softmax(1), masks=logits.masks.sigmoid())


class UprightNetwork(nn.Module):
    """A shallow ResNet and a light decoder.

    The part always lies the same way in the crop, so learned position codes tell the network what belongs where.
    That is how it sees that a piece is absent, and which of two crossing parts is its own.
    """

    def __init__(
        self,
        size: tuple[int, int],
        num_classes: int,
        blocks: Sequence[int],
        normalise: Normalise,
        score_cells: int,
        width: float = 1.0,
    ) -> None:
        super().__init__()
        self.normalise, self.score_cells, resnet = normalise, score_cells, shallow_resnet(blocks, width)
        # Detectron2 matches ImageNet weights to a backbone by the ends of their names, so these need other names.
        self.trunk = nn.ModuleList([resnet.stem, *resnet.stages])
        res2, res3, res4 = (stage[-1].out_channels for stage in resnet.stages)
        # The decoder costs little, so it is narrowed less.
        coarse, eighth, quarter = (narrowed(each, (1 + 2 * width) / 3) for each in (128, 96, 48))
        rows, columns = size[1] // 16, size[0] // 16
        self.roi_channels = res3
        self.early_position = nn.Parameter(torch.zeros(1, res2, 2 * rows, 2 * columns))
        self.late_position = nn.Parameter(torch.zeros(1, coarse, rows, columns))
        self.outside = nn.Parameter(torch.zeros(1, res2, 1, 1))
        self.reduce = conv_block(res4, coarse, 1)
        self.context = conv_block(coarse, coarse, dilation=2)
        self.summary = nn.Sequential(nn.Linear(2 * coarse, coarse), nn.ReLU())
        self.broadcast = nn.Linear(coarse, coarse)
        self.to_eighth = TopDown(coarse, res3, eighth)
        self.to_quarter = TopDown(eighth, res2, quarter)
        self.classifier = OutputLayer(coarse, torch.zeros(num_classes + 1))
        self.predictor = OutputLayer(quarter, torch.tensor([-1.5] * 8 + [-4.0] + [0] * 3))

    def load_trunk(self, weights: dict[str, Tensor]) -> None:
        """``weights`` are a ResNet-18's, under Detectron2's names."""
        for name, stage in zip(("stem", "res2", "res3", "res4"), self.trunk, strict=True):
            stage.load_state_dict({key: weights[f"{name}.{key}"] for key in stage.state_dict()})

    def forward(self, crops: Tensor, outside: Tensor, pooled: Tensor | None = None) -> HeadOutputs:
        """Takes what `RoiCropper.crops` gives, and any features that were ``pooled`` over the crops. Gives logits."""
        stem = self.trunk[0](self.normalise(crops))
        position = F.interpolate(self.early_position, scale_factor=2, mode="bilinear").to(stem.dtype)
        quarter = self.trunk[1](stem + position + self.outside.to(stem.dtype) * outside.to(stem.dtype))
        eighth = self.trunk[2](quarter)
        if pooled is not None:
            eighth = eighth + pooled.to(eighth.dtype)
        coarse = self.reduce(self.trunk[3](eighth)) + self.late_position.to(stem.dtype)
        coarse = coarse + self.context(coarse)
        summary = self.summary(torch.cat([coarse.mean((2, 3)), coarse.amax((2, 3))], 1))
        coarse = coarse + self.broadcast(summary)[..., None, None]
        maps = self.predictor(self.to_quarter(self.to_eighth(coarse, eighth), quarter))
        weights = maps[:, 8:9].detach().flatten(2).softmax(2)  # the reason is that of the worst cells
        classes, reasons = (
            self.classifier(summary[..., None, None]).flatten(1),
            (maps[:, 9:].flatten(2) * weights).sum(2),
        )
        masks, defects = F.pixel_shuffle(maps[:, :8], 2), maps[:, 8]
        return HeadOutputs(classes, masks, defects, top_k_mean(defects, self.score_cells), reasons)

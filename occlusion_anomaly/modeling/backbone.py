"""ResNets that cost less on a CPU: a shallow one for the default model, and an FPN that sees a shrunk image."""

import math
from collections.abc import Sequence

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, build_resnet_backbone
from detectron2.modeling.backbone.fpn import LastLevelMaxPool
from detectron2.modeling.backbone.resnet import BasicBlock, BasicStem, ResNet
from torch import Tensor
from torch.nn import functional as F

from ..errors import InputError


def narrowed(channels: int, width: float) -> int:
    """That share of them, in multiples of 16, which CPUs compute fastest."""
    return 16 * math.ceil(channels * width / 16)


def shallow_resnet(blocks: Sequence[int], width: float = 1.0) -> ResNet:
    """Each stage keeps its first ``blocks``, so ResNet-18's weights fit. The stem is frozen."""
    if len(blocks) != 3 or not set(blocks) <= {1, 2}:
        raise InputError(f"BLOCKS must be three numbers, each 1 or 2, not {blocks}")
    if not 0 < width <= 1:
        raise InputError(f"WIDTH must be above 0 and at most 1, not {width}")
    channels = [narrowed(each, width) for each in (64, 64, 128, 256)]
    stages = [
        ResNet.make_stage(
            BasicBlock,
            count,
            in_channels=channels[index],
            out_channels=channels[index + 1],
            stride_per_block=[2 if index else 1, 1][:count],
            norm="BN",
        )
        for index, count in enumerate(blocks)
    ]
    return ResNet(BasicStem(3, channels[0], "BN"), stages, out_features=["res3", "res4"]).freeze(1)


@BACKBONE_REGISTRY.register()
def build_shallow_resnet_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> ResNet:
    return shallow_resnet(cfg.OCCLUSION_ANOMALY.PROPOSALS.BLOCKS, cfg.OCCLUSION_ANOMALY.WIDTH)


class DownscalingStem(BasicStem):
    def __init__(self, downscale: int, out_channels: int, norm: str) -> None:
        super().__init__(3, out_channels, norm)
        self.downscale, self.stride = downscale, 4 * downscale

    def forward(self, pixels: Tensor) -> Tensor:
        return super().forward(F.avg_pool2d(pixels, self.downscale))


@BACKBONE_REGISTRY.register()
def build_downscaling_resnet_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    """Detectron2's, on the image shrunk by PROPOSALS.DOWNSCALE. At 2, its levels are p3 to p7."""
    resnets, fpn = cfg.MODEL.RESNETS, cfg.MODEL.FPN
    stem = DownscalingStem(cfg.OCCLUSION_ANOMALY.PROPOSALS.DOWNSCALE, resnets.STEM_OUT_CHANNELS, resnets.NORM)
    stages = [list(stage) for stage in build_resnet_backbone(cfg, input_shape).stages]
    resnet = ResNet(stem, stages, out_features=resnets.OUT_FEATURES).freeze(cfg.MODEL.BACKBONE.FREEZE_AT)
    return FPN(resnet, fpn.IN_FEATURES, fpn.OUT_CHANNELS, fpn.NORM, LastLevelMaxPool(), fpn.FUSE_TYPE)

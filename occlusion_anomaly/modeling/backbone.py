"""The first three stages of a ResNet-18, with fewer blocks: what both of the default model's networks start from."""

from collections.abc import Sequence

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY
from detectron2.modeling.backbone.resnet import BasicStem, ResNet

from ..errors import InputError


def shallow_resnet(blocks: Sequence[int]) -> ResNet:
    """Each stage keeps its first ``blocks``, so ResNet-18's weights fit. The stem is frozen."""
    if len(blocks) != 3 or not set(blocks) <= {1, 2}:
        raise InputError(f"BLOCKS must be three numbers, each 1 or 2, not {blocks}")
    stages = [stage[:count] for stage, count in zip(ResNet.make_default_stages(18, norm="BN"), blocks, strict=False)]
    return ResNet(BasicStem(norm="BN"), stages, out_features=["res3", "res4"]).freeze(1)


@BACKBONE_REGISTRY.register()
def build_shallow_resnet_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> ResNet:
    return shallow_resnet(cfg.OCCLUSION_ANOMALY.PROPOSALS.BLOCKS)

"""The meta-architecture and its parts. Importing this package registers them with Detectron2."""

from .anomaly_head import ANOMALY_HEAD_REGISTRY, AnomalyHead
from .backbone import build_shallow_resnet_backbone
from .meta_arch import OcclusionAnomalyRCNN
from .proposals import OrientedProposalGenerator
from .unclassified import UnclassifiedHead, UnclassifiedROIHeads
from .upright_head import UprightHead

__all__ = [
    "ANOMALY_HEAD_REGISTRY",
    "AnomalyHead",
    "OcclusionAnomalyRCNN",
    "OrientedProposalGenerator",
    "UnclassifiedHead",
    "UnclassifiedROIHeads",
    "UprightHead",
    "build_shallow_resnet_backbone",
]

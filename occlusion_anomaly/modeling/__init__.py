"""The meta-architecture and its parts. Importing this package registers them with Detectron2."""

from .backbone import build_shallow_resnet_backbone
from .heads.base import ANOMALY_HEAD_REGISTRY, AnomalyHead
from .heads.unclassified import UnclassifiedHead, UnclassifiedROIHeads
from .heads.upright import UprightHead
from .meta_arch import OcclusionAnomalyRCNN
from .proposal_generator import OrientedProposalGenerator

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

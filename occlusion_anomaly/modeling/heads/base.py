"""What every anomaly head is to the meta-architecture."""

from collections.abc import Sequence

import numpy as np
from detectron2.structures import Instances
from detectron2.utils.registry import Registry
from torch import Tensor, nn

from ...postprocessing.config import PostprocessingConfig
from ...postprocessing.detections import Detection

ANOMALY_HEAD_REGISTRY = Registry("ANOMALY_HEAD")
ANOMALY_HEAD_REGISTRY.__doc__ = "Subclasses of AnomalyHead, each built as ``head(cfg)``."


class AnomalyHead(nn.Module):
    """Turns an image's instances into detections with anomaly scores. Images are (H, W, 3) uint8, in INPUT.FORMAT.

    ``instances`` come from the ROI heads, or straight from the proposal generator if the model has none.
    """

    #: A head that names one of the backbone's feature maps here gets it as the keyword ``features`` in both methods.
    in_feature: str | None = None

    def start_untrained(self) -> None:
        """Called when a checkpoint has no weights for this head."""

    def losses(
        self, images: Sequence[np.ndarray], instances: list[Instances], targets: list[Instances]
    ) -> dict[str, Tensor]:
        return {}

    def detect(
        self, image: np.ndarray, instances: Instances, size: tuple[int, int], config: PostprocessingConfig
    ) -> list[Detection]:
        """``size`` is the output's (width, height)."""
        raise NotImplementedError

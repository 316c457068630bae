"""What every anomaly head is to the meta-architecture."""

from dataclasses import dataclass

from detectron2.structures import ImageList, Instances
from detectron2.utils.registry import Registry
from torch import Tensor, nn

from ..structures.regions import Region

ANOMALY_HEAD_REGISTRY = Registry("ANOMALY_HEAD")
ANOMALY_HEAD_REGISTRY.__doc__ = "Subclasses of AnomalyHead, each built as ``head(cfg)``."


@dataclass(frozen=True)
class Candidate:
    """A detection before duplicates are removed and verdicts given, in the pixels of the output image."""

    region: Region
    category_id: int
    score: float
    anomaly_score: float
    angle: float
    visible_fraction: float = 1.0
    #: False if no class accepts it. It then gives way to any accepted detection of the same object.
    accepted: bool = True


class AnomalyHead(nn.Module):
    """Turns an image's detections into candidates.

    ``detections`` come from the ROI heads, or straight from the proposal generator if the model has none.
    """

    def start_untrained(self) -> None:
        """Called when a checkpoint has no weights for this head."""

    def losses(self, images: ImageList, detections: list[Instances], targets: list[Instances]) -> dict[str, Tensor]:
        return {}

    def candidates(self, image: Tensor, detections: Instances, size: tuple[int, int]) -> list[Candidate]:
        """``image`` is normalised, (3, H, W). ``size`` is the output's (width, height)."""
        raise NotImplementedError

"""A model that is ready to judge, whichever library runs its networks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ..structures.parts import Part
from .config import PostprocessingConfig
from .detections import Detection, judge
from .pipeline import at_network_scale
from .region_of_interest import clipped_to
from .surface import with_surface_score


@dataclass(frozen=True)
class Predictor:
    #: An image at the network's scale and in ``image_format``, the (width, height) to report in, and the region.
    detect: Callable[[np.ndarray, tuple[int, int], PostprocessingConfig, np.ndarray | None], list[Detection]]
    image_scale: float
    image_format: str
    config: PostprocessingConfig
    categories: Sequence[str]

    def __call__(
        self,
        image: np.ndarray,
        scale: float | None = None,
        inside: np.ndarray | None = None,
        size: tuple[int, int] | None = None,
    ) -> list[Part]:
        """The parts of a BGR image, surest first.

        ``scale`` stands in for ``image_scale``. ``inside`` is the region of interest, as a bool mask of the photo.
        ``size`` is the photo's (width, height), if ``image`` is a resized copy of it.
        """
        own = image.shape[1], image.shape[0]
        found, size = self.detections(image, scale, inside, size), size or own
        photo = self.in_format(image if size == own else cv2.resize(image, size))
        scored = (with_surface_score(each, photo, self.config) for each in found)
        return [judge(each, self.config, self.categories, size) for each in scored]

    def detections(
        self,
        image: np.ndarray,
        scale: float | None = None,
        inside: np.ndarray | None = None,
        size: tuple[int, int] | None = None,
    ) -> Sequence[Detection]:
        size = size or (image.shape[1], image.shape[0])
        pixels = at_network_scale(image, scale or self.image_scale, size)
        if self.image_format == "RGB":
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
        return clipped_to(self.detect(pixels, size, self.config, inside), inside)

    def in_format(self, image: np.ndarray) -> np.ndarray:
        """A view of a BGR image with its channels in the model's order."""
        return image[..., ::-1] if self.image_format == "RGB" else image

"""A model that is ready to judge, whichever library runs its networks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ..structures.parts import Part
from .config import PostprocessingConfig
from .detections import Detection, judge
from .pipeline import at_network_scale


@dataclass(frozen=True)
class Predictor:
    #: An image at the network's scale and in ``image_format``, and the (width, height) to report in.
    detect: Callable[[np.ndarray, tuple[int, int], PostprocessingConfig], list[Detection]]
    image_scale: float
    image_format: str
    config: PostprocessingConfig
    categories: Sequence[str]

    def __call__(self, image: np.ndarray, scale: float | None = None) -> list[Part]:
        """The parts of a BGR image, surest first. ``scale`` stands in for ``image_scale``."""
        size = image.shape[1], image.shape[0]
        pixels = at_network_scale(image, scale or self.image_scale, size)
        if self.image_format == "RGB":
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
        return [judge(found, self.config, self.categories, size) for found in self.detect(pixels, size, self.config)]

"""The mapper that turns cut-outs of good parts into labelled piles."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode, configurable

from .datasets.records import Record
from .library import PartLibrary
from .synthesis.backgrounds import draw_background
from .synthesis.paste import RandomPaste
from .synthesis.sampling import pick
from .targets import Layer, build_targets, foreground_masks

MAX_CROWDING = 3  # times PASTE.COUNT
BLURRED_SHARE = 0.25


class SceneMapper:
    """Build a new pile for every record: background, defects, rotation, paste, then the camera's own flaws."""

    @configurable
    def __init__(
        self,
        *,
        backgrounds: list[np.ndarray],
        paste: RandomPaste,
        size: int = 448,
        empty_share: float = 0.02,
        image_format: str = "BGR",
    ) -> None:
        self.backgrounds, self.paste, self.size = backgrounds, paste, size
        self.empty_share, self.image_format = empty_share, image_format

    @classmethod
    def from_config(cls, cfg: CfgNode, library: PartLibrary) -> dict[str, Any]:
        node, paste = cfg.OCCLUSION_ANOMALY, RandomPaste(cfg, draw_cutout=library.draw_cutout, trim_share=0.5)
        if node.PASTE.ENABLED:  # small parts come in crowds, and each costs less
            crowding = np.clip(node.SCENES.CROP_PIXELS / math.prod(node.HEAD.CROP_SIZE), 1, MAX_CROWDING)
            paste.count = paste.count[0], int(paste.count[1] * crowding)
        return {
            "backgrounds": library.backgrounds,
            "paste": paste,
            "size": cfg.OCCLUSION_ANOMALY.SCENES.SIZE,
            "empty_share": cfg.OCCLUSION_ANOMALY.SCENES.EMPTY,
            "image_format": cfg.INPUT.FORMAT,
        }

    def __call__(self, record: Record) -> Record:
        image = draw_background(self.backgrounds, self.size)
        layers: Sequence[Layer] = []
        if np.random.rand() >= self.empty_share:
            paste = self.paste.get_transform(image)
            image, layers = paste.apply_image(image), paste.layers
        return self.sample(record, image, layers)

    def sample(
        self, record: Record, image: np.ndarray, pasted: Sequence[Layer], photographed: Sequence[Layer] = ()
    ) -> Record:
        """The model's input for a finished BGR scene."""
        return {
            "image_id": record.get("image_id"),
            "image": to_tensor(_photographed(image), self.image_format),
            "height": self.size,
            "width": self.size,
            "instances": build_targets((self.size, self.size), pasted, photographed),
            "foreground": foreground_masks((self.size, self.size), pasted),
        }


def _photographed(image: np.ndarray) -> np.ndarray:
    """Vary focus, exposure and noise. Cut-outs lose sharpness as they are turned, so most scenes get some back."""
    sharpen, gain = np.random.uniform(-0.4, 1.0), np.exp(np.random.normal(0, 0.05))
    if np.random.rand() < BLURRED_SHARE:
        image, sharpen = cv2.filter2D(image, -1, _blur_kernel()), 0
    soft = cv2.GaussianBlur(image, (3, 3), 0)
    image = cv2.addWeighted(image, gain * (1 + sharpen), soft, -gain * sharpen, np.random.normal(0, 3))
    noise = np.random.randint(256, size=image.shape[:2], dtype=np.uint8)
    level = np.random.uniform(0, 0.035)
    return cv2.addWeighted(image, 1, cv2.cvtColor(noise, cv2.COLOR_GRAY2BGR), level, -127.5 * level)


def _blur_kernel() -> np.ndarray:
    """Of a lens that is a little out of focus, or of a belt that moves while the shutter is open."""
    defocus, motion = np.random.uniform(0.5, 1.3), np.random.uniform(0.7, 1.8)
    (along, across), angle = pick(((defocus, defocus), (motion, 0.3))), np.random.uniform(0, np.pi)
    offsets = (np.arange(-3, 4) + 1j * np.arange(-3, 4)[:, None]) * np.exp(1j * angle)
    kernel = np.exp(-((offsets.real / along) ** 2 + (offsets.imag / across) ** 2) / 2)
    return kernel / kernel.sum()


def to_bgr(image: torch.Tensor, image_format: str) -> np.ndarray:
    """The inverse of `to_tensor`."""
    pixels = image.permute(1, 2, 0).numpy()
    return np.ascontiguousarray(pixels[..., ::-1] if image_format == "RGB" else pixels)


def to_tensor(image: np.ndarray, image_format: str) -> torch.Tensor:
    """A BGR image as the (3, H, W) uint8 tensor that a model with that INPUT.FORMAT takes."""
    pixels = cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if image_format == "RGB" else np.array(image)
    return torch.from_numpy(pixels).permute(2, 0, 1)

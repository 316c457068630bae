"""The paper's rotation in fixed steps, as a Detectron2 augmentation."""

import cv2
import numpy as np
from detectron2.config import CfgNode
from detectron2.data import transforms as T

from ...errors import InputError
from ...structures import poses


class Rotation(T.Transform):
    """Turn an image about its centre by the paper's equation 1.

    Unlike Detectron2's RotationTransform it fills the corners with the colour of the image's rim, takes masks of
    any type and always has an inverse. Boxes are mapped by their corners, so take them from the masks afterwards.
    """

    def __init__(self, size: tuple[int, int], angle: float, new_size: tuple[int, int] | None = None) -> None:
        """Sizes are (width, height)."""
        super().__init__()
        self.size, self.angle, self.new_size = size, angle, new_size or size
        to_centre = poses.translation(-size[0] / 2, -size[1] / 2)
        self.matrix = poses.translation(self.new_size[0] / 2, self.new_size[1] / 2) @ poses.rotation(angle) @ to_centre

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        rim = np.median(np.concatenate([img[0], img[-1], img[:, 0], img[:, -1]])[::8], axis=0)
        turned = poses.warp(img, self.matrix, self.new_size, fill=np.atleast_1d(rim).tolist())
        return turned.reshape(*turned.shape[:2], *img.shape[2:])

    def apply_segmentation(self, segmentation: np.ndarray) -> np.ndarray:
        labels = segmentation if segmentation.dtype == np.uint8 else segmentation.astype(np.float64)
        return poses.warp(labels, self.matrix, self.new_size, cv2.INTER_NEAREST).astype(segmentation.dtype)

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        return poses.apply(self.matrix, np.asarray(coords, float))

    def inverse(self) -> "Rotation":
        return Rotation(self.new_size, -self.angle, self.size)


class StepRotation(T.Augmentation):
    """Rotate by a random multiple of ``step`` degrees, plus up to ``jitter`` degrees either way."""

    def __init__(self, step: float = 15.0, jitter: float = 0.0, expand: bool = False) -> None:
        super().__init__()
        if not (0 < step <= 360 and jitter >= 0):
            raise InputError(f"rotation needs a step in (0, 360] and a jitter of 0 or more, not {step} and {jitter}")
        self.step, self.jitter, self.expand = step, jitter, expand

    def draw_angle(self) -> float:
        steps = np.random.randint(int(np.ceil(360 / self.step - 1e-9)))
        return float(steps * self.step + np.random.uniform(-self.jitter, self.jitter))

    def get_transform(self, image: np.ndarray) -> Rotation:
        angle, size = self.draw_angle(), (image.shape[1], image.shape[0])
        width, height = np.ceil(abs(poses.rotation(angle)[:2, :2]) @ size - 1e-6).astype(int).tolist()
        return Rotation(size, angle, (width, height) if self.expand else size)


def build_rotation(cfg: CfgNode) -> StepRotation | None:
    node = cfg.OCCLUSION_ANOMALY.ROTATION
    return StepRotation(node.STEP, node.JITTER, node.EXPAND) if node.ENABLED else None

"""Cut each proposed part out upright, and turn what the head says of that crop into a detection.

Shapes: N crops of H x W pixels, K classes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from ..structures import poses
from ..structures.parts import REASONS, UprightView
from ..structures.poses import Pose
from ..structures.regions import paste_mask
from .config import HEAD_SCORE, Count, Positive, PostprocessingConfig
from .detections import Detection
from .proposal_decoder import Proposals

MASK_STRIDE, DEFECT_STRIDE = 2, 4
CROPS_AT_ONCE = 16  # bounds memory
FILL = (116, 116, 116)  # beyond the frame: about zero once it is normalised


class HeadOutputs(NamedTuple):
    """What the upright head gives for N crops, as tensors or as arrays. They name the outputs of ``head.onnx`` too."""

    classes: Any  #: (N, K + 1); the last stands for no part at this pose
    masks: Any  #: (N, 2, H / 2, W / 2): visible, amodal
    defects: Any  #: (N, H / 4, W / 4) logits
    anomaly_scores: Any  #: (N,)
    reasons: Any  #: (N, 3) logits: missing material, shape, surface


#: Takes what `RoiCropper.crops` gives. Its classes and masks are probabilities.
HeadNetwork = Callable[[np.ndarray, np.ndarray], HeadOutputs]


@dataclass(frozen=True)
class RoiCropper:
    crop_size: tuple[Count, Count]  #: (width, height)
    part_length: Positive  #: in the crop

    def matrices(self, part_poses: np.ndarray) -> np.ndarray:
        """(N, 3, 3), from crop to image."""
        matrices = [poses.crop_to_image(Pose(*pose), self.crop_size, self.part_length) for pose in part_poses.tolist()]
        return np.reshape(matrices, (-1, 3, 3))

    def crops(
        self, image: np.ndarray, matrices: np.ndarray, inside: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The crops (N, H, W, 3) uint8, and (N, 1, H / 4, W / 4) float32 that is 1 beyond the image's frame.

        What is not ``inside``, a bool mask of the image, counts as beyond it too.
        """
        width, height = self.crop_size
        crops = np.empty((len(matrices), height, width, 3), np.uint8)
        for crop, matrix in zip(crops, matrices, strict=True):
            crop[:] = poses.warp(image, matrix, (width, height), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, fill=FILL)
        affine = matrices[:, :2, :, None, None].astype(np.float32)
        columns, rows = (np.arange(DEFECT_STRIDE / 2, side, DEFECT_STRIDE, dtype="f4") for side in self.crop_size)
        x, y = (affine[:, :, 0] * columns + (affine[:, :, 1] * rows[:, None] + affine[:, :, 2])).swapaxes(0, 1)
        outside = (x < 0) | (y < 0) | (x > image.shape[1]) | (y > image.shape[0])
        if inside is not None:
            outside |= ~inside[y.astype(int).clip(0, len(inside) - 1), x.astype(int).clip(0, inside.shape[1] - 1)]
            for crop, matrix in zip(crops, matrices, strict=True):
                crop[poses.warp(inside.view(np.uint8), matrix, (width, height), cv2.WARP_INVERSE_MAP) == 0] = FILL
        return crops, outside[:, None].astype(np.float32)

    def detections(
        self,
        network: HeadNetwork,
        image: np.ndarray,
        proposals: Proposals,
        size: tuple[int, int],
        config: PostprocessingConfig,
        inside: np.ndarray | None = None,
    ) -> list[Detection]:
        """``size`` is the (width, height) of the image that the detections are for."""
        to_output = poses.scaling(size[0] / image.shape[1], size[1] / image.shape[0])
        found = []
        for start in range(0, len(proposals.poses), CROPS_AT_ONCE):
            chunk = proposals.select(slice(start, start + CROPS_AT_ONCE))
            matrices = self.matrices(chunk.poses)
            outputs = network(*self.crops(image, matrices, inside))
            if not all(np.isfinite(each).all() for each in outputs):
                raise FloatingPointError("the upright head gave values that are not finite")
            scores = np.sqrt(outputs.classes[np.arange(len(matrices)), chunk.classes] * chunk.scores)
            visible, amodal = (outputs.masks > 0.5).sum((2, 3)).T
            for i in np.flatnonzero((scores >= config.score_thresh) & (visible > 0)):
                matrix = to_output @ matrices[i]
                to_mask = matrix @ poses.scaling(MASK_STRIDE, MASK_STRIDE)
                detection = Detection(
                    region=paste_mask(outputs.masks[i, 0], to_mask, size, config.mask_thresh),
                    category_id=int(chunk.classes[i]),
                    score=float(scores[i]),
                    anomaly_scores={HEAD_SCORE: float(outputs.anomaly_scores[i])},
                    angle=float(chunk.poses[i, 2] % 360),
                    visible_fraction=float(visible[i] / max(visible[i], amodal[i])),
                    reason=REASONS[outputs.reasons[i].argmax()],
                    view=UprightView(
                        matrix,
                        (self.crop_size[0], self.crop_size[1]),
                        outputs.defects[i].copy(),
                        outputs.masks[i, 1].copy(),
                    ),
                    soft_masks=(outputs.masks[i], to_mask),
                )
                found.append(detection)
        return found

"""Cut each proposed part out upright, and turn what the head says of that crop into a candidate.

Shapes: N crops of H x W pixels, K classes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ..structures import poses
from ..structures.parts import REASONS, UprightView
from ..structures.poses import Pose
from ..structures.regions import paste_mask
from .candidates import Candidate
from .finder import Proposals

MASK_STRIDE, DEFECT_STRIDE = 2, 4
MASK_LEVEL = 0.35  # at one half, a pixel that the head cannot assign to either of two parts would go to neither
CROPS_AT_ONCE = 16  # bounds memory
FILL = (116, 116, 116)  # beyond the frame: about zero once it is normalised

#: What `Examiner.crops` gives -> class probabilities (N, K + 1), probabilities of the visible and the whole mask
#: (N, 2, H / 2, W / 2), defect logits (N, H / 4, W / 4), anomaly scores (N,) and the logits of REASONS (N, 3).
HeadNetwork = Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]]


@dataclass(frozen=True)
class Examiner:
    crop_size: tuple[int, int]  #: (width, height)
    part_length: float  #: in the crop
    score_thresh: float = 0.3

    def matrices(self, part_poses: np.ndarray) -> np.ndarray:
        """(N, 3, 3), from crop to image."""
        matrices = [poses.crop_to_image(Pose(*pose), self.crop_size, self.part_length) for pose in part_poses.tolist()]
        return np.reshape(matrices, (-1, 3, 3))

    def crops(self, image: np.ndarray, matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The crops (N, H, W, 3) uint8, and (N, 1, H / 4, W / 4) float32 that is 1 beyond the image's frame."""
        width, height = self.crop_size
        crops = np.empty((len(matrices), height, width, 3), np.uint8)
        between_indices = poses.translation(-0.5, -0.5) @ matrices @ poses.translation(0.5, 0.5)
        for crop, matrix in zip(crops, between_indices, strict=True):
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            cv2.warpAffine(image, matrix[:2], (width, height), crop, flags, borderValue=FILL)
        affine = matrices[:, :2, :, None, None].astype(np.float32)
        columns, rows = (np.arange(DEFECT_STRIDE / 2, side, DEFECT_STRIDE, dtype="f4") for side in self.crop_size)
        x, y = (affine[:, :, 0] * columns + (affine[:, :, 1] * rows[:, None] + affine[:, :, 2])).swapaxes(0, 1)
        outside = (x < 0) | (y < 0) | (x > image.shape[1]) | (y > image.shape[0])
        return crops, outside[:, None].astype(np.float32)

    def candidates(
        self, network: HeadNetwork, image: np.ndarray, proposals: Proposals, size: tuple[int, int]
    ) -> list[Candidate]:
        """``size`` is the (width, height) of the image that the candidates are for."""
        to_output = poses.scaling(size[0] / image.shape[1], size[1] / image.shape[0])
        found = []
        for start in range(0, len(proposals.poses), CROPS_AT_ONCE):
            chunk = proposals.select(slice(start, start + CROPS_AT_ONCE))
            matrices = self.matrices(chunk.poses)
            classes, masks, defects, anomaly_scores, reasons = outputs = network(*self.crops(image, matrices))
            if not all(np.isfinite(each).all() for each in outputs):
                raise FloatingPointError("the upright head gave values that are not finite")
            scores = np.sqrt(classes[np.arange(len(classes)), chunk.classes] * chunk.scores)
            visible, whole = (masks > 0.5).sum((2, 3)).T
            for i in np.flatnonzero((scores >= self.score_thresh) & (visible > 0)):
                matrix = to_output @ matrices[i]
                candidate = Candidate(
                    region=paste_mask(masks[i, 0], matrix @ poses.scaling(MASK_STRIDE, MASK_STRIDE), size, MASK_LEVEL),
                    category_id=int(chunk.classes[i]),
                    score=float(scores[i]),
                    anomaly_score=float(anomaly_scores[i]),
                    angle=float(chunk.poses[i, 2] % 360),
                    visible_fraction=float(visible[i] / max(visible[i], whole[i])),
                    reason=REASONS[reasons[i].argmax()],
                    view=UprightView(matrix, (self.crop_size[0], self.crop_size[1]), defects[i].copy()),
                )
                found.append(candidate)
        return found

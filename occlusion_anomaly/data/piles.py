"""Real piles of good parts as training scenes, labelled by the half-trained model.

They show the head what pasting cannot: true shadows, reflections and tilt, none of which is a defect.
"""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from ..io.images import resize
from ..structures import poses
from ..structures.parts import Part
from ..structures.poses import Pose
from ..structures.regions import Region
from .annotations import Record
from .layers import Layer
from .sampling import pick
from .scenes import SceneMapper

MIN_SCORE = 0.45


class PileMapper:
    """``share`` of the scenes are a turned piece of a real pile; the others are ``scenes``' own."""

    def __init__(
        self, scenes: SceneMapper, piles: Iterable[tuple[np.ndarray, Sequence[Part]]], scale: float, share: float
    ) -> None:
        """``piles`` are BGR photos with the parts found in them. ``scale`` is network pixels per photo pixel."""
        sure = ((image, [p for p in parts if p.view and p.score >= MIN_SCORE]) for image, parts in piles)
        self.piles = [(resize(image, scale), parts) for image, parts in sure if parts]
        self.scenes, self.scale, self.share = scenes, scale, share

    def __call__(self, record: Record) -> Record:
        if not self.piles or np.random.rand() >= self.share:
            return self.scenes(record)
        image, parts = pick(self.piles)
        size, angle = self.scenes.size, np.random.uniform(0, 360)
        x, y = np.multiply(pick(parts).centre, self.scale)
        matrix = poses.translation(size / 2, size / 2) @ poses.rotation(angle) @ poses.translation(-x, -y)
        pixels = poses.warp(image, matrix, (size, size), cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
        layers = [self._layer(part, matrix @ poses.scaling(self.scale, self.scale), angle) for part in parts]
        sample = self.scenes.sample(record, pixels, [], layers)
        sample["instances"].gt_model_labelled[:] = True
        return sample

    def _layer(self, part: Part, matrix: np.ndarray, angle: float) -> Layer:
        mask = Region(part.region.x, part.region.y, part.region.pixels * np.uint8(255)).warped(matrix)
        x, y = poses.apply(matrix, np.array([part.centre]))[0].tolist()
        pose = Pose(x, y, (part.angle + angle) % 360, 0)  # the finder knows each class's length
        return Layer(Region(mask.x, mask.y, mask.pixels > 127), pose, part.category_id)

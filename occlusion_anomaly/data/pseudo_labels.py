"""Real piles of good parts as training scenes, labelled by the half-trained model.

They show the head what pasting cannot: true shadows, reflections and tilt, none of which is a defect.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from ..io.rle import decode_region
from ..structures import poses
from ..structures.parts import Part
from ..structures.poses import Pose
from ..structures.regions import Region
from ..structures.resizing import resize
from .datasets.records import Record
from .scene_mapper import SceneMapper
from .targets import Layer

MIN_SCORE = 0.45


class PseudoLabel(NamedTuple):
    """A part in the pixels of its photo. The values are plain, so that a checkpoint can hold them."""

    category_id: int
    centre: tuple[float, float]
    angle: float
    segmentation: dict[str, Any]
    defective: bool = False
    weight: float = 1.0  #: how often a scene is centred on it


def pseudo_labels(parts: Sequence[Part]) -> list[PseudoLabel]:
    sure = (part for part in parts if part.view and part.score >= MIN_SCORE)
    return [PseudoLabel(part.category_id, part.centre, part.angle, part.segmentation) for part in sure]


class PseudoLabelMapper:
    """``share`` of the scenes are a turned piece of a real pile; the others are ``scenes``' own."""

    def __init__(
        self, scenes: SceneMapper, piles: Iterable[tuple[np.ndarray, Sequence[PseudoLabel]]], scale: float, share: float
    ) -> None:
        """``piles`` are BGR photos with the parts found in them. ``scale`` is network pixels per photo pixel."""
        self.piles = [(resize(image, scale), parts) for image, parts in piles if parts]
        self.scenes, self.scale, self.share = scenes, scale, share
        self._centres = [(image, parts, part.centre) for image, parts in self.piles for part in parts]
        weights = np.array([part.weight / len(parts) for _, parts in self.piles for part in parts])
        self._chances = weights / weights.sum()

    def __call__(self, record: Record) -> Record:
        if not self.piles or np.random.rand() >= self.share:
            return self.scenes(record)
        image, parts, centre = self._centres[np.random.choice(len(self._centres), p=self._chances)]
        size, angle = self.scenes.size, np.random.uniform(0, 360)
        x, y = np.multiply(centre, self.scale)
        matrix = poses.translation(size / 2, size / 2) @ poses.rotation(angle) @ poses.translation(-x, -y)
        pixels = poses.warp(image, matrix, (size, size), cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
        distances = np.hypot(*(np.multiply([part.centre for part in parts], self.scale) - (x, y)).T)
        near = [parts[i] for i in np.argsort(distances)[: self.scenes.paste.count[1]] if distances[i] < 0.7 * size]
        layers = [self._layer(part, matrix @ poses.scaling(self.scale, self.scale), angle) for part in near]
        sample = self.scenes.sample(record, pixels, [], layers)
        sample["instances"].gt_model_labelled[:] = True
        return sample

    def _layer(self, part: PseudoLabel, matrix: np.ndarray, angle: float) -> Layer:
        region = decode_region(part.segmentation, *part.segmentation["size"][::-1])
        mask = Region(region.x, region.y, region.pixels * np.uint8(255)).warped(matrix)
        x, y = poses.apply(matrix, np.array([part.centre]))[0].tolist()
        pose = Pose(x, y, (part.angle + angle) % 360, 0)  # the proposal generator knows each class's length
        return Layer(Region(mask.x, mask.y, mask.pixels > 127), pose, part.category_id, part.defective)

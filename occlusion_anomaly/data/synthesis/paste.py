"""The paper's paste occlusion, as a Detectron2 augmentation, with the light and tilt that parts have in a pile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from detectron2.config import CfgNode, configurable
from detectron2.data import transforms as T

from ...errors import InputError
from ...structures import poses
from ...structures.poses import Pose
from ...structures.regions import Region, opaque
from ..extraction.cutouts import FOREIGN, Cutout, without_rim
from ..targets import Layer
from .arrangement import pile_centres, slid_clear
from .backgrounds import background_colour
from .defect_canvas import Kind
from .defects import add_defect, kind_named
from .foreign import foreign_object
from .rotation import StepRotation, build_rotation
from .sampling import log_uniform, pick, smooth_noise
from .variation import blemished

ORDINARY = 0.5  # of the shading and the tilt that training has


@dataclass(frozen=True)
class Shadow:
    """What a part casts on everything beneath it. ``blur`` and ``offset`` are in pixels."""

    darkness: float
    blur: float
    offset: tuple[float, float]


class Paste(T.Transform):
    """Draw ``layers``, bottom first, on a BGR uint8 image. Masks lose the pixels that the layers cover."""

    def __init__(self, layers: Sequence[Layer], shadows: Sequence[Sequence[Shadow]]) -> None:
        super().__init__()
        self.layers, self.shadows = layers, shadows

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        canvas, frame = img.copy(), (0, 0, img.shape[1], img.shape[0])
        for layer, shadows in zip(self.layers, self.shadows, strict=True):
            assert layer.pixels is not None
            alpha = Region(layer.whole.x, layer.whole.y, cv2.extractChannel(layer.pixels, 3))
            for shadow in shadows:
                _cast(canvas, alpha, shadow)
            own, there = alpha.overlap(frame)
            if canvas[there].size:
                opacity = alpha.pixels[own] / np.float32(255)
                colours = cv2.cvtColor(layer.pixels[own], cv2.COLOR_BGRA2BGR)
                canvas[there] = cv2.blendLinear(colours, canvas[there], opacity, 1 - opacity)
        return canvas

    def apply_segmentation(self, segmentation: np.ndarray) -> np.ndarray:
        result = segmentation.copy()
        for layer in self.layers:
            own, there = layer.whole.overlap((0, 0, result.shape[1], result.shape[0]))
            result[there][layer.whole.pixels[own]] = 0
        return result

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        return coords

    def inverse(self) -> T.Transform:
        return T.NoOpTransform()


def _cast(canvas: np.ndarray, alpha: Region, shadow: Shadow) -> None:
    pad, shrink = int(2.5 * shadow.blur) + 1, max(1.0, shadow.blur / 2)
    padded = cv2.copyMakeBorder(alpha.pixels, pad, pad, pad, pad, cv2.BORDER_CONSTANT)
    small = cv2.resize(padded, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
    shade = cv2.resize(cv2.GaussianBlur(small, (0, 0), shadow.blur / shrink), padded.shape[::-1])
    light = cv2.convertScaleAbs(shade, alpha=-shadow.darkness, beta=255)
    placed = Region(alpha.x - pad + round(shadow.offset[0]), alpha.y - pad + round(shadow.offset[1]), light)
    own, there = placed.overlap((0, 0, canvas.shape[1], canvas.shape[0]))
    if canvas[there].size:
        canvas[there] = cv2.multiply(canvas[there], cv2.cvtColor(light[own], cv2.COLOR_GRAY2BGR), scale=1 / 255)


class RandomPaste(T.Augmentation):
    """Drop cut-outs on an image in a pile. The transform's ``layers`` label them."""

    @configurable
    def __init__(
        self,
        *,
        draw_cutout: Callable[[], Cutout],
        count: tuple[int, int] = (1, 4),
        rotation: StepRotation | None = None,
        shading: float = 1.0,
        shadow: float = 1.0,
        tilt: float = 1.0,
        damage_share: float = 0.0,
        defect_kinds: Sequence[Kind] = (),
        foreign_share: float = 0.0,
        reflection_share: float = 0.0,
        blemish_share: float = 0.0,
        contact_share: float = 0.0,
        trim_share: float = 0.0,
    ) -> None:
        """Without ``rotation``, a part keeps the angle that it had in its photo."""
        super().__init__()
        if not 0 <= count[0] <= count[1]:
            raise InputError(f"the paste count must be (fewest, most), not {count}")
        self.draw_cutout, self.count, self.rotation = draw_cutout, count, rotation
        self.foreign_share, self.reflection_share, self.blemish_share = foreign_share, reflection_share, blemish_share
        self.contact_share, self.trim_share, self.defect_kinds = contact_share, trim_share, defect_kinds
        self.shading, self.shadow, self.tilt, self.damage_share = shading, shadow, tilt, damage_share

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, object]:
        node = cfg.OCCLUSION_ANOMALY.PASTE
        return {
            "count": tuple(node.COUNT) if node.ENABLED else (1, 1),  # a scene without occlusion still has its part
            "rotation": build_rotation(cfg),
            "shading": node.SHADING,
            "shadow": node.SHADOW,
            "tilt": node.TILT,
            "damage_share": node.DAMAGE,
            "defect_kinds": list(map(kind_named, node.DEFECTS)),
            "foreign_share": node.FOREIGN,
            "reflection_share": node.REFLECTIONS,
            "blemish_share": node.BLEMISHES,
            "contact_share": node.CONTACT,
        }

    def ordinary(self) -> "RandomPaste":
        """The same piles, of good parts only and without the flaws and extremes that are there to harden the model."""
        return RandomPaste(
            draw_cutout=self.draw_cutout,
            count=self.count,
            rotation=self.rotation,
            shading=ORDINARY * self.shading,
            shadow=self.shadow,
            tilt=ORDINARY * self.tilt,
        )

    def get_transform(self, image: np.ndarray, boxes: np.ndarray | None = None) -> Paste:
        """The pile lands on one of ``boxes`` (N, 4, XYXY) if there are any, so that it covers something."""
        count = np.random.randint(self.count[0], self.count[1] + 1, size=2).max()  # crowded piles teach more
        cutouts = [self.draw_cutout() for _ in range(count)]
        if not cutouts:
            return Paste([], [])
        # Each image has its own light, from flat and shadowless to harsh.
        shading, shadow, tilt = np.random.rand(3) * (self.shading, self.shadow, self.tilt)
        slant = np.random.standard_normal(2) * 0.5
        side_by_side = np.random.rand() < self.contact_share
        # Parts of one material that touch may show no line between them. Their shapes alone then tell them apart.
        seamless = np.random.rand() < self.contact_share * (2 if side_by_side else 0.5)
        if seamless:
            shading, shadow = 0.3 * shading, 0.3 * shadow
            cutouts = [_in_tone_of(without_rim(each, np.random.uniform(1.9, 3.5)), cutouts[0]) for each in cutouts]
        elif self.trim_share:
            cutouts = [without_rim(each) if np.random.rand() < self.trim_share else each for each in cutouts]
        drops = list(zip(cutouts, pile_centres(cutouts, image.shape[1::-1], boxes), strict=True))
        for _ in range(pick((1, 2)) if np.random.rand() < self.foreign_share else 0):
            centre = np.random.uniform(0.1, 0.9, 2) * image.shape[1::-1]
            foreign = foreign_object(cutouts[0], background_colour(image))
            drops.insert(np.random.randint(len(drops) + 1), (foreign, centre))
        layers: list[Layer] = []
        shadows = []
        for cutout, centre in drops:
            if np.random.rand() < self.blemish_share:
                cutout = blemished(cutout)
            if cutout.category_id != FOREIGN and not cutout.defective and np.random.rand() < self.damage_share:
                cutout = add_defect(cutout, pick(self.defect_kinds) if self.defect_kinds else None)
            angle = self.rotation.draw_angle() if self.rotation else cutout.photo_angle
            if side_by_side and layers:
                layers.append(self._beside(layers, _relit(cutout, shading), angle, 0.5 * tilt))
            else:
                layers.append(place(_relit(cutout, shading), centre, angle, tilt))
            blurs = np.random.uniform(0.7, 2.5), max(1.0, log_uniform(0.012, 0.06) * cutout.length)
            darkness = np.minimum(1, shadow * np.random.uniform((0, 0.2), (0.6, 0.9)))
            shadows.append([Shadow(d, b, tuple(slant * b)) for d, b in zip(darkness, blurs, strict=True) if d > 0.03])
            if np.random.rand() < self.reflection_share and not seamless:
                shadows[-1].append(_reflection(cutout.length))
        return Paste(layers, shadows)

    def _beside(self, layers: Sequence[Layer], cutout: Cutout, angle: float, tilt: float) -> Layer:
        """Against one of the first ``layers``, and often parallel to it, as long parts settle."""
        neighbour, heading = pick(layers[: 2 + len(layers) // 2]).pose, np.random.uniform(0, 360)
        if self.rotation and np.random.rand() < 0.5:
            angle = neighbour.angle + pick((0, 180)) + np.random.normal(0, 10)
            heading = neighbour.angle + pick((90, 270)) + np.random.normal(0, 35)
        return slid_clear(place(cutout, neighbour[:2], angle, tilt), layers, heading)

    input_args = ("image", "boxes")


def _reflection(length: float) -> Shadow:
    """A shiny part mirrors the dark underside of one that lies on it, which is easily taken for a stain."""
    blur, angle = max(1.0, log_uniform(0.008, 0.025) * length), np.random.uniform(0, 2 * np.pi)
    reach = blur * np.random.uniform(1, 3)
    return Shadow(np.random.uniform(0.35, 0.8), blur, (reach * np.cos(angle), reach * np.sin(angle)))


def _in_tone_of(cutout: Cutout, model: Cutout) -> Cutout:
    if cutout.category_id != model.category_id:
        return cutout
    own, wanted = (
        np.add(cv2.mean(e.region.pixels, e.region.opaque().pixels.view(np.uint8))[:3], 1) for e in (cutout, model)
    )
    gains: Any = (*wanted / own, 1)
    return replace(cutout, region=replace(cutout.region, pixels=cv2.multiply(cutout.region.pixels, gains)))


def _relit(cutout: Cutout, strength: float) -> Cutout:
    if not strength:
        return cutout
    pixels = cutout.region.pixels
    field = smooth_noise(pixels.shape, max(2.0, log_uniform(0.08, 0.5) * cutout.length))
    gain = np.exp(strength * (0.13 * field + np.float32(np.random.normal(-0.05, 0.12))))
    tint = 1 + strength * 0.02 * np.random.standard_normal(3)
    gains = cv2.merge([*(gain * float(channel) for channel in tint), np.ones_like(gain)])
    lit = Region(cutout.region.x, cutout.region.y, cv2.multiply(pixels, gains, dtype=cv2.CV_8U))
    return replace(cutout, region=lit)


def place(cutout: Cutout, centre: Sequence[float], angle: float, tilt: float = 0) -> Layer:
    """Put a cut-out's origin at ``centre``, turned by ``angle``.

    ``tilt`` mimics a part that leans on others: it looks shorter, narrower, sheared and, if it is not flat, bowed.
    """
    pitch, roll, size, shear, bow = np.random.standard_normal(5) * tilt * (0.25, 0.4, 0.035, 0.05, 0.005)
    size = (1 + size) * cutout.scale
    pitch, roll = np.clip((pitch, roll), -0.8, 0.8)
    lean = np.array([[np.cos(pitch), shear, 0], [0, np.cos(roll), 0], [0, 0, 1]]) @ poses.scaling(size, size)
    matrix = poses.translation(*centre) @ poses.rotation(angle) @ lean
    left, top, width, height = cutout.region.box
    slack = abs(bow) * cutout.length
    x, y, new_width, new_height = poses.bounds(matrix, (left, top - slack, width, height + 2 * slack))

    # One resampling does it all: find, for each image pixel, its place in the cut-out.
    back = (np.linalg.inv(matrix) @ poses.translation(x + 0.5, y + 0.5)).astype(np.float32)
    columns, rows = np.arange(new_width, dtype=np.float32)[None], np.arange(new_height, dtype=np.float32)[:, None]
    along = back[0, 0] * columns + (back[0, 1] * rows + back[0, 2])
    across = back[1, 0] * columns + (back[1, 1] * rows + back[1, 2])
    waves, phase = np.random.uniform(4, 9) / cutout.length, np.random.uniform(0, 2 * np.pi)
    across += float(bow * cutout.length) * np.sin(along * float(waves) + float(phase))
    maps = along - (left + 0.5), across - (top + 0.5)
    pixels = cv2.remap(cutout.region.pixels, *maps, cv2.INTER_LINEAR)
    defect = None if cutout.defect is None else cv2.remap(cutout.defect, *maps, cv2.INTER_NEAREST)
    pose = Pose(float(centre[0]), float(centre[1]), angle % 360, cutout.length)
    whole = Region(x, y, opaque(pixels))
    return Layer(whole, pose, cutout.category_id, cutout.defective, defect, pixels, reason=cutout.reason)

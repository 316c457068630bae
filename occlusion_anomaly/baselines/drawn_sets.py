"""Render the drawn parts as benchmark sets.

It uses none of `fit`'s pasting or damage, or it would test the model on its own training data. Here the lamp stays
where it is while a part turns and tilts, so highlights move.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from ..io.images import write_image
from ..structures.regions import Region
from .drawn_parts import PARTS, DrawnPart, disc

IMAGES = {"good": 40, "singles": 40, "piles": 45}
PILE_SIZE = 576
DEFECTIVE = 0.4
LAMP = np.array([-0.35, -0.45, 0.82])


class Dropped(NamedTuple):
    defect: str | None
    whole: np.ndarray  #: (H, W) bool
    changed: np.ndarray  #: likewise, by the defect


class Studio:
    def __init__(self, part: DrawnPart, random: np.random.Generator) -> None:
        self.part, self.random = part, random

    def noise(self, shape: Sequence[int], tall: float, wide: float) -> np.ndarray:
        coarse = self.random.normal(size=(int(shape[0] / tall) + 2, int(shape[1] / wide) + 2))
        return cv2.resize(coarse.astype(np.float32), (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)

    def photograph(self, defects: Sequence[str | None], size: int) -> tuple[np.ndarray, list[Dropped]]:
        """One part for each of ``defects``, bottom first."""
        part, random = self.part, self.random
        grain = part.grain(lambda *cell: self.noise((size, size), *cell), np.arange(size))
        image = ((1 + grain)[..., None] * part.belt).astype(np.float32)
        lamp = LAMP + 0.03 * random.normal(size=3)
        centres: list[np.ndarray] = []
        dropped = []
        for level, defect in enumerate(defects):
            for _ in range(50):
                offset = random.normal(size=2) * (1.25 * part.spread if len(defects) > 1 else 12)
                centre = np.clip(size / 2 + offset, part.reach, size - part.reach)
                if all(np.hypot(*(centre - other)) > 0.8 * part.spread for other in centres):
                    break
            centres.append(centre)
            dropped.append(self._drop(image, defect, centre, level, lamp))
        image *= (1 - 0.075 * ((2 * np.indices((size, size)) / size - 1) ** 2).sum(0))[..., None]
        image = cv2.GaussianBlur(image, (0, 0), 0.5) + 2 * random.normal(size=image.shape)
        return image.clip(0, 255).astype(np.uint8), dropped

    def _drop(self, image: np.ndarray, defect: str | None, centre: np.ndarray, level: int, lamp: np.ndarray) -> Dropped:
        part, random = self.part, self.random
        near = tuple(slice(max(0, int(each - part.reach - 25)), int(each + part.reach + 25)) for each in centre[::-1])
        angle, tilt = random.uniform(0, 6.283), random.normal(size=2) * (0.16 if level else 0.015)
        down, right = np.indices(image.shape[:2])[:, near[0], near[1]] - centre[::-1, None, None]
        rise, zoom = (right * tilt[0] + down * tilt[1]) / 2, 1 + 0.004 * level + 0.004 * random.normal()
        places = (right + rise * tilt[0] + 1j * (down + rise * tilt[1])) * np.exp(-1j * angle) / zoom
        x, y, luck = places.real.astype(np.float32), places.imag.astype(np.float32), random.uniform(size=3)
        distance, bevel, relief, stain = part.form(x, y, defect, luck)
        changed = (distance > 0) != (part.form(x, y, None, luck).distance > 0)

        brushed = cv2.remap(self.noise((400, 400), 1.5, 25), x + 200, y + 200, cv2.INTER_LINEAR)
        texture = 1 + 0.035 * brushed + 0.025 * self.noise(x.shape, 30, 30)
        albedo, gloss = texture[..., None] * part.colour * np.exp(0.04 * random.normal()), np.full_like(x, part.gloss)
        if defect == "stain":
            cover = 0.85 * np.clip((disc(x, y, *stain) + 1.5 * self.noise(x.shape, 4, 4)) / 2 + 0.5, 0, 1)
            albedo += (part.stain - albedo) * cover[..., None]
            changed, gloss = (cover > 0.4) & (distance > 0), gloss * (1 - cover)
        colours = _lit(np.sqrt(bevel**2 - (bevel - distance.clip(0, bevel)) ** 2) + relief, tilt, albedo, gloss, lamp)

        alpha = np.clip(distance + 0.5, 0, 1).astype(np.float32)
        for shift, blur, darkness in ((2, 2, 0.35), (5 + level, 6 + level, 0.3)):
            image[near] *= 1 - darkness * cv2.GaussianBlur(np.roll(alpha, shift, (0, 1)), (0, 0), blur)[..., None]
        image[near] += (colours - image[near]) * alpha[..., None]
        dropped = Dropped(defect, *np.zeros((2, *image.shape[:2]), bool))
        dropped.whole[near], dropped.changed[near] = distance > 0, changed
        return dropped


def _lit(height: np.ndarray, tilt: np.ndarray, albedo: np.ndarray, gloss: np.ndarray, lamp: np.ndarray) -> np.ndarray:
    """Blinn-Phong shading, seen from straight above."""
    down, right = np.gradient(cv2.GaussianBlur(height.astype(np.float32), (0, 0), 0.7))
    normals, halfway = np.dstack([-right - tilt[0], -down - tilt[1], np.ones_like(right)]), np.add(lamp, (0, 0, 1))
    normals /= np.linalg.norm(normals, axis=2, keepdims=True)
    glint = 150 * gloss * np.clip(normals @ halfway / np.linalg.norm(halfway), 0, 1) ** 35
    return np.add(albedo * (0.35 + 0.75 * np.clip(normals @ lamp, 0, 1))[..., None], glint[..., None])


def _labels(dropped: Sequence[Dropped]) -> Iterator[dict[str, Any]]:
    free = np.ones_like(dropped[0].whole)
    for defect, whole, changed in reversed(dropped):
        visible = Region(0, 0, whole & free).tight()
        if visible.area:
            yield {
                "category_id": 1,
                "iscrowd": 0,
                "area": visible.area,
                "bbox": list(visible.box),
                "segmentation": visible.rle(*free.shape),
                "amodal_segmentation": Region(0, 0, whole).rle(*free.shape),
                "visible_fraction": visible.area / whole.sum(),
                "defective": bool(defect),
                "defect": defect,
                "defect_visible": (changed & free).sum() / max(1, changed.sum()) if defect else None,
            }
        free &= ~whole


def draw_sets(out: Path, counts: dict[str, int] = IMAGES) -> None:
    """Write one set for each drawn part into the new folder ``out``, always with the same images."""
    out.mkdir(parents=True)
    random = np.random.default_rng(1)
    for name, part in PARTS.items():
        for split, count in counts.items():
            folder = out / name / (split if split == "good" else f"{split}/images")
            size = PILE_SIZE if split == "piles" else 2 * part.reach + 130
            images = [{"id": i, "file_name": f"{i:03}.png", "width": size, "height": size} for i in range(count)]
            labels: list[dict[str, Any]] = []
            for entry in images:
                defects = [
                    str(random.choice(part.defects)) if split != "good" and random.uniform() < DEFECTIVE else None
                    for _ in range(random.integers(5, 8) if split == "piles" else 1)
                ]
                image, dropped = Studio(part, random).photograph(defects, size)
                write_image(folder / str(entry["file_name"]), image)
                labels += [{"image_id": entry["id"], **label} for label in _labels(dropped)]
            if split != "good":
                numbered = [{"id": index, **label} for index, label in enumerate(labels, 1)]
                coco = {"images": images, "annotations": numbered, "categories": [{"id": 1, "name": name}]}
                (folder.parent / "labels.json").write_text(json.dumps(coco))

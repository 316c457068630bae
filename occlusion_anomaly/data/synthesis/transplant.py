"""Move a real defect onto other good parts, so that the model learns the defect and not the part that had it."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ...structures import poses
from ...structures.morphology import pieces
from ...structures.parts import REASONS, Part
from ...structures.regions import Region, distance_to, opaque
from ..extraction.cutouts import FAR, NEAR, Cutout, padded

MIN_CHANGE, MIN_CHANGED_PIXELS = 12, 6  # in grey levels; a transplant that leaves less of a mark is not used
SEAM = 3.0  # pixels over which the defect fades into its new part


@dataclass(frozen=True)
class RealDefect:
    category_id: int
    reason: int  #: an index into REASONS, or -1
    patch: Region  #: BGRA of the upright part, placed as a `Cutout` is
    area: np.ndarray  #: bool, in the same box: where the defect lies

    @classmethod
    def of(cls, image: np.ndarray, part: Part, others: np.ndarray, scale: float) -> "RealDefect | None":
        """Where the model sees a defect in ``part``. ``others`` marks the other parts in the BGR ``image``.

        ``scale`` is the cut-outs' pixels per pixel of the part's crop. None if another part lies on the defect.
        """
        assert part.view
        width, height = (2 * round(side * scale / 2) for side in part.view.size)
        to_image = part.view.matrix @ poses.scaling(part.view.size[0] / width, part.view.size[1] / height)
        layers = np.dstack([image, part.mask * np.uint8(255)])
        upright, covered = (poses.warp(each, np.linalg.inv(to_image), (width, height)) for each in (layers, others))
        spots = pieces(cv2.resize(part.view.heat, (width, height)) > 0.5)
        area = spots[0].within((0, 0, width, height)) if spots else None
        if area is None or covered[distance_to(area) <= SEAM].any():
            return None
        reason = REASONS.index(part.reason) if part.reason else -1
        return cls(part.category_id, reason, Region(-width // 2, -height // 2, upright), area)

    def on(self, cutout: Cutout, symmetry: int) -> Cutout:
        """At the same place on a good part of its class, or at one that the part's ``symmetry`` makes equal."""
        turn = poses.rotation(360 / symmetry * np.random.randint(symmetry))
        weight = np.clip(1 - distance_to(self.area) / SEAM, 0, 1)
        pad = round(0.08 * cutout.length)
        target = Region(cutout.region.x - pad, cutout.region.y - pad, padded(cutout.region.pixels, pad))
        patch, weight = (
            replace(self.patch, pixels=each).warped(turn).within(target.box) for each in (self.patch.pixels, weight)
        )
        shared = opaque(patch) & opaque(target.pixels)
        if not shared.any():
            return cutout
        tone = (np.median(target.pixels[shared], axis=0) + 1) / (np.median(patch[shared], axis=0) + 1)
        patch[..., :3] = (patch[..., :3] * tone[:3]).clip(0, 255)
        pixels = cv2.blendLinear(patch, target.pixels, weight, 1 - weight)
        shown = opaque(pixels) | opaque(target.pixels)
        changed = (cv2.absdiff(pixels, target.pixels).max(2) > MIN_CHANGE) & shown & (weight > 0.5)
        if changed.sum() < MIN_CHANGED_PIXELS or not opaque(pixels).any():
            return cutout
        near = distance_to(opaque(pixels)) < 0.04 * cutout.length
        defect = cv2.dilate(changed.view(np.uint8), np.ones((3, 3))) * np.where(near, np.uint8(NEAR), np.uint8(FAR))
        return replace(cutout, region=replace(target, pixels=pixels), defective=True, defect=defect, reason=self.reason)

"""Draw a training sample with its labels."""

from collections.abc import Sequence

import numpy as np

from ..data.datasets.records import Record
from ..data.scene_mapper import to_bgr
from ..structures.parts import Verdict
from ..structures.regions import Region
from ..visualization.overlay import draw_regions


def draw_labels(sample: Record, image_format: str, names: Sequence[str]) -> np.ndarray:
    truth = sample["instances"]
    regions = [Region(0, 0, mask).tight() for mask in truth.gt_masks.tensor.numpy()]
    verdicts: list[Verdict] = ["defective" if defective else "good" for defective in truth.gt_defective]
    labels = [names[category_id] for category_id in truth.gt_classes]
    return draw_regions(to_bgr(sample["image"], image_format), regions, verdicts, labels, shrink=False)

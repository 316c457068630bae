"""Drop the parts of other sets on a set's piles, and count how many a model rejects."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from tabulate import tabulate

from occlusion_anomaly.data.datasets.load import load_dataset
from occlusion_anomaly.data.datasets.records import Record, annotation_region, objects, read_record_image
from occlusion_anomaly.data.extraction.cutouts import FOREIGN, Cutout, lift, upright, without_rim
from occlusion_anomaly.data.extraction.harvest import Harvester
from occlusion_anomaly.data.synthesis.paste import Paste, Shadow, place
from occlusion_anomaly.inference.inspector import Inspector
from occlusion_anomaly.io.labels.load import load_labels
from occlusion_anomaly.structures import poses

SIZES = (0.4, 0.9)  # of the length of the set's own parts
MIN_REJECTED = 0.3  # of the foreign's pixels, under masks with the verdict "defective"


def _foreign_cutout(record: Record, length: float) -> Cutout:
    mask = annotation_region(record, objects(record)[0])
    pose = mask.pose()
    cutout = without_rim(upright(lift(read_record_image(record), mask), pose, FOREIGN, False))
    zoom = length / pose.length
    return replace(cutout, region=cutout.region.warped(poses.scaling(zoom, zoom)), length=length)


def count_rejected(inspector: Inspector, piles: Sequence[Record], others: Sequence[Record]) -> int:
    """One foreign lands on each pile's image, at a random size, place and angle."""
    random, rejected = np.random.default_rng(0), 0
    length = np.quantile([np.hypot(*each["bbox"][2:]) for pile in piles for each in objects(pile)], 0.75)
    for index, pile in enumerate(piles):
        cutout = _foreign_cutout(others[index % len(others)], random.uniform(*SIZES) * length)
        centre = [random.uniform(0.2, 0.8) * pile[side] for side in ("width", "height")]
        layer = place(cutout, centre, random.uniform(0, 360))
        parts = inspector(Paste([layer], [[Shadow(0.4, 3, (2, 2))]]).apply_image(read_record_image(pile))).parts
        covered = sum(part.region.shared_area(layer.whole) for part in parts if part.verdict == "defective")
        rejected += covered >= MIN_REJECTED * layer.whole.area
    return rejected


def benchmark_foreign_objects(model: Path, own: Path, others: Sequence[Path], count: int) -> str:
    inspector, piles = Inspector(model), load_labels(own / "piles/labels.json").records[:count]
    rows = [
        (each.name, count_rejected(inspector, piles, load_dataset(each / "good", Harvester(None)).records))
        for each in others
    ]
    return tabulate(rows, [f"among {own.name}", f"rejected, of {len(piles)}"], "github")

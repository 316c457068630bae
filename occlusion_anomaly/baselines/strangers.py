"""Drop the parts of other sets on a set's piles, and count how many a model rejects."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from tabulate import tabulate

from ..data.annotations import Record, annotation_region, objects, read_record_image
from ..data.cutouts import FOREIGN, Cutout, lift, upright
from ..data.paste import Paste, Shadow, place
from ..data.photos import load_dataset
from ..inspection import Inspector
from ..io.labels import load_labels
from ..structures import poses

SIZES = (0.4, 0.9)  # of the length of the set's own parts
MIN_REJECTED = 0.3  # of the stranger's pixels, under masks with the verdict "defective"


def _stranger(record: Record, length: float) -> Cutout:
    mask = annotation_region(record, objects(record)[0])
    pose = poses.pose_of_mask(mask.pixels)
    pose = pose._replace(x=pose.x + mask.x, y=pose.y + mask.y)
    cutout = upright(lift(read_record_image(record), mask, trim=True), pose, FOREIGN, False)
    zoom = length / pose.length
    return replace(cutout, region=cutout.region.warped(poses.scaling(zoom, zoom)), length=length)


def count_rejected(inspector: Inspector, piles: Sequence[Record], strangers: Sequence[Record]) -> int:
    """One stranger lands on each pile's image, at a random size, place and angle."""
    random, rejected = np.random.default_rng(0), 0
    length = np.quantile([np.hypot(*each["bbox"][2:]) for pile in piles for each in objects(pile)], 0.75)
    for index, pile in enumerate(piles):
        cutout = _stranger(strangers[index % len(strangers)], random.uniform(*SIZES) * length)
        centre = [random.uniform(0.2, 0.8) * pile[side] for side in ("width", "height")]
        layer = place(cutout, centre, random.uniform(0, 360))
        parts = inspector(Paste([layer], [[Shadow(0.4, 3, (2, 2))]]).apply_image(read_record_image(pile))).parts
        covered = sum(part.region.shared_area(layer.whole) for part in parts if part.verdict == "defective")
        rejected += covered >= MIN_REJECTED * layer.whole.area
    return rejected


def benchmark_strangers(model: Path, own: Path, others: Sequence[Path], count: int) -> str:
    inspector, piles = Inspector(model), load_labels(own / "piles/labels.json").records[:count]
    rows = [(each.name, count_rejected(inspector, piles, load_dataset(each / "good").records)) for each in others]
    return tabulate(rows, [f"among {own.name}", f"rejected, of {len(piles)}"], "github")

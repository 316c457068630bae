"""Make a conveyor video of a set's labelled piles, and score the verdicts of its tracks beside those of frames."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from tabulate import tabulate

from occlusion_anomaly.data.datasets.records import Record, read_record_image
from occlusion_anomaly.evaluation.evaluate import HEADLINE
from occlusion_anomaly.evaluation.matching import compare
from occlusion_anomaly.evaluation.metrics import Metrics, all_metrics, format_metric
from occlusion_anomaly.io.files import read_json
from occlusion_anomaly.io.labels.load import load_labels
from occlusion_anomaly.io.results import Entry
from occlusion_anomaly.io.rle import decode_region
from occlusion_anomaly.io.video import VideoWriter

from .accuracy import run_measured

STEPS_PER_PILE = 20
NOISE = 3  # grey levels


def write_belt(records: Sequence[Record], path: Path) -> int:
    """The piles, all of one size, pass from right to left. Frame ``i * STEPS_PER_PILE`` shows pile ``i`` whole."""
    strip = np.hstack([read_record_image(record) for record in records])
    width, random = records[0]["width"], np.random.default_rng(0)
    count = (len(records) - 1) * STEPS_PER_PILE + 1
    with closing(VideoWriter(path)) as video:
        for number in range(count):
            frame = strip[:, number * width // STEPS_PER_PILE :][:, :width]
            noise = random.integers(-NOISE, NOISE + 1, (*frame.shape[:2], 1), dtype=np.int16)
            video.write(np.clip(frame + noise, 0, 255).astype(np.uint8), 25)
    return count


def score_on_belt(records: Sequence[Record], parts: Iterable[Entry]) -> Metrics:
    """Each of ``parts`` has the ``frame`` that its mask is from."""
    size = width, _ = records[0]["width"], records[0]["height"]
    by_pile: list[list[Entry]] = [[] for _ in records]
    for part in parts:
        mask = decode_region(part["segmentation"], *size)
        left = mask.x + part["frame"] * width // STEPS_PER_PILE
        pile = (left + mask.box[2] // 2) // width
        moved = replace(mask, x=left - pile * width)
        by_pile[pile].append({**part, "segmentation": moved.rle(*size), "bbox": list(moved.box)})
    return all_metrics([compare(record, own) for record, own in zip(records, by_pile, strict=True)])


def benchmark_belt(model: Path, labels: Path, out: Path, piles: int) -> str:
    records = load_labels(labels).records[:piles]
    frames = write_belt(records, out / "belt.mp4")
    seconds, _ = run_measured("inspect", model, out / "belt.mp4", "--out", out)
    results = read_json(out / "results.json")
    whole = [image for image in results["images"] if image["frame"] % STEPS_PER_PILE == 0]
    sources = {
        "one frame a pile": [{**part, "frame": image["frame"]} for image in whole for part in image["parts"]],
        "tracks": results["tracks"],
    }
    scored = {name: score_on_belt(records, parts) for name, parts in sources.items()}
    rows = [
        [name, len(sources[name]), *(format_metric(each[key]) for key in HEADLINE)] for name, each in scored.items()
    ]
    total = sum(len(record["annotations"]) for record in records)
    table = tabulate(rows, ["verdicts from", "parts", *HEADLINE], "github", disable_numparse=True)
    return f"{total} parts in {frames} frames, at {frames / seconds:.0f} frames a second with start-up\n\n{table}"

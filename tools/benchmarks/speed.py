"""Time our model beside YOLO26n-seg in one run, and then each of the commands that users call.

YOLO has random weights, which take as long to run as trained ones.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from timeit import repeat, timeit
from typing import Any

import numpy as np
import torch
from detectron2.data import DatasetMapper
from detectron2.data import transforms as T
from tabulate import tabulate

from occlusion_anomaly.baselines.yolo import ultralytics_tasks
from occlusion_anomaly.config import DEFAULT_CONFIG, config_file, load_config
from occlusion_anomaly.data import RotatePasteMapper, SceneMapper, StepRotation
from occlusion_anomaly.deploy.onnx_graphs import quantised, to_onnx
from occlusion_anomaly.engine.fit.preparation import prepare
from occlusion_anomaly.engine.timed_trainer import Budget, TimedTrainer
from occlusion_anomaly.inference.inspector import Inspector
from occlusion_anomaly.inference.openvino_backend import Graph
from occlusion_anomaly.io.images import list_files, read_image, write_image
from occlusion_anomaly.io.labels.load import load_labels

from .accuracy import run_measured
from .belt import write_belt

ROUNDS, MAX_PILES = 3, 15
LARGE_PIXELS = 20_000_000
Row = Sequence[Any]


def _milliseconds(work: Mapping[str, Callable[[Any], object]], items: Sequence[Any]) -> dict[str, float]:
    """The median per item. The contestants take turns, so that a drift in the machine's speed hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(ROUNDS):
        for name, run in work.items():
            time.sleep(0.3)  # lets the last one's threads go to sleep
            run(items[0])
            for item in items:
                start = time.perf_counter()
                run(item)
                times[name].append(time.perf_counter() - start)
    return {name: 1000 * float(np.median(each)) for name, each in times.items()}


def _bare(network: torch.nn.Module, side: int, int8: bool = False) -> Callable[[], object]:
    """One image through OpenVINO at its default precision, with nothing before or after."""
    feed = {"image": np.random.rand(1, 3, side, side).astype(np.float32)}
    graph = to_onnx(network, feed, [], {})
    return partial(Graph(quantised(graph, [feed]) if int8 else graph, precision=None), feed["image"])


def _yolo26() -> torch.nn.Module:
    network = ultralytics_tasks().SegmentationModel("yolo26n-seg.yaml", verbose=False).eval().fuse(verbose=False)
    network.model[-1].export, network.model[-1].format = True, "onnx"
    return network


def beside_yolo(model: Path, images: Sequence[np.ndarray]) -> Row:
    """YOLO sees 640 pixels a side, whatever the piles' size. Its int8 graph is quantised as ours are."""
    plain, int8 = (_bare(_yolo26(), 640, each) for each in (False, True))
    work: dict[str, Callable[[Any], object]] = {
        "ours": Inspector(model),
        "float": lambda _: plain(),
        "int8": lambda _: int8(),
    }
    ours, *others = _milliseconds(work, images[:MAX_PILES]).values()
    per_pixel = ours / np.median([image[..., 0].size for image in images[:MAX_PILES]]) * 1e6
    return [f"{each:.0f}" for each in (ours, per_pixel, *others)] + [f"{ours / each:.2f}" for each in others]


def video(model: Path, labels: Path, out: Path) -> Row:
    """Decoding, judging and tracking."""
    frames, inspector = write_belt(load_labels(labels).records[:MAX_PILES], out / "belt.mp4"), Inspector(model)
    seconds = np.median(repeat(lambda: list(inspector.track(out / "belt.mp4")), number=1, repeat=ROUNDS))
    return [frames, f"{frames / seconds:.0f}"]


def commands(model: Path, labels: Path, paths: Sequence[Path], out: Path, counts: Sequence[int]) -> Iterator[Row]:
    def row(name: str, *arguments: object, repeats: int = 1) -> Row:
        seconds, memory = np.median([run_measured(*arguments) for _ in range(repeats)], axis=0)
        return [name, f"{seconds:.2f}", f"{memory:.2f}"]

    inspector, images = Inspector(model), list(map(read_image, paths))
    inspector(images[0])
    bare = timeit(lambda: list(map(inspector, images)), number=1) / len(images)
    quiet = ["--out", out / "results", "--no-progress"]
    yield row("--help", "--help", repeats=5)
    yield row("demo", "demo", *quiet)
    yield row("inspect, 1 image", "inspect", model, paths[0], *quiet, repeats=5)
    for count in counts:
        (folder := out / f"{count} images").mkdir(parents=True, exist_ok=True)
        for index in range(len(list(folder.iterdir())), count):
            (folder / f"{index}{paths[0].suffix}").symlink_to(paths[index % len(paths)].resolve())
        yield row(f"inspect, {count:,} images", "inspect", model, folder, *quiet)
        yield ["`Inspector` alone on those, decoded already", f"{count * bare:.2f}", ""]
    yield row(f"evaluate, {len(paths)} images", "evaluate", model, labels, *quiet)
    yield row("inspect, the large frame", "inspect", model, out / "large.jpg", *quiet)


def large_frame(model: Path, images: Sequence[np.ndarray], out: Path) -> Row:
    """The same piles one by one and side by side in one frame, so that pixels and parts are equal."""
    side = round(float(np.sqrt(LARGE_PIXELS / images[0][..., 0].size)))
    tiles = [images[index % len(images)] for index in range(side * side)]
    large = np.vstack([np.hstack(tiles[row * side : (row + 1) * side]) for row in range(side)])
    write_image(out / "large.jpg", large)
    inspector = Inspector(model)
    small, whole = _milliseconds(
        {"small": lambda _: list(map(inspector, tiles)), "large": lambda _: inspector(large)}, [0]
    ).values()
    name = f"{large[..., 0].size / 1e6:.0f} megapixels with {len(inspector(large).parts)} parts, against its tiles"
    return [name, f"{whole:.0f}", f"{small:.0f}", f"{whole / small:.2f}"]


def mappers(labels: Path, amodal_masks: bool) -> Row:
    """DatasetMapper ignores amodal masks; ours turns them too."""
    records = load_labels(labels).records[:20]
    for annotation in (each for record in records for each in record["annotations"] if not amodal_masks):
        annotation.pop("amodal_segmentation", None)
    turn = T.RandomRotation(list(range(0, 360, 15)), expand=False, sample_style="choice")
    masks = {"use_instance_mask": True, "instance_mask_format": "bitmask", "recompute_boxes": True}
    stock = DatasetMapper(True, augmentations=[turn], image_format="BGR", **masks)
    ours, theirs = _milliseconds(
        {"ours": RotatePasteMapper(augmentations=[StepRotation()]), "stock": stock}, records
    ).values()
    return [
        f"Rotation mapper{' with amodal masks' * amodal_masks}, against DatasetMapper",
        f"{ours:.1f}",
        f"{theirs:.1f}",
        f"{ours / theirs:.2f}",
    ]


def scenes_in_training(good: Path) -> Row:
    cfg = load_config(config_file(DEFAULT_CONFIG), ["MODEL.DEVICE", "cpu", "SEED", 0])
    trainer = TimedTrainer(cfg, SceneMapper(cfg, prepare(good, cfg)[1]), Budget(np.inf, 100))
    trainer.load_starting_weights()
    for _ in trainer.take_steps():
        pass
    scenes, step = 1000 * trainer.storage.history("data_time").avg(100), 10 * trainer.budget.spent
    return ["Making scenes, against a whole step of `fit`", f"{scenes:.1f}", f"{step:.1f}", f"{scenes / step:.2f}"]


def benchmark_speed(model: Path, data: Path, out: Path, counts: Sequence[int], quick: bool = False) -> Iterator[str]:
    """Markdown tables. ``data`` is a set whose piles are all of one size; ``quick`` takes a folder of images too."""
    labels = data / "piles/labels.json"
    paths = list_files(data / "piles/images" if labels.is_file() else data)
    images = [read_image(path) for path in paths]
    table = partial(tabulate, tablefmt="github", disable_numparse=True)
    titles = ["Ours, ms", "Per megapixel", "YOLO26n-seg, ms", "Its int8 graph, ms", "Ratio", "Ratio to int8"]
    yield table([beside_yolo(model, images)], titles)
    if quick:
        return
    yield table([video(model, labels, out)], ["Frames of video", "Frames a second"])
    pairs = [
        large_frame(model, images, out),
        mappers(labels, False),
        mappers(labels, True),
        scenes_in_training(data / "good"),
    ]
    yield table(pairs, ["Pair", "ms", "ms of the other", "Ratio"])
    yield table(list(commands(model, labels, paths, out, counts)), ["Command", "Seconds", "Peak GB"])

"""What `fit` does with a trained network: save it, export it, set its threshold, and describe it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..data.scenes import SceneMapper, to_bgr
from ..errors import InputError
from ..evaluation.matching import overlaps
from ..inspection import Inspector
from ..inspection.inspector import load_runtime
from ..io import model_folder as layout
from ..io.images import encode_jpeg
from ..io.model_folder import Calibration, Manifest
from ..judging.runtime import Runtime
from ..structures.pairing import match
from ..structures.regions import Region
from .calibration import calibrate_on_piles, cover_allowance, threshold_for
from .export import ParityError, write_graphs

logger = logging.getLogger(__name__)
CHECK_SCENES = 20
NOTHING_PASSES = -1000.0  # a threshold


def add_graphs(folder: Path, manifest: Manifest, scenes: SceneMapper, precision: str) -> Manifest:
    """A model whose graphs would judge differently is kept without them."""
    images = [to_bgr(scenes({})["image"], scenes.image_format) for _ in range(CHECK_SCENES)]
    (folder / layout.SCENES).write_bytes(encode_jpeg(np.vstack(images)))
    try:
        return write_graphs(folder, manifest, folder, precision)
    except ParityError:
        logger.warning("The model is saved without ONNX graphs, so it runs more slowly, with PyTorch.")
        for name in (layout.FINDER, layout.HEAD):
            (folder / name).unlink()
        return manifest


def _good_parts_in_scenes(runtime: Runtime, scenes: SceneMapper, count: int, progress: bool) -> np.ndarray:
    """(N, 2): the anomaly score and visible fraction of each good part that shows well enough to pass."""
    rows = []
    for _ in tqdm(range(count), "Calibrating", unit="pile", disable=not progress):
        scene = scenes({})
        truth = scene["instances"]
        parts = [part for part in runtime(to_bgr(scene["image"], scenes.image_format), 1) if not part.unknown]
        masks = [Region(0, 0, mask).tight().rle(scenes.size, scenes.size) for mask in truth.gt_masks.tensor.numpy()]
        for row, column in match(overlaps(masks, [part.segmentation for part in parts])).items():
            if not truth.gt_defective[row] and truth.gt_visible_fractions[row] >= runtime.rule.min_visible:
                rows.append((parts[column].anomaly_score, parts[column].visible_fraction))
    return np.reshape(rows, (-1, 2))


def calibrated(
    folder: Path,
    manifest: Manifest,
    scenes: SceneMapper,
    count: int,
    piles: Sequence[Path],
    device: str,
    progress: bool,
) -> Calibration:
    """For the runtime that `inspect` will use: from ``count`` scenes of held-out parts, then from ``piles``."""
    device = "cpu" if manifest.graphs else device
    runtime, result = load_runtime(folder, manifest, device), manifest.calibration
    scores, visible = _good_parts_in_scenes(runtime, scenes, count, progress).T
    if not len(scores):
        return replace(result, threshold=NOTHING_PASSES, parts=0)
    rule = replace(runtime.rule, cover_allowance=cover_allowance(scores, visible))
    threshold = threshold_for(list(map(rule.allowing_for_cover, scores, visible)), result.false_reject)
    result = replace(result, threshold=threshold, cover_allowance=rule.cover_allowance)
    if not piles:
        return result
    layout.write_manifest(folder, replace(manifest, calibration=result))
    try:
        return calibrate_on_piles(Inspector(folder, device), piles, result.false_reject, progress)
    except InputError as error:  # piles that are of no use must not cost the trained model
        logger.warning("%s. The threshold comes from pasted scenes instead.", error)
        return result

"""`export`: give a model ONNX graphs, and prove that they judge as its PyTorch weights do."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np
from msgspec import structs

from ..data.scene_mapper import to_tensor
from ..errors import FileError, InputError
from ..evaluation.matching import overlaps
from ..inference.inspector import open_manifest
from ..inference.openvino_backend import openvino_predictor
from ..inference.torch_backend import as_predictor, load_network
from ..io import model_folder as layout
from ..io.images import read_image
from ..io.manifest import Graphs, Manifest
from ..modeling.detectors import OrientedDetector
from ..postprocessing.config import VerdictRule
from ..structures.matching import match
from ..structures.parts import Part
from .onnx_graphs import float_graphs, quantised, record_inputs
from .requirements import check_packages

logger = logging.getLogger(__name__)
GRAPH_PRECISIONS: tuple[Literal["int8", "float"], ...] = ("int8", "float")
PRECISIONS = ("auto", *GRAPH_PRECISIONS)
#: The most that each value of `differences` may be. Synthetic defects are often borderline, so verdicts change
#: more often in the scenes of the check than in real piles.
BOUNDS = {"parts_lost_or_gained": 0.06, "verdicts_changed": 0.08, "mean_score_change": 0.3}


class ParityError(InputError):
    """The graphs do not judge as the PyTorch model does."""


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise InputError(f"the precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")


def _pairs(expected: Sequence[list[Part]], actual: Sequence[list[Part]]) -> list[tuple[Part, Part]]:
    return [
        (first[row], second[column])
        for first, second in zip(expected, actual, strict=True)
        for row, column in match(overlaps([p.segmentation for p in first], [p.segmentation for p in second])).items()
    ]


def _score_changes(pairs: Sequence[tuple[Part, Part]]) -> np.ndarray:
    return np.array([new.anomaly_score - old.anomaly_score for old, new in pairs if old.view and new.view] or [0.0])


def _shifted(part: Part, shift: float, rule: VerdictRule) -> Part:
    score = part.anomaly_score - shift
    return replace(part, anomaly_score=score, verdict=rule.verdict(score, part.visible_fraction))


def differences(expected: Sequence[list[Part]], actual: Sequence[list[Part]]) -> dict[str, float]:
    """Between two runtimes' parts for the same images. The first two are shares."""
    pairs, total = _pairs(expected, actual), sum(map(len, (*expected, *actual)))
    metrics = (
        1 - 2 * len(pairs) / total if total else 0,
        sum(old.verdict != new.verdict for old, new in pairs) / max(1, len(pairs)),
        np.abs(_score_changes(pairs)).mean(),
    )
    return {name: round(float(value), 4) for name, value in zip(BOUNDS, metrics, strict=True)}


def write_graphs(source: Path, manifest: Manifest, folder: Path, precision: str = "auto") -> Manifest:
    """Write ``source``'s graphs into ``folder``, and return the manifest that goes with them.

    They are checked on the pasted scenes that the model keeps. "auto" takes int8 if that passes, else float.
    """
    cfg, model = load_network(source, manifest, "cpu")
    detector = model.detector
    if not isinstance(detector, OrientedDetector):
        raise FileError(source, "only a model with oriented proposals can be exported")
    detector.cpu_bfloat16 = False
    if not (source / layout.SCENES).is_file():
        raise FileError(source, "it has no scenes to check the graphs on; train it with SCENES.ENABLED, to its end")
    strip = read_image(source / layout.SCENES)
    scenes = np.array_split(strip, max(1, len(strip) // strip.shape[1]))
    reference = as_predictor(cfg, model)
    expected = [reference(scene, scale=1) for scene in scenes]
    images = [to_tensor(scene, cfg.INPUT.FORMAT).permute(1, 2, 0).numpy() for scene in scenes[::2]]
    feeds, pipeline = record_inputs(detector, images, manifest.postprocessing), detector.pipeline
    exact = float_graphs(detector, feeds)
    for kind in (each for each in GRAPH_PRECISIONS if precision in ("auto", each)):
        for name, graph, inputs in zip((layout.PROPOSAL_GRAPH, layout.HEAD_GRAPH), exact, feeds, strict=True):
            (folder / name).write_bytes(quantised(graph, inputs) if kind == "int8" else graph)
        graphs = Graphs(kind, model.image_scale, cfg.INPUT.FORMAT, pipeline.decoder, pipeline.cropper)
        manifest = structs.replace(manifest, graphs=graphs, sha256=layout.checksums(folder, manifest.weights))
        predictor = openvino_predictor(folder, manifest)
        actual = [predictor(scene, scale=1) for scene in scenes]
        shift, low = np.quantile(_score_changes(_pairs(expected, actual)), (0.5, 0.01)).tolist()
        check = differences(
            expected, [[_shifted(part, shift, predictor.config.rule) for part in parts] for parts in actual]
        )
        if all(check[name] <= bound for name, bound in BOUNDS.items()):
            graphs = structs.replace(graphs, score_shift=shift, score_drop=shift - low, check=check)
            margin = max(predictor.config.rule.unsure_margin, graphs.score_drop * manifest.calibration.has_pass_limit)
            return structs.replace(manifest.with_rule(unsure_margin=margin), graphs=graphs)
        metrics = ", ".join(f"{name} {check[name]} (at most {bound})" for name, bound in BOUNDS.items())
        logger.info("The %s graphs differ too much from the PyTorch model: %s", kind, metrics)
    raise ParityError(f"{source}: its {kind} graphs differ from the PyTorch model: {metrics}")


def export(
    model: str | PathLike[str], out: str | PathLike[str], *, precision: str = "auto", overwrite: bool = False
) -> Path:
    """Write a folder that runs without torch and Detectron2. Raises InputError if it would judge differently."""
    check_precision(precision)
    check_packages(precision)
    source, target = Path(model), Path(out)
    manifest = open_manifest(source)
    if manifest.weights not in manifest.sha256:
        raise FileError(source, "it is an exported model already")
    if target.resolve().is_relative_to(source.resolve()) or (target / layout.CONFIG).exists():
        raise FileError(target, "it is, or is in, a trained model's folder; export to another")
    with layout.new_model_folder(target, overwrite) as folder:
        manifest = write_graphs(source, manifest, folder, precision)
        shutil.copy(source / layout.REFERENCES, folder)
        layout.write_manifest(folder, manifest)
    assert manifest.graphs
    metrics = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in manifest.graphs.check.items())
    logger.info("Saved %s graphs in %s. Against PyTorch: %s.", manifest.graphs.precision, target, metrics)
    return target

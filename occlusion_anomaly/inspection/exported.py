"""Run a model's ONNX graphs with OpenVINO."""

import os
import sys
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import FileError
from ..io.model_folder import FINDER, HEAD, MANIFEST, Manifest, read_checked
from ..judging.candidates import Candidate
from ..judging.pipeline import Pipeline
from ..judging.runtime import Runtime
from ..structures.parts import VerdictRule


def block_telemetry() -> None:
    """OpenVINO and NNCF report their use through this module, and do without it if it cannot be imported."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault("openvino_telemetry", None)


class Graph:
    """Calls from several threads take turns."""

    def __init__(self, onnx: bytes, precision: str | None = "f32") -> None:
        """What is not int8 runs in float32 unless told otherwise: bfloat16 would blur scores and poses."""
        block_telemetry()
        import openvino

        options: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
        if precision:
            options["INFERENCE_PRECISION_HINT"] = precision
        if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
            options["INFERENCE_NUM_THREADS"] = int(threads)
        core = openvino.Core()
        self._request = core.compile_model(core.read_model(onnx), "CPU", options).create_infer_request()
        self._lock = threading.Lock()

    def __call__(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        with self._lock:
            return self._request.infer(inputs, share_inputs=True).to_tuple()


def exported_runtime(folder: Path, manifest: Manifest) -> Runtime:
    graphs, calibration = manifest.graphs, manifest.calibration
    if graphs is None:
        raise FileError(folder, "it has no ONNX graphs; use the torch runtime")
    try:
        pipeline = Pipeline.from_json(graphs.pipeline)
        if pipeline.finder.class_table.shape != (3, len(manifest.categories)):
            raise ValueError("the classes do not match their names")
    except (KeyError, TypeError, ValueError) as error:
        raise FileError(folder / MANIFEST, f"an entry is missing or wrong: {error}") from None
    finder, head = (Graph(read_checked(folder, name, manifest)) for name in (FINDER, HEAD))

    def find(image: np.ndarray) -> list[np.ndarray]:
        return [each[0] for each in finder(image[None])]

    def candidates(image: np.ndarray, size: tuple[int, int]) -> list[Candidate]:
        found = pipeline(find, head, image, size)
        return [replace(each, anomaly_score=each.anomaly_score - graphs.score_shift) for each in found]

    rule = VerdictRule(calibration.threshold, graphs.min_visible, calibration.cover_allowance)
    return Runtime(candidates, graphs.image_scale, graphs.image_format, rule, manifest.categories)

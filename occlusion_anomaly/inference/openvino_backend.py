"""Run a model's ONNX graphs with OpenVINO."""

import os
import sys
import threading
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import FileError, InputError
from ..io.manifest import Manifest
from ..io.model_folder import HEAD_GRAPH, PROPOSAL_GRAPH, read_checked
from ..postprocessing.pipeline import OrientedPipeline
from ..postprocessing.predictor import Predictor
from ..postprocessing.roi_cropper import HeadOutputs


def block_telemetry() -> None:
    """OpenVINO and NNCF report their use through this module, and do without it if it cannot be imported."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime, which NNCF imports, would write a device id
    modules: dict[str, Any] = sys.modules
    modules.setdefault("openvino_telemetry", None)


class BackendError(InputError):
    """OpenVINO does not work on this machine."""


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
        try:
            self._request = core.compile_model(core.read_model(onnx), "CPU", options).create_infer_request()
        except RuntimeError as error:
            remedy = "without AVX2, install openvino<2026, or use --runtime torch"
            cause = str(error).strip().splitlines()[-1]
            raise BackendError(f"OpenVINO cannot run the model on this CPU ({cause}); {remedy}") from None
        self._lock, self._tensor = threading.Lock(), partial(openvino.Tensor, shared_memory=True)

    def __call__(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        arrays = [np.require(each, requirements=("C", "W")) for each in inputs]
        with self._lock:
            self._request.set_input_tensors(dict(enumerate(map(self._tensor, arrays))))
            return self._request.infer().to_tuple()


def openvino_predictor(folder: Path, manifest: Manifest) -> Predictor:
    graphs = manifest.graphs
    if graphs is None:
        raise FileError(folder, "it has no ONNX graphs; use the torch runtime")
    proposal_graph, head_graph = (Graph(read_checked(folder, name, manifest)) for name in (PROPOSAL_GRAPH, HEAD_GRAPH))

    def propose(image: np.ndarray) -> list[np.ndarray]:
        return [each[0] for each in proposal_graph(image[None])]

    def head(crops: np.ndarray, outside: np.ndarray) -> HeadOutputs:
        outputs = HeadOutputs(*head_graph(crops, outside))
        return outputs._replace(anomaly_scores=outputs.anomaly_scores.astype(float) - graphs.score_shift)

    pipeline = OrientedPipeline(graphs.decoder, graphs.cropper, propose, head)
    return Predictor(pipeline, graphs.image_scale, graphs.image_format, manifest.postprocessing, manifest.categories)

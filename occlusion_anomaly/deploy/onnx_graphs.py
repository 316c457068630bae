"""The default model's two networks as ONNX graphs, in float32 or quantised to int8."""

import logging
import os
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from io import BytesIO, StringIO
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..inference.openvino_backend import block_telemetry
from ..modeling.detectors import OrientedDetector
from ..modeling.heads.upright_network import as_probabilities
from ..postprocessing.config import PostprocessingConfig
from ..postprocessing.roi_cropper import HeadOutputs

OPSET = 17
Feeds = list[dict[str, np.ndarray]]  #: examples of a graph's inputs, by name


class _ProposalGraph(nn.Module):
    def __init__(self, model: OrientedDetector) -> None:
        super().__init__()
        self.normalise, self.backbone, self.generator = model.normalise, model.backbone, model.proposal_generator

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return self.generator(self.backbone(self.normalise(image)))


class _HeadGraph(nn.Module):
    def __init__(self, model: OrientedDetector) -> None:
        super().__init__()
        self.network = model.anomaly_head.network

    def forward(self, crops: Tensor, outside: Tensor) -> tuple[Tensor, ...]:
        return tuple(as_probabilities(self.network(crops, outside)))


def record_inputs(
    model: OrientedDetector, images: Sequence[np.ndarray], config: PostprocessingConfig
) -> tuple[Feeds, Feeds]:
    """What the two networks are given for ``images``, which are as the detector takes them."""
    pipeline = model.pipeline
    decoder, cropper = pipeline.decoder, pipeline.cropper
    head = []
    for image in images:
        centred = [[*np.divide(image.shape[1::-1], 2), 0, cropper.part_length]]  # in case it proposes nothing
        found = np.vstack([decoder.search(pipeline.proposal_network, image, config)[0].poses[:12], centred])
        head.append(dict(zip(("crops", "outside"), cropper.crops(image, cropper.matrices(found)), strict=True)))
    return [{"image": decoder.shrink(image)[None]} for image in images], head


def to_onnx(module: nn.Module, feed: dict[str, np.ndarray], outputs: list[str], axes: dict[str, Any]) -> bytes:
    """``axes`` names those whose size may vary."""
    file: Any = BytesIO()
    options: dict[str, Any] = {"input_names": list(feed), "output_names": outputs, "dynamic_axes": axes}
    inputs = tuple(map(torch.from_numpy, feed.values()))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the tracer, which unlike its successor needs no further package
        torch.onnx.export(module.eval(), inputs, file, opset_version=OPSET, dynamo=False, **options)
    return file.getvalue()


def float_graphs(model: OrientedDetector, feeds: tuple[Feeds, Feeds]) -> list[bytes]:
    """The proposal network takes any size in multiples of 16, and the head any number of crops."""
    sides = {"image": {1: "height", 2: "width"}, "maps": {3: "rows", 4: "columns"}, "foreground": {2: "y", 3: "x"}}
    outputs = list(HeadOutputs._fields)
    count = {name: {0: "parts"} for name in (*feeds[1][0], *outputs)}
    return [
        to_onnx(_ProposalGraph(model), feeds[0][0], ["maps", "foreground"], sides),
        to_onnx(_HeadGraph(model), feeds[1][0], outputs, count),
    ]


def quantised(graph: bytes, feeds: Feeds) -> bytes:
    """Weights get 7 bits, so that a CPU without VNNI, whose sums would overflow, gives the same result."""
    block_telemetry()
    os.environ.setdefault("NNCF_CI", "1")  # keeps it off where the caller has imported OpenVINO first
    import nncf
    import onnx

    nncf.set_log_level(logging.ERROR)
    model = onnx.load_from_string(graph)
    # The votes are arithmetic on positions and scores, which 8 bits would spoil.
    convolutions = [index for index, node in enumerate(model.graph.node) if node.op_type == "Conv"]
    after = [node.name for node in model.graph.node[convolutions[-1] + 1 :]]
    exact = [node.name for node in model.graph.node if node.op_type == "Gemm" or "classifier" in node.name]
    advanced = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE)
    with redirect_stdout(StringIO()):  # its progress bars
        model = nncf.quantize(
            model,
            nncf.Dataset(feeds),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(feeds),
            ignored_scope=nncf.Scope(names=after + exact, validate=False),
            advanced_parameters=advanced,
        )
    return model.SerializeToString()

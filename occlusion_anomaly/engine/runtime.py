"""Save a trained model, and run a saved one with PyTorch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from detectron2.modeling import build_model
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import nn
from torch.nn.utils import fuse_conv_bn_weights

from ..config import dump_config, load_config
from ..data.scenes import to_tensor
from ..errors import FileError, InputError
from ..io.model_folder import CONFIG, WEIGHTS, Manifest
from ..modeling import OcclusionAnomalyRCNN
from ..structures.parts import Part
from .solver import on_available_device


def save_network(folder: Path, cfg: CfgNode, model: nn.Module) -> None:
    """Convolution kernels are stored as float16, which halves the folder. Norm statistics need float32's range."""
    cfg = cfg.clone()
    cfg.defrost()
    cfg.merge_from_list(["MODEL.WEIGHTS", "", "OCCLUSION_ANOMALY.HEAD.WEIGHTS", "", "MODEL.DEVICE", "cuda"])
    (folder / CONFIG).write_text(dump_config(cfg), encoding="utf-8")
    state = {key: value.half() if value.ndim > 1 else value for key, value in model.state_dict().items()}
    (folder / WEIGHTS).write_bytes(save({key: value.cpu().contiguous() for key, value in state.items()}))


class TorchRuntime:
    """Judges one BGR image at a time."""

    def __init__(self, cfg: CfgNode, model: OcclusionAnomalyRCNN) -> None:
        self.model, self.image_format = model.eval(), cfg.INPUT.FORMAT

    @classmethod
    def load(cls, folder: Path, manifest: Manifest, device: str | None = None) -> "TorchRuntime":
        return cls.load_network(folder, manifest.categories, manifest.calibration.threshold, device)

    @classmethod
    def load_network(
        cls, folder: Path, categories: Sequence[str], threshold: float = 0.0, device: str | None = None
    ) -> "TorchRuntime":
        cfg = load_config(folder / CONFIG, ["OCCLUSION_ANOMALY.VERDICT.THRESHOLD", float(threshold)])
        if len(categories) != cfg.MODEL.ROI_HEADS.NUM_CLASSES:
            raise FileError(folder, f"it names {len(categories)} classes, but has {cfg.MODEL.ROI_HEADS.NUM_CLASSES}")
        cfg = on_available_device(cfg, device)
        with torch.random.fork_rng(devices=[]):
            model = build_model(cfg)
        try:
            weights = load((folder / WEIGHTS).read_bytes())
            if not all(value.isfinite().all() for value in weights.values()):
                raise InputError("some are not finite numbers")
            model.load_state_dict(weights)
        except (OSError, SafetensorError, RuntimeError, InputError) as error:
            raise FileError(folder / WEIGHTS, f"the weights cannot be loaded: {error}") from None
        model.categories = list(categories)
        _fold_norms(model)
        return cls(cfg, model)

    def __call__(self, image: np.ndarray) -> list[Part]:
        return self.model.judge([{"image": to_tensor(image, self.image_format)}])[0]


def _fold_norms(model: nn.Module) -> None:
    for conv in model.modules():
        if isinstance(conv, Conv2d) and isinstance(norm := conv.norm, nn.BatchNorm2d | FrozenBatchNorm2d):
            statistics: Any = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
            conv.norm = None

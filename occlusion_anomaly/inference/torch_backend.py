"""Save a trained model, and run a saved one with PyTorch."""

from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from detectron2.modeling import build_model
from safetensors.torch import load, save
from torch import nn
from torch.nn.utils import fuse_conv_bn_weights

from ..config import dump_config, load_config
from ..errors import FileError, InputError
from ..io.manifest import Manifest
from ..io.model_folder import CONFIG, WEIGHTS, read_checked
from ..modeling import OcclusionAnomalyRCNN
from ..modeling.devices import on_available_device
from ..modeling.postprocessing_keys import without_postprocessing
from ..postprocessing.predictor import Predictor


def save_network(folder: Path, cfg: CfgNode, model: nn.Module) -> None:
    """Convolution kernels are stored as float16, which halves the folder. Norm statistics need float32's range."""
    cfg = without_postprocessing(cfg)
    cfg.defrost()
    cfg.merge_from_list(["MODEL.WEIGHTS", "", "OCCLUSION_ANOMALY.HEAD.WEIGHTS", "", "MODEL.DEVICE", "cuda"])
    del cfg.OCCLUSION_ANOMALY.SCENES["SEGMENTER"]  # it may be a path of this machine
    (folder / CONFIG).write_text(dump_config(cfg), encoding="utf-8")
    state = {key: value.half() if value.ndim > 1 else value for key, value in model.state_dict().items()}
    (folder / WEIGHTS).write_bytes(save({key: value.cpu().contiguous() for key, value in state.items()}))


def load_network(folder: Path, manifest: Manifest, device: str | None = None) -> tuple[CfgNode, OcclusionAnomalyRCNN]:
    """The saved model, for inference only."""
    cfg = on_available_device(load_config(folder / CONFIG, with_bases=False), device)
    weights = load(read_checked(folder, WEIGHTS, manifest))
    try:
        if len(manifest.categories) != cfg.MODEL.ROI_HEADS.NUM_CLASSES:
            raise InputError(f"it has {cfg.MODEL.ROI_HEADS.NUM_CLASSES} classes, not {len(manifest.categories)}")
        with torch.random.fork_rng(devices=[]):
            model = build_model(cfg)
        # Batch counts play no part in inference, and only Detectron2's main has them in frozen norms.
        counts = {key: value for key, value in model.state_dict().items() if "num_batches" in key}
        model.load_state_dict(counts | {key: value for key, value in weights.items() if "num_batches" not in key})
    except (RuntimeError, KeyError, ValueError, IndexError) as error:
        raise FileError(folder / CONFIG, f"it does not describe this model: {error}") from None
    _fold_norms(model)
    model.postprocessing, model.categories = manifest.postprocessing, manifest.categories
    return cfg, model.eval().requires_grad_(False)


def as_predictor(cfg: CfgNode, model: OcclusionAnomalyRCNN) -> Predictor:
    return Predictor(model.detect, model.image_scale, cfg.INPUT.FORMAT, model.postprocessing, model.categories)


def torch_predictor(folder: Path, manifest: Manifest, device: str | None = None) -> Predictor:
    return as_predictor(*load_network(folder, manifest, device))


def _fold_norms(model: nn.Module) -> None:
    for conv in model.modules():
        if isinstance(conv, Conv2d) and isinstance(norm := conv.norm, nn.BatchNorm2d | FrozenBatchNorm2d):
            statistics: Any = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
            conv.norm = None

"""Save a trained model, and run a saved one with PyTorch."""

import pickle
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from detectron2.modeling import build_model
from safetensors.torch import load
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from ..config import dump_config, load_config
from ..devices import on_available_device
from ..errors import FileError, InputError
from ..io.manifest import DEFAULT_FALSE_REJECT, UNMEASURED, WEIGHTS, Calibration, Manifest
from ..io.model_folder import CONFIG, checksums, read_checked
from ..modeling import OcclusionAnomalyRCNN
from ..modeling.postprocessing_keys import postprocessing_from_config, without_postprocessing
from ..postprocessing.detections import Detection
from ..postprocessing.predictor import Predictor

#: A trainer's checkpoint may have these among its hooks' states.
_NUMPY_NUMBERS: list[Any] = [np.float64(0).__reduce__()[0], np.dtype, type(np.dtype(float)), type(np.dtype(int))]


def save_network(folder: Path, cfg: CfgNode, model: nn.Module) -> None:
    """Convolution kernels are stored as float16, which halves the folder. Norm statistics need float32's range."""
    cfg = without_postprocessing(cfg)
    cfg.defrost()
    cfg.merge_from_list(["MODEL.WEIGHTS", "", "OCCLUSION_ANOMALY.HEAD.WEIGHTS", "", "MODEL.DEVICE", "cuda"])
    del cfg.OCCLUSION_ANOMALY.SCENES["SEGMENTER"]  # it may be a path of this machine
    (folder / CONFIG).write_text(dump_config(cfg), encoding="utf-8")
    state = {key: value.half() if value.ndim > 1 else value for key, value in model.state_dict().items()}
    torch.save({"model": {key: value.cpu().contiguous() for key, value in state.items()}}, folder / WEIGHTS)


def read_weights(folder: Path, manifest: Manifest) -> dict[str, Tensor]:
    """No code in the file is run. Formats 1 and 2 have a safetensors file."""
    data = read_checked(folder, manifest.weights, manifest)
    if manifest.weights.endswith(".safetensors"):
        return load(data)
    try:
        with torch.serialization.safe_globals(_NUMPY_NUMBERS):
            return torch.load(BytesIO(data), "cpu", weights_only=True)["model"]
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, OSError):
        raise FileError(folder / manifest.weights, "it is damaged, or holds more than tensors and numbers") from None


def uncalibrated_manifest(folder: Path, checkpoint: str) -> Manifest:
    """For a trainer's OUTPUT_DIR, from the config that it has."""
    cfg = load_config(folder / CONFIG, with_bases=False)
    if OcclusionAnomalyRCNN.__name__ != cfg.MODEL.META_ARCHITECTURE:
        raise FileError(folder / CONFIG, "it is no YAML config of an OcclusionAnomalyRCNN, so it gives no verdicts")
    names = cfg.OCCLUSION_ANOMALY.CLASS_NAMES or list(map(str, range(cfg.MODEL.ROI_HEADS.NUM_CLASSES)))
    calibration, postprocessing = Calibration(DEFAULT_FALSE_REJECT, "nothing", 0), postprocessing_from_config(cfg)
    return Manifest(names, postprocessing, calibration, UNMEASURED, checkpoint, sha256=checksums(folder, checkpoint))


def load_network(folder: Path, manifest: Manifest, device: str | None = None) -> tuple[CfgNode, OcclusionAnomalyRCNN]:
    """The saved model, for inference only."""
    cfg = on_available_device(load_config(folder / CONFIG, with_bases=False), device)
    cfg.MODEL.WEIGHTS = ""  # the caller has its manifest already
    weights = read_weights(folder, manifest)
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
    def detect(image: np.ndarray, *others: Any) -> list[Detection]:
        if not model.image_scale and cfg.INPUT.MIN_SIZE_TEST:  # as DefaultPredictor does
            resize = ResizeShortestEdge(cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)
            image = np.array(resize.get_transform(image).apply_image(image))
        return model.detect(image, *others)

    return Predictor(detect, model.image_scale, cfg.INPUT.FORMAT, model.postprocessing, model.categories)


def torch_predictor(folder: Path, manifest: Manifest, device: str | None = None) -> Predictor:
    return as_predictor(*load_network(folder, manifest, device))


def _fold_norms(model: nn.Module) -> None:
    for conv in model.modules():
        if isinstance(conv, Conv2d) and isinstance(norm := conv.norm, nn.BatchNorm2d | FrozenBatchNorm2d):
            statistics: Any = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
            conv.norm = None

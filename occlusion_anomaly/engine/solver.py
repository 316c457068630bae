"""The optimizer, and the handling of batch norm that small batches need."""

import torch
from detectron2.config import CfgNode
from detectron2.layers import CNNBlockBase
from detectron2.solver import build_optimizer as build_sgd
from torch import nn

from ..errors import InputError


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    node = cfg.OCCLUSION_ANOMALY.SOLVER
    if node.OPTIMIZER == "SGD":
        return build_sgd(cfg, model)
    if node.OPTIMIZER != "AdamW":
        raise InputError(f"OCCLUSION_ANOMALY.SOLVER.OPTIMIZER must be SGD or AdamW, not {node.OPTIMIZER!r}")
    trunk = {
        parameter for module in model.modules() if isinstance(module, CNNBlockBase) for parameter in module.parameters()
    }
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in model.parameters():
        if parameter.requires_grad:
            rate = cfg.SOLVER.BASE_LR * (node.TRUNK_LR_FACTOR if parameter in trunk else 1)
            groups.setdefault((rate, cfg.SOLVER.WEIGHT_DECAY * (parameter.ndim > 1)), []).append(parameter)
    settings = [{"params": each, "lr": rate, "weight_decay": decay} for (rate, decay), each in groups.items()]
    return torch.optim.AdamW(settings, betas=(0.9, 0.99), fused=True)


def freeze_norm_statistics(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eval()


def on_available_device(cfg: CfgNode, device: str | None = None) -> CfgNode:
    """A copy of ``cfg`` that runs on ``device`` if one is named, else on the CPU unless there is CUDA."""
    cfg = cfg.clone()
    cfg.defrost()
    if device is None:
        device = cfg.MODEL.DEVICE if torch.cuda.is_available() or cfg.MODEL.DEVICE != "cuda" else "cpu"
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"the device {device!r} cannot be used: {error}") from None
    cfg.MODEL.DEVICE = device
    cfg.SOLVER.AMP.ENABLED &= device.startswith("cuda")
    return cfg

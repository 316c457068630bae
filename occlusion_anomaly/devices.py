"""What the machine that runs a model can do."""

import torch
from detectron2.config import CfgNode

from .errors import InputError


def cpu_has_bfloat16() -> bool:
    """Without these instructions bfloat16 is emulated, and slower than float32."""
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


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

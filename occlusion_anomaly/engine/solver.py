"""The optimizer, and the handling of batch norm that small batches need."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver import build_optimizer as build_sgd
from detectron2.solver.build import maybe_add_gradient_clipping
from torch import Tensor, nn

from ..devices import cpu_has_bfloat16
from ..errors import InputError

BLOCK_ROWS = 128


class Muon(torch.optim.AdamW):
    """Groups marked ``orthogonal`` step along their momentum with its singular values made equal; others as AdamW.

    The method is that of Jordan et al. (2024). torch's own Muon takes no convolution kernels.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"] if group["orthogonal"] else ():
                state = self.state[parameter]
                if not state:
                    state.update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))
                momentum = state["momentum"].lerp_(parameter.grad, 0.1)
                rows = parameter.grad.lerp(momentum, 0.9).permute(0, 2, 3, 1)
                update = _orthogonalised(rows.flatten(1)).reshape(rows.shape).permute(0, 3, 1, 2)
                size = 0.2 * max(len(rows), rows[0].numel()) ** 0.5  # about that of AdamW's steps
                parameter.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"] * size)
                parameter.grad = None
        return super().step(closure)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Four Newton-Schulz steps. Their cost grows with the square of the rows, so many rows are taken in blocks."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    if len(matrix) > BLOCK_ROWS:
        return torch.cat([_orthogonalised(block) for block in matrix.split(BLOCK_ROWS)])
    matrix = matrix / (matrix.norm() + 1e-12)
    if matrix.is_cuda or cpu_has_bfloat16():
        matrix = matrix.bfloat16()
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix.float()


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    name = cfg.OCCLUSION_ANOMALY.SOLVER.OPTIMIZER
    if name == "SGD":
        return build_sgd(cfg, model)
    if name not in ("AdamW", "Muon"):
        raise InputError(f"OCCLUSION_ANOMALY.SOLVER.OPTIMIZER must be SGD, AdamW or Muon, not {name!r}")
    hidden = {each.weight for each in model.modules() if isinstance(each, nn.Conv2d) and each.bias is None}
    factor = cfg.OCCLUSION_ANOMALY.SOLVER.RESNET_LR_FACTOR
    groups: dict[tuple[bool, float, float], list[nn.Parameter]] = {}
    for key, parameter in model.named_parameters():
        if parameter.requires_grad:
            # A ResNet that learns more slowly is not orthogonalised either, which would take longer than its pass.
            in_resnet = factor != 1 and key.startswith("backbone.bottom_up.")
            decay, rate = cfg.SOLVER.WEIGHT_DECAY * (parameter.ndim > 1), cfg.SOLVER.BASE_LR * factor**in_resnet
            groups.setdefault((parameter in hidden and not in_resnet, decay, rate), []).append(parameter)
    names = ("orthogonal", "weight_decay", "lr")
    settings = [{"params": each, **dict(zip(names, values, strict=True))} for values, each in groups.items()]
    optimizer = maybe_add_gradient_clipping(cfg, Muon if name == "Muon" else torch.optim.AdamW)
    fused = name == "AdamW" or None  # False would turn the foreach kernels off too
    return optimizer(settings, cfg.SOLVER.BASE_LR, betas=(0.9, 0.99), fused=fused)


def freeze_norm_statistics(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eval()

"""Small pieces that the networks share."""

from collections.abc import Sequence

import torch
from detectron2.layers import Conv2d
from torch import nn
from torch.nn import functional as F


def conv_block(in_channels: int, out_channels: int, size: int = 3, dilation: int = 1) -> Conv2d:
    """Convolution, batch norm, ReLU."""
    padding = dilation * (size // 2)
    norm = nn.BatchNorm2d(out_channels)
    return Conv2d(
        in_channels, out_channels, size, padding=padding, dilation=dilation, bias=False, norm=norm, activation=F.relu_
    )


class Normalise(nn.Module):
    """(N, H, W, 3) uint8 -> (N, 3, H, W) float, channels last."""

    mean: torch.Tensor
    gain: torch.Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(list(mean), dtype=torch.float32).view(1, -1, 1, 1), persistent=False)
        self.register_buffer("gain", 1 / torch.tensor(list(std)).view(1, -1, 1, 1), persistent=False)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return (pixels.permute(0, 3, 1, 2).float() - self.mean) * self.gain


class TopDown(nn.Module):
    """Merge a coarse feature map into one of twice its resolution."""

    def __init__(self, coarse_channels: int, fine_channels: int, out_channels: int) -> None:
        super().__init__()
        self.coarse = nn.Conv2d(coarse_channels, out_channels, 1, bias=False)
        self.fine = nn.Conv2d(fine_channels, out_channels, 1, bias=False)
        self.output = conv_block(out_channels, out_channels)

    def forward(self, coarse: torch.Tensor, fine: torch.Tensor) -> torch.Tensor:
        return self.output(self.fine(fine) + F.interpolate(self.coarse(coarse), scale_factor=2))


class OutputLayer(nn.Conv2d):
    """A last 1x1 layer. It stays in float32 under autocast: bfloat16 has too few digits for scores and offsets."""

    def __init__(self, in_channels: int, bias: torch.Tensor) -> None:
        super().__init__(in_channels, len(bias), 1)
        nn.init.normal_(self.weight, std=0.01)
        self.bias = nn.Parameter(bias.float())

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return super().forward(features.float())

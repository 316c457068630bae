"""Channel pruning: ResNet-18's weights for a narrower network, fitted to the images that it will see.

One kind of part excites few of ImageNet's features. Each layer keeps the channels that tell most about the others, and
its kernel is fitted by least squares to give what the wide layer gave. Features are (N, C, H, W).
"""

from collections.abc import Sequence

import torch
from detectron2.layers import Conv2d
from torch import Tensor
from torch.nn import functional as F

from .backbone import shallow_resnet

MAX_SAMPLES = 20_000  # places that a kernel is fitted on
RIDGE = 0.02


def _samples(features: Tensor, most: int) -> Tensor:
    """(places, C), without their mean. Features of one size give the same places."""
    rows = features.permute(0, 2, 3, 1).flatten(0, 2)
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:most]]
    return rows - rows.mean(0)


def most_telling(features: Tensor, count: int) -> Tensor:
    """The indices of some channels. Each varies most once those before it are regressed out."""
    rest, chosen = _samples(features, MAX_SAMPLES // 5).T, []
    left = torch.ones(len(rest), dtype=torch.bool)
    for _ in range(count):
        chosen.append(int(torch.where(left, rest.norm(dim=1), -1).argmax()))
        unit, left[chosen[-1]] = F.normalize(rest[chosen[-1]], dim=0), False
        rest = rest - torch.outer(rest @ unit, unit)
    return torch.tensor(sorted(chosen))


def _fit(layer: Conv2d, inputs: Tensor, wanted: Tensor, wide: Conv2d) -> None:
    """Its kernel gets the size of the ``wide`` one's, since under batch norm that sets how fast it learns."""
    patches = F.unfold(inputs, layer.kernel_size, 1, layer.padding, layer.stride).unflatten(2, wanted.shape[2:])
    x, y = _samples(patches, MAX_SAMPLES), _samples(wanted, MAX_SAMPLES)
    gram = (x.T @ x).double()
    ridge = (RIDGE * gram.diag().mean() + 1e-6) * torch.eye(len(gram))
    kernel = torch.linalg.solve(gram + ridge, (x.T @ y).double()).T.float()
    size = wide.weight.square().mean().sqrt() * len(gram) ** 0.5
    layer.weight.copy_((F.normalize(kernel, dim=1) * size).reshape(layer.weight.shape))
    layer.norm.weight.copy_((x @ kernel.T).std(0))
    layer.norm.bias.copy_(wanted.mean((0, 2, 3)))


@torch.no_grad()
def pruned(weights: dict[str, Tensor], blocks: Sequence[int], width: float, pixels: Tensor) -> dict[str, Tensor]:
    """The state of a `shallow_resnet`. ``weights`` are a ResNet-18's, and ``pixels`` a batch of normalised images."""
    teacher, student = shallow_resnet(blocks), shallow_resnet(blocks, width)
    teacher.load_state_dict({key: weights[key] for key in teacher.state_dict()})
    full = teacher.stem(pixels)
    kept = most_telling(full, student.stem.out_channels)
    student.stem.load_state_dict({k: v[kept] if v.ndim else v for k, v in teacher.stem.state_dict().items()})
    own = student.stem(pixels)
    for stages in zip(teacher.stages, student.stages, strict=True):
        for wide, narrow in zip(*stages, strict=True):
            inner, shortcut = wide.conv1(full), wide.shortcut(full) if wide.shortcut else full
            _fit(narrow.conv1, own, inner[:, most_telling(inner.relu(), narrow.out_channels)], wide.conv1)
            total = wide.conv2(inner.relu()) + shortcut
            if wide.shortcut:
                kept = most_telling(total.relu(), narrow.out_channels)
                _fit(narrow.shortcut, own, shortcut[:, kept], wide.shortcut)
            residual = total[:, kept] - (narrow.shortcut(own) if wide.shortcut else own)
            _fit(narrow.conv2, narrow.conv1(own).relu(), residual, wide.conv2)
            full, own = total.relu(), narrow(own)
    return student.state_dict()

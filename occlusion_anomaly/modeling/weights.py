"""``timm://`` paths for MODEL.WEIGHTS, and the check that loaded weights fit the model."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from detectron2.utils.file_io import PathManager
from iopath.common.file_io import PathHandler
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from ..errors import FileError, InputError
from ..io.pretrained import pretrained_folder

TIMM_PREFIX, DEEPENED = "timm://", "@101"
RESNET_KEY = re.compile(r"backbone\.(bottom_up\.)?(stem|res\d)\.")
#: Their shape follows the classes, by their number or their size, so fine-tuning on other classes starts them anew.
CLASS_LAYER = re.compile(
    r"\.(cls_score|bbox_pred|mask_head\.predictor|network\.classifier)\.|^proposal_generator\.predictor\.|_position$"
)


def timm_weights(source: str) -> dict[str, Tensor]:
    """A timm ResNet under Detectron2's names. ``source`` is ``timm://NAME`` or ``timm:///file/or/folder``.

    With ``@101`` at its end, a ResNet-50 is deepened to a ResNet-101.
    """
    if source.endswith(DEEPENED):
        return _deepened(timm_weights(source.removesuffix(DEEPENED)))
    path = name = source.removeprefix("timm:").removeprefix("//")
    if os.path.isabs(name):
        path = os.path.join(name, "model.safetensors") if os.path.isdir(name) else name
    else:
        path = str(pretrained_folder(f"timm/{name}", ["model.safetensors"], "--weights") / "model.safetensors")
    if not os.path.isfile(path):
        raise FileError(path, "no such weights file")
    try:
        return {_renamed(key): value for key, value in load_file(path).items() if not key.startswith("fc.")}
    except SafetensorError as error:
        raise FileError(path, f"not a safetensors file: {error}") from None


def _deepened(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The 17 new blocks of res4 are copies that add nothing yet. Norms are frozen, so it is the kernel that is zero."""
    added = {}
    for block in range(6, 23):
        prefix = f"res4.{1 + block % 5}."
        own = {key.removeprefix(prefix): value.clone() for key, value in weights.items() if key.startswith(prefix)}
        for key, value in own.items():
            is_output = key in ("conv3.weight", "conv3.norm.bias", "conv3.norm.running_mean")
            added[f"res4.{block}.{key}"] = value.zero_() if is_output else value
    return added | weights


def _renamed(key: str) -> str:
    key = re.sub(r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}", key)
    key = re.sub(r"^(conv1|bn1)", r"stem.\1", key)
    key = re.sub(r"bn(\d)", r"conv\1.norm", key)
    return key.replace("downsample.0", "shortcut").replace("downsample.1", "shortcut.norm")


def save_backbone(weights: dict[str, Tensor], path: Path) -> str:
    """Write ResNet weights as a checkpoint whose keys Detectron2 matches to the backbone by their endings."""
    torch.save({"model": weights, "matching_heuristics": True}, path)
    return str(path)


class TimmHandler(PathHandler):
    """Lets every Detectron2 checkpointer, DefaultTrainer's too, read ``timm://`` paths."""

    def _get_supported_prefixes(self) -> list[str]:
        return ["timm:/"]  # Detectron2's main shortens timm:///path to timm:/path

    def _get_local_path(self, path: str, force: bool = False, **kwargs: Any) -> str:
        self._folder = TemporaryDirectory()  # lives until the next call
        return save_backbone(timm_weights(path), Path(self._folder.name, "backbone.pth"))


PathManager.register_handler(TimmHandler(), allow_override=True)


def check_fit(model: nn.Module, missing: Collection[str], unexpected: Collection[str]) -> None:
    """Raise where Detectron2 would warn. It reports a weight of the wrong shape as missing.

    A checkpoint may lack whole heads, and layers that depend on the classes: training fills those.
    """

    def piece(key: str) -> str:
        return "backbone's ResNet" if RESNET_KEY.match(key) else ".".join(key.split(".")[: 1 + key.startswith("roi_")])

    keys = [key for key in model.state_dict() if not CLASS_LAYER.search(key) and "num_batches" not in key]
    # Frozen batch norm makes up the statistics that a checkpoint lacks, so they prove nothing.
    loaded = {piece(key) for key in keys if key not in missing and "running_" not in key}
    if misfits := [key for key in keys if key in missing and (RESNET_KEY.match(key) or piece(key) in loaded)]:
        raise InputError(
            f"the weights do not fit: {len(misfits)} are missing or of another shape, such as {misfits[0]}"
        )
    own = tuple(f"{name}." for name, _ in model.named_children())
    if extra := [key for key in unexpected if key.startswith(own) and not re.search("cell_anchors|num_batches", key)]:
        raise InputError(f"the weights are of another model: {len(extra)} have no place here, such as {extra[0]}")

"""SAM 2.1 as a promptable segmenter: from a box around a part to its mask. Only training needs it.

Parts are turned level and laid side by side, so that one pass through the network serves several.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import cv2
import numpy as np

from ...errors import FileError
from ...io.pretrained import pretrained_folder
from ...structures import poses
from ...structures.boxes import OrientedBox
from ...structures.regions import Region

DEFAULT_SEGMENTER = "facebook/sam2.1-hiera-tiny"
SIDE = 512  # of the network's input; half its usual size loses little on parts that fill their tile
CELL = 4  # input pixels per mask pixel
MIN_TILES, MAX_PER_SIDE = 3, 4
MAX_ZOOM = 2.0
MARGIN = 0.1  # around a box, in its lengths
MEAN, STD = np.array([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]], np.float32)


class Prompt(NamedTuple):
    surroundings: Region  #: BGR pixels, in their place in the photo
    box: OrientedBox


class Extent(NamedTuple):
    mask: Region
    tolerance: float  #: how exact its outline can be, in pixels


class Segmenter:
    def __init__(self, weights: str = DEFAULT_SEGMENTER, device: str = "cpu") -> None:
        """``weights`` is a name on the Hugging Face hub, or a folder with its files. They load on first use."""
        self.weights, self.device = weights, device

    @cached_property
    def _model(self) -> Any:
        folder = pretrained_folder(self.weights, ["config.json", "model.safetensors"], "--segmenter")
        import torch
        import transformers

        transformers.logging.set_verbosity_error()  # the checkpoint also holds the video model's layers
        transformers.logging.disable_progress_bar()
        try:
            config: Any = transformers.Sam2Config.from_pretrained(folder)
            config.prompt_encoder_config.image_size = SIDE
            config.vision_config.backbone_config.image_size = [SIDE, SIDE]
            config.vision_config.backbone_feature_sizes = [[SIDE // stride] * 2 for stride in (4, 8, 16)]
            with torch.random.fork_rng(devices=[]):
                loaded: Any = transformers.Sam2Model.from_pretrained(folder, config=config, output_loading_info=True)
        except Exception as error:  # transformers, safetensors and the JSON reader each raise their own
            raise FileError(folder, f"not the files of a SAM 2.1 model: {error}") from None
        model, info = loaded
        if info["missing_keys"]:
            raise FileError(folder, f"not the files of a SAM 2.1 model: it lacks {min(info['missing_keys'])}")
        return model.to(self.device).eval()

    def __call__(self, prompts: Sequence[Prompt]) -> Iterator[Extent]:
        """The boxes should be of about one size."""
        if not prompts:
            return
        length, width = np.median([(each.box.length, each.box.width) for each in prompts], axis=0)
        columns, rows = _grid(np.add((length, width), 2 * MARGIN * length))
        for start in range(0, len(prompts), columns * rows):
            yield from self._segment(prompts[start : start + columns * rows], columns, rows)

    def _segment(self, prompts: Sequence[Prompt], columns: int, rows: int) -> Iterator[Extent]:
        import torch

        from ...devices import cpu_has_bfloat16

        size = width, height = SIDE // columns // CELL * CELL, SIDE // rows // CELL * CELL
        mosaic, boxes, tiles = np.zeros((SIDE, SIDE, 3), np.uint8), [], []
        for index, (pixels, box) in enumerate(prompts):
            x, y = index % columns * width, index // columns * height
            zoom = min(np.divide(size, np.add((box.length, box.width), 2 * MARGIN * box.length)))
            to_photo = poses.crop_to_image(box.pose, size, zoom * box.length)
            to_tile = np.linalg.inv(to_photo) @ poses.translation(pixels.x, pixels.y)
            sharp = pixels.pixels if zoom > 0.7 else cv2.GaussianBlur(pixels.pixels, (0, 0), 0.4 / zoom)
            mosaic[y : y + height, x : x + width] = poses.warp(sharp, to_tile, size, border=cv2.BORDER_REPLICATE)
            centre, reach = np.array([x + width / 2, y + height / 2]), np.multiply((box.length, box.width), zoom / 2)
            boxes.append([*(centre - reach), *(centre + reach)])
            tiles.append((np.s_[y : y + height, x : x + width], to_photo, CELL / zoom))
        image = torch.from_numpy((mosaic[..., ::-1] - MEAN) / STD).permute(2, 0, 1)[None].to(self.device)
        corners = torch.tensor([boxes], dtype=torch.float32, device=self.device)
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=cpu_has_bfloat16()):
            logits = self._model(pixel_values=image, input_boxes=corners, multimask_output=False).pred_masks[0, :, 0]
        for own, (tile, to_photo, tolerance) in zip(logits.float().cpu().numpy(), tiles, strict=True):
            soft = Region(0, 0, cv2.resize(own, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)[tile]).warped(to_photo)
            yield Extent(Region(soft.x, soft.y, soft.pixels > 0).tight(), tolerance)


def _grid(tile: np.ndarray) -> tuple[int, int]:
    """The columns and rows that show a ``tile`` (length, width) largest, short of enlarging it to no purpose."""
    grids = [grid for grid in product(range(1, MAX_PER_SIDE + 1), repeat=2) if math.prod(grid) >= MIN_TILES]
    columns, rows = max(grids, key=lambda grid: (min(MAX_ZOOM, *(SIDE / (tile * grid))), math.prod(grid)))
    return columns, rows

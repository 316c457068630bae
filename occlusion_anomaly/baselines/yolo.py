"""Ultralytics' YOLO networks as a Detectron2 meta-architecture, so that they train on our scenes with our trainer.

Only the networks and their loss are used. Ultralytics' own trainer, which downloads and reports usage, never runs.
"""

import os
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import cv2
import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import nms
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_convert

from ..devices import cpu_has_bfloat16
from ..errors import InputError
from ..structures.parts import VERDICTS

SCORE_THRESH, NMS_THRESH, MAX_DETECTIONS = 0.25, 0.7, 300  # Ultralytics' defaults


def _yolov2() -> dict[str, Any]:
    """Darknet-19 and the passthrough layer, in Ultralytics' notation: [from, repeats, module, arguments]."""
    body: list[list[Any]] = []
    for stage, (channels, depth) in enumerate(((32, 1), (64, 1), (128, 3), (256, 3), (512, 5), (1024, 5))):
        if stage:
            body.append([-1, 1, "nn.MaxPool2d", [2, 2]])
        body += [[-1, 1, "Conv", [channels // 2, 1] if i % 2 else [channels, 3]] for i in range(depth)]
    fine = len(body) - 7  # the last layer at stride 16
    head = [[-1, 1, "Conv", [1024, 3]], [-1, 1, "Conv", [1024, 3]], [fine, 1, "Conv", [64, 1]], [-1, 1, "Focus", [256]]]
    head += [[[-1, len(body) + 1], 1, "Concat", [1]], [-1, 1, "Conv", [1024, 3]]]
    # YOLOv2 gives five boxes a cell, and this head one, which two crossing parts would have to share. So it gets four.
    head += [[-1, 1, "nn.ConvTranspose2d", [256, 2, 2, 0]], [[-1], 1, "Detect", ["nc"]]]
    return {"backbone": body, "head": head}


def ultralytics_tasks() -> Any:
    """Its module of networks, with its analytics off."""
    os.environ["YOLO_OFFLINE"] = "true"
    # Importing it would otherwise limit OpenCV, OpenVINO and every child process to one thread.
    os.environ.setdefault("OMP_NUM_THREADS", str(torch.get_num_threads()))
    threads = cv2.getNumThreads()
    try:
        return import_module("ultralytics.nn.tasks")
    except ImportError as error:
        raise InputError(f"the YOLO baselines need Ultralytics ({error}): pip install '.[baselines]'") from None
    finally:
        cv2.setNumThreads(threads)


def _build_network(version: int, width: float, outputs: int) -> Any:
    tasks = ultralytics_tasks()
    if version not in (2, 3):
        raise InputError(f"OCCLUSION_ANOMALY.YOLO.VERSION must be 2 or 3, not {version}")
    layout = _yolov2() if version == 2 else tasks.yaml_model_load("yolov3.yaml")
    network = tasks.DetectionModel({**layout, "nc": outputs, "width_multiple": width}, verbose=False)
    network.args = import_module("ultralytics.cfg").get_cfg()  # the loss's weights
    return network


@META_ARCH_REGISTRY.register()
class UltralyticsYOLO(nn.Module):
    """Its head has no objectness, so nothing can be found yet unclassified. Defective parts are a class of their own.

    Takes RGB. Gives boxes, scores, classes, verdicts and anomaly scores, but no masks.
    """

    @configurable
    def __init__(self, *, network: Any, num_classes: int, image_scale: float = 0.0, cpu_bfloat16: bool = True) -> None:
        super().__init__()
        self.network, self.num_classes, self.image_scale = network, num_classes, image_scale
        self.network.to(memory_format=torch.channels_last)
        self.cpu_bfloat16 = cpu_bfloat16 and cpu_has_bfloat16()

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        node, num_classes = cfg.OCCLUSION_ANOMALY, cfg.MODEL.ROI_HEADS.NUM_CLASSES
        return {
            "network": _build_network(node.YOLO.VERSION, node.YOLO.WIDTH, num_classes + 1),
            "num_classes": num_classes,
            "image_scale": node.PARTS.IMAGE_SCALE,
            "cpu_bfloat16": node.CPU_BFLOAT16,
        }

    def forward(self, batched_inputs: Sequence[dict[str, Any]]) -> Any:
        device = next(self.parameters()).device
        images = [each["image"].to(device) / 255 for each in batched_inputs]
        if self.image_scale and not self.training:
            wanted = [[round(each[side] * self.image_scale) for side in ("height", "width")] for each in batched_inputs]
            scaled = zip(images, wanted, strict=True)
            images = [F.interpolate(image[None], size, mode="bilinear", antialias=True)[0] for image, size in scaled]
        sizes = [image.shape[1:] for image in images]
        # A black margin would be taken for a part.
        padded = [F.pad(image, (0, -image.shape[2] % 32, 0, -image.shape[1] % 32), "replicate") for image in images]
        batch = ImageList.from_tensors(padded)
        pixels = batch.tensor.contiguous(memory_format=torch.channels_last)
        if self.training:
            with torch.autocast("cpu", torch.bfloat16, enabled=self.cpu_bfloat16):
                raw = self.network(pixels)
            raw = {key: value.float() if isinstance(value, Tensor) else value for key, value in raw.items()}
            labels = self._labels([each["instances"].to(device) for each in batched_inputs], pixels)
            return {"loss_yolo": self.network.loss(labels, raw)[0].sum() / len(pixels)}
        outputs = zip(self.network(pixels)[0], sizes, batched_inputs, strict=True)
        return [{"instances": self._detections(*each)} for each in outputs]

    def _labels(self, targets: Sequence[Instances], pixels: Tensor) -> dict[str, Tensor]:
        boxes = box_convert(torch.cat([each.gt_boxes.tensor for each in targets]), "xyxy", "cxcywh")
        return {
            "batch_idx": torch.cat([torch.full_like(each.gt_classes, i) for i, each in enumerate(targets)]),
            "cls": torch.cat([each.gt_classes.masked_fill(each.gt_defective, self.num_classes) for each in targets]),
            "bboxes": boxes / boxes.new_tensor([pixels.shape[3], pixels.shape[2]] * 2),
        }

    def _detections(self, output: Tensor, size: tuple[int, int], inputs: dict[str, Any]) -> Instances:
        """``output`` is (4 + classes + 1, anchors): centre and size, then the probability of each class."""
        good, classes = output[4:-1].max(0)
        anomaly_scores = output[-1].logit(eps=1e-7) - good.logit(eps=1e-7)
        found = Instances(
            (inputs["height"], inputs["width"]),
            pred_boxes=Boxes(box_convert(output[:4].T, "cxcywh", "xyxy")),
            scores=(good + output[-1]).clamp(max=1),
            pred_classes=classes,
            anomaly_scores=anomaly_scores,
            pred_verdicts=torch.where(anomaly_scores <= 0, VERDICTS.index("good"), VERDICTS.index("defective")),
        )
        found = found[found.scores > SCORE_THRESH]
        found.pred_boxes.scale(inputs["width"] / size[1], inputs["height"] / size[0])
        found.pred_boxes.clip(found.image_size)
        return found[nms(found.pred_boxes.tensor, found.scores, NMS_THRESH)[:MAX_DETECTIONS]]

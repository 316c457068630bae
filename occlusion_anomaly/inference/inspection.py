"""The result for one image, and its forms for other libraries."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from ..errors import InputError
from ..io.labels.coco_export import to_coco
from ..structures.parts import Part
from ..structures.regions import RegionList
from ..visualization.overlay import draw_parts

if TYPE_CHECKING:
    from detectron2.structures import Instances


@dataclass(frozen=True)
class Inspection:
    """The parts of one image, surest first."""

    file_name: str
    width: int = 0
    height: int = 0
    parts: list[Part] = field(default_factory=list)
    error: str | None = None  #: only from the methods of `Inspector` that judge many images
    image: np.ndarray | None = field(default=None, repr=False, compare=False)  #: BGR; not a copy of a given array
    measures: dict[str, Any] = field(default_factory=dict)  #: its light, scale and blur, against the model's photos

    @property
    def ok(self) -> bool:
        """The image was judged, it shows a part, and every part in it is good."""
        return not self.error and {part.verdict for part in self.parts} == {"good"}

    def to_json(self) -> dict[str, Any]:
        """This image's entry in results.json."""
        about = {"error": self.error} if self.error else {"width": self.width, "height": self.height}
        measures = {"measures": self.measures} if self.measures else {}
        parts = [part.to_json() for part in self.parts]
        return {"file_name": self.file_name, **about, "ok": self.ok, **measures, "parts": parts}

    def to_coco(self) -> dict[str, Any]:
        """A COCO labels file's content, with polygons that a labelling tool can edit."""
        return to_coco([self.to_json()])

    def to_instances(self) -> "Instances":
        """Detectron2's Instances, with the fields that OcclusionAnomalyRCNN gives."""
        from ..structures.instances import parts_to_instances

        return parts_to_instances(self.parts, (self.width, self.height))

    def to_supervision(self) -> Any:
        """``supervision.Detections``, with ``class_name``, ``verdict`` and ``anomaly_score`` in its ``data``."""
        import supervision

        def column(name: str, dtype: type) -> np.ndarray:
            return np.array([getattr(part, name) for part in self.parts], dtype)

        boxes = column("bbox", float).reshape(-1, 4)
        return supervision.Detections(
            xyxy=np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]),
            mask=RegionList(part.region for part in self.parts).to_masks(self.width, self.height),
            confidence=column("score", float),
            class_id=column("category_id", int),
            data={
                "class_name": column("category", str),
                "verdict": column("verdict", str),
                "anomaly_score": column("anomaly_score", float),
            },
        )

    def plot(self) -> np.ndarray:
        """A BGR copy of the image, at most 1600 pixels a side, with each part coloured by its verdict."""
        if self.image is None:
            raise InputError(f"{self.file_name} cannot be drawn: {self.error}")
        return draw_parts(self.image, self.parts)

    def _repr_png_(self) -> bytes | None:
        """What a notebook shows."""
        return None if self.image is None else cv2.imencode(".png", self.plot())[1].tobytes()

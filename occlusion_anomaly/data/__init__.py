"""Cut-outs, damage, rotation, paste, mappers and dataset registration."""

from typing import TYPE_CHECKING

from ..lazy import lazy_names

if TYPE_CHECKING:
    from .build import build_mapper, measure_parts
    from .datasets import dataset_records, register_dataset
    from .mapper import DonorPool, InferenceMapper, RotatePasteMapper
    from .paste import Paste, RandomPaste
    from .rotation import Rotation, StepRotation
    from .scenes import SceneMapper

__all__ = [
    "DonorPool",
    "InferenceMapper",
    "Paste",
    "RandomPaste",
    "RotatePasteMapper",
    "Rotation",
    "SceneMapper",
    "StepRotation",
    "build_mapper",
    "dataset_records",
    "measure_parts",
    "register_dataset",
]
__getattr__ = lazy_names(
    __name__,
    {
        ".build": ["build_mapper", "measure_parts"],
        ".datasets": ["dataset_records", "register_dataset"],
        ".mapper": ["DonorPool", "InferenceMapper", "RotatePasteMapper"],
        ".paste": ["Paste", "RandomPaste"],
        ".rotation": ["Rotation", "StepRotation"],
        ".scenes": ["SceneMapper"],
    },
)

"""Cut-outs, synthetic defects, rotation, paste, mappers and dataset registration."""

from typing import TYPE_CHECKING

from ..lazy_imports import lazy_names

if TYPE_CHECKING:
    from .build import build_mapper, measure_parts
    from .datasets.catalog import dataset_records, register_dataset
    from .mapper import DonorPool, InferenceMapper, RotatePasteMapper
    from .scene_mapper import SceneMapper
    from .synthesis.paste import Paste, RandomPaste
    from .synthesis.rotation import Rotation, StepRotation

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
        ".datasets.catalog": ["dataset_records", "register_dataset"],
        ".mapper": ["DonorPool", "InferenceMapper", "RotatePasteMapper"],
        ".synthesis.paste": ["Paste", "RandomPaste"],
        ".synthesis.rotation": ["Rotation", "StepRotation"],
        ".scene_mapper": ["SceneMapper"],
    },
)

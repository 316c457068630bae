"""Find every part in a pile and call it good, defective, hidden or unsure, from photos of good parts alone."""

from typing import TYPE_CHECKING

from .errors import InputError
from .lazy_imports import lazy_names

if TYPE_CHECKING:
    from .config import add_occlusion_anomaly_config, config_file
    from .deploy.export import export
    from .engine.fit.run import fit
    from .engine.refine.run import refine
    from .inference.calibration import calibrate
    from .inference.inspection import Inspection
    from .inference.inspector import Inspector
    from .inference.tracking.track import TrackedPart
    from .structures.parts import VERDICTS, Part

__version__ = "0.1.0"
__all__ = [
    "VERDICTS",
    "InputError",
    "Inspection",
    "Inspector",
    "Part",
    "TrackedPart",
    "add_occlusion_anomaly_config",
    "calibrate",
    "config_file",
    "export",
    "fit",
    "refine",
]
__getattr__ = lazy_names(
    __name__,
    {
        ".config": ["add_occlusion_anomaly_config", "config_file"],
        ".inference.calibration": ["calibrate"],
        ".deploy.export": ["export"],
        ".engine.fit.run": ["fit"],
        ".engine.refine.run": ["refine"],
        ".inference": ["Inspection", "Inspector", "TrackedPart"],
        ".structures.parts": ["VERDICTS", "Part"],
    },
)

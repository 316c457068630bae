"""Find every part in a pile and call it good, defective or hidden, from photos of good parts alone."""

from typing import TYPE_CHECKING

from .errors import InputError
from .lazy import lazy_names

if TYPE_CHECKING:
    from .config import add_occlusion_anomaly_config, config_file
    from .engine.calibration import calibrate
    from .engine.export import export
    from .engine.fitting import fit
    from .inspection import Inspection, Inspector, TrackedPart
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
]
__getattr__ = lazy_names(
    __name__,
    {
        ".config": ["add_occlusion_anomaly_config", "config_file"],
        ".engine.calibration": ["calibrate"],
        ".engine.export": ["export"],
        ".engine.fitting": ["fit"],
        ".inspection": ["Inspection", "Inspector", "TrackedPart"],
        ".structures.parts": ["VERDICTS", "Part"],
    },
)

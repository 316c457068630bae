"""Find every part in a pile and call it good, defective or hidden, from photos of good parts alone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError
from .inspection import Inspection, Inspector
from .structures.parts import VERDICTS, Part

if TYPE_CHECKING:
    from .config import add_occlusion_anomaly_config, config_file
    from .engine.calibration import calibrate
    from .engine.fitting import fit

__version__ = "0.1.0"
__all__ = [
    "VERDICTS",
    "InputError",
    "Inspection",
    "Inspector",
    "Part",
    "add_occlusion_anomaly_config",
    "calibrate",
    "config_file",
    "fit",
]

# These need torch and Detectron2, which take seconds to import.
_LAZY = {
    "add_occlusion_anomaly_config": ".config",
    "config_file": ".config",
    "calibrate": ".engine.calibration",
    "fit": ".engine.fitting",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)

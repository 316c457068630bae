"""Judge images and video with a saved model. An exported one needs neither torch nor Detectron2."""

from .inspection import Inspection
from .inspector import Inspector
from .tracking.track import TrackedPart

__all__ = ["Inspection", "Inspector", "TrackedPart"]

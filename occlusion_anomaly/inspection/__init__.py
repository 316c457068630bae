"""Judge images with a saved model. Importing this needs neither torch nor Detectron2."""

from .inspector import Inspection, Inspector

__all__ = ["Inspection", "Inspector"]

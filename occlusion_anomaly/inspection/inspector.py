"""The one object that a program on the line needs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import FileError, InputError
from ..io.images import as_bgr, read_image
from ..io.model_folder import read_manifest
from ..io.sources import Frame
from ..structures.parts import Part


@dataclass(frozen=True)
class Inspection:
    """The parts of one image, surest first."""

    file_name: str
    width: int = 0
    height: int = 0
    parts: list[Part] = field(default_factory=list)
    error: str | None = None  #: only from `Inspector.inspect_frame`

    def to_json(self) -> dict[str, Any]:
        """This image's entry in results.json."""
        about = {"error": self.error} if self.error else {"width": self.width, "height": self.height}
        return {"file_name": self.file_name, **about, "parts": [part.to_json() for part in self.parts]}


class Inspector:
    """Find and judge the parts in images taken at the same pixels per millimetre as the model's photos.

    ``device`` is a torch device name. The default is CUDA where there is one.
    """

    def __init__(self, model: str | PathLike[str], device: str | None = None) -> None:
        self.folder = Path(model)
        self.manifest = read_manifest(self.folder)
        runtime = import_module("occlusion_anomaly.engine.runtime")  # torch is needed only from here on
        self._judge: Callable[[np.ndarray], list[Part]] = runtime.TorchRuntime.load(self.folder, self.manifest, device)

    def __call__(self, image: str | PathLike[str] | np.ndarray) -> Inspection:
        """``image`` is a path, or an array as OpenCV gives it: (H, W, 3) BGR or (H, W) grey.

        Raises InputError if it cannot be judged.
        """
        if isinstance(image, np.ndarray):
            return self._inspect("", as_bgr(image))
        if not isinstance(image, str | PathLike):
            raise InputError(f"an image is a path or a NumPy array, not {type(image).__name__}")
        path = Path(image)
        result = self.inspect_frame(Frame(path.name, read_image(path)))
        if result.error:
            raise FileError(path, result.error)
        return result

    def inspect_frame(self, frame: Frame) -> Inspection:
        """For batches: a frame that cannot be judged gives a result with an ``error``."""
        if frame.image is None:
            return Inspection(frame.name, error=frame.error)
        try:
            return self._inspect(frame.name, frame.image)
        except InputError as error:
            return Inspection(frame.name, error=str(error))

    def _inspect(self, name: str, image: np.ndarray) -> Inspection:
        return Inspection(name, image.shape[1], image.shape[0], self._judge(image))

"""The one object that a program on the line needs."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib import import_module
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np

from ..errors import FileError, InputError
from ..io.images import as_bgr, read_image
from ..io.model_folder import WEIGHTS, Manifest, read_manifest
from ..io.overlap import in_background
from ..io.sources import Source, list_sources
from ..io.video import VideoFrame
from ..judging.runtime import Runtime
from .conditions import check_parts, check_picture
from .exported import exported_runtime
from .inspection import Inspection
from .tracking import PATIENCE, TrackedPart, Tracker

logger = logging.getLogger(__name__)
RUNTIMES = ("openvino", "torch")


@dataclass(frozen=True)
class VideoStep:
    """One frame's result. The last step of a source has no ``frame``, and a ``result`` only if the source failed."""

    result: Inspection | None
    frame: VideoFrame | None = None
    ids: list[int] = field(default_factory=list)  #: of the result's parts
    finished: list[TrackedPart] = field(default_factory=list)
    dropped: int = 0  #: frames so far that came too fast to be judged


def load_runtime(folder: Path, manifest: Manifest, device: str | None = None, runtime: str | None = None) -> Runtime:
    if runtime not in (None, *RUNTIMES):
        raise InputError(f"the runtime must be one of {', '.join(RUNTIMES)}, not {runtime!r}")
    on_cpu = device in (None, "cpu")
    if runtime == "openvino" and not on_cpu:
        raise InputError(f"the openvino runtime runs on the CPU, not on {device}")
    if runtime == "openvino" or (runtime is None and on_cpu and manifest.graphs):
        return exported_runtime(folder, manifest)
    if WEIGHTS not in manifest.sha256:
        raise FileError(folder, "an exported model runs only with OpenVINO, on the CPU")
    return import_module("occlusion_anomaly.engine.runtime").torch_runtime(folder, manifest, device)


class Inspector:
    """Find and judge the parts in images taken at the same pixels per millimetre as the model's photos.

    The model's ONNX graphs run on the CPU with OpenVINO. ``device="cuda"`` or ``runtime="torch"`` runs its PyTorch
    weights instead, as does a model without graphs.
    """

    def __init__(self, model: str | PathLike[str], device: str | None = None, runtime: str | None = None) -> None:
        self.folder = Path(model)
        self.manifest = read_manifest(self.folder)
        self.runtime = load_runtime(self.folder, self.manifest, device, runtime)

    def __call__(self, image: str | PathLike[str] | np.ndarray) -> Inspection:
        """``image`` is a path, or an array as OpenCV gives it: (H, W, 3) BGR or (H, W) grey.

        Raises InputError if it cannot be read, or is so unlike the model's photos that it cannot be judged.
        """
        white_level = self.manifest.conditions.white_level
        if isinstance(image, np.ndarray):
            result = self._inspect("", as_bgr(image, white_level))
        elif isinstance(image, str | PathLike):
            result = self._inspect(Path(image).name, read_image(Path(image), white_level))
        else:
            raise InputError(f"an image is a path or a NumPy array, not {type(image).__name__}")
        if result.error:
            raise InputError(result.error) if isinstance(image, np.ndarray) else FileError(Path(image), result.error)
        return result

    def _inspect(self, name: str, image: np.ndarray) -> Inspection:
        try:
            check_picture(image, self.manifest.conditions, self.runtime.image_scale)
            parts = self.runtime(image)
            check_parts(image, parts, self.runtime)
        except (InputError, FloatingPointError) as error:
            return Inspection(name, error=str(error), image=image)
        return Inspection(name, image.shape[1], image.shape[0], parts, image=image)

    def inspect_images(self, sources: Iterable[Source]) -> Iterator[Inspection]:
        """The next images are decoded meanwhile. One that cannot be judged gives a result with an ``error``."""

        def read(source: Source) -> tuple[str, np.ndarray | FileError]:
            try:
                return source.name, read_image(str(source.location), self.manifest.conditions.white_level)
            except FileError as error:
                return source.name, error

        for name, image in in_background(read, sources):
            yield Inspection(name, error=image.cause) if isinstance(image, FileError) else self._inspect(name, image)

    def inspect_video(self, source: Source, frames: Iterable[VideoFrame]) -> Iterator[VideoStep]:
        """However ``frames`` end, the last step gives the parts that were still in view."""
        tracker, dropped, failure = Tracker(source.name), 0, None
        try:
            for index, frame in enumerate(frames):
                result = self._inspect(f"{source.name}#{frame.number:06d}", frame.image)
                ids, finished = tracker.update(result.parts, frame.number, frame.image)
                dropped = frame.number - index
                yield VideoStep(result, frame, ids, finished, dropped)
        except FileError as error:
            failure = Inspection(source.name, error=error.cause)
        yield VideoStep(failure, finished=tracker.finish(), dropped=dropped)

    def track(self, video: str | PathLike[str] | int, max_frames: int | None = None) -> Iterator[TrackedPart]:
        """Each part of a video file or a camera once, as soon as it has left the frame.

        Raises InputError if the source fails, or if 50 frames in a row cannot be judged, or none can.
        """
        source, *others = list_sources([video if isinstance(video, int) else Path(video)])
        if others or source.is_image:
            raise FileError(str(video), "not a video file or a camera")
        failures, judged, cause = 0, False, None
        for step in self.inspect_video(source, islice(source.frames(), max_frames)):
            yield from step.finished
            if step.result:
                cause = step.result.error
                failures, judged = (failures + 1, judged) if cause else (0, True)
            if cause and (failures >= PATIENCE or (step.frame is None and (step.result or not judged))):
                raise FileError(source.name, cause)
            if step.result and cause:
                logger.warning("%s: %s", step.result.file_name, cause)
            if step.frame is None and step.dropped:
                logger.warning("%s: %d frames came too fast and were dropped", source.name, step.dropped)

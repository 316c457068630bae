"""The one object that a program on the line needs."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import FileError, InputError
from ..io.images import as_bgr, read_image
from ..io.manifest import Manifest
from ..io.model_folder import MANIFEST, last_checkpoint, read_manifest
from ..io.prefetch import prefetch
from ..io.sources import Source, list_sources
from ..io.video import VideoFrame
from ..postprocessing.picking import with_pick_order
from ..postprocessing.predictor import Predictor
from ..postprocessing.region_of_interest import blanked_outside
from .inspection import Inspection
from .openvino_backend import openvino_predictor
from .quality.drift import Frame
from .tracking.track import TrackedPart
from .tracking.tracker import PATIENCE, Tracker

logger = logging.getLogger(__name__)
RUNTIMES = ("openvino", "torch")
FRAMES_AT_ONCE = 3  # so that decoding and post-processing run beside the networks


@dataclass(frozen=True)
class VideoStep:
    """One frame's result. A step without a ``frame`` has a ``result`` only if the source or the tracking failed."""

    result: Inspection | None
    frame: VideoFrame | None = None
    ids: list[int] = field(default_factory=list)  #: of the result's parts
    finished: list[TrackedPart] = field(default_factory=list)
    dropped: int = 0  #: frames so far that came too fast to be judged
    flickers: int = 0  #: doubtful detections so far that belong to no part


def open_manifest(folder: Path) -> Manifest:
    """Of a model folder, or of a Detectron2 trainer's OUTPUT_DIR. That has one of its own once it is calibrated."""
    checkpoint = last_checkpoint(folder)
    if checkpoint is None or (folder / MANIFEST).is_file():
        manifest = read_manifest(folder)
        if checkpoint in (None, manifest.weights):
            return manifest
    from .torch_backend import uncalibrated_manifest

    assert checkpoint
    logger.warning("%s: %s is not calibrated, so its config's threshold is used; run `calibrate`.", folder, checkpoint)
    return uncalibrated_manifest(folder, checkpoint)


def load_predictor(
    folder: Path, manifest: Manifest, device: str | None = None, runtime: str | None = None
) -> Predictor:
    if runtime not in (None, *RUNTIMES):
        raise InputError(f"the runtime must be one of {', '.join(RUNTIMES)}, not {runtime!r}")
    on_cpu = device in (None, "cpu")
    if runtime == "openvino" and not on_cpu:
        raise InputError(f"the openvino runtime runs on the CPU, not on {device}")
    if runtime == "openvino" or (runtime is None and on_cpu and manifest.graphs):
        return openvino_predictor(folder, manifest)
    if manifest.weights not in manifest.sha256:
        raise FileError(folder, "an exported model runs only with OpenVINO, on the CPU")
    from .torch_backend import torch_predictor

    return torch_predictor(folder, manifest, device)


class Inspector:
    """Find and judge the parts in images taken at the same pixels per millimetre as the model's photos.

    The model's ONNX graphs run on the CPU with OpenVINO. ``device="cuda"`` or ``runtime="torch"`` runs its PyTorch
    weights instead, as does a model without graphs.
    """

    def __init__(self, model: str | PathLike[str], device: str | None = None, runtime: str | None = None) -> None:
        self.folder = Path(model)
        self.manifest = open_manifest(self.folder)
        self.region = self.manifest.region.decode() if self.manifest.region else None
        self.predictor = load_predictor(self.folder, self.manifest, device, runtime)

    def use(self, manifest: Manifest) -> None:
        """Judge with the post-processing of ``manifest``, which must be of the same networks."""
        self.manifest, self.predictor = manifest, replace(self.predictor, config=manifest.postprocessing)

    def __call__(self, image: str | PathLike[str] | np.ndarray) -> Inspection:
        """``image`` is a path, or an array as OpenCV gives it: (H, W, 3) BGR or (H, W) grey.

        Raises InputError if it cannot be read, or is so unlike the model's photos that it cannot be judged.
        """
        white_level = self.manifest.image_quality.white_level
        if isinstance(image, np.ndarray):
            result = self.judge("", as_bgr(image, white_level))
        elif isinstance(image, str | PathLike):
            result = self.judge(Path(image).name, read_image(Path(image), white_level))
        else:
            raise InputError(f"an image is a path or a NumPy array, not {type(image).__name__}")
        if result.error:
            raise InputError(result.error) if isinstance(image, np.ndarray) else FileError(Path(image), result.error)
        return result

    def shown(self, image: np.ndarray) -> np.ndarray:
        """What the model sees of a BGR image."""
        return image if self.region is None else blanked_outside(image, self.region)

    def judge(self, name: str, image: np.ndarray) -> Inspection:
        """Of an (H, W, 3) uint8 BGR image. One that cannot be judged gives a result with an ``error``."""
        measures: dict[str, Any] = {}
        try:
            parts = Frame(self.shown(image), self.predictor, self.manifest.image_quality, self.region, measures).parts()
        except (InputError, FloatingPointError) as error:
            return Inspection(name, error=str(error), image=image, measures=measures)
        except MemoryError:
            return Inspection(name, error="there is not enough memory to judge it")
        millimetres = self.manifest.mm_per_pixel
        parts = with_pick_order(parts, millimetres and millimetres / measures.get("zoom", 1))
        return Inspection(name, image.shape[1], image.shape[0], parts, image=image, measures=measures)

    def inspect_images(self, sources: Iterable[Source]) -> Iterator[Inspection]:
        """In order. One that cannot be judged gives a result with an ``error``."""

        def inspect(source: Source) -> Inspection:
            try:
                image = read_image(str(source.location), self.manifest.image_quality.white_level)
            except FileError as error:
                return Inspection(source.name, error=error.cause)
            return self.judge(source.name, image)

        return prefetch(inspect, sources, FRAMES_AT_ONCE)

    def inspect_video(self, source: Source, frames: Iterable[VideoFrame]) -> Iterator[VideoStep]:
        """However ``frames`` end, the last step gives the parts that were still in view."""
        tracker, dropped, failure = Tracker(source.name), 0, None

        def judged(frame: VideoFrame) -> tuple[VideoFrame, Inspection]:
            return frame, self.judge(f"{source.name}#{frame.number:06d}", frame.image)

        try:
            # A camera's verdict must not wait for its next frames.
            for frame, result in map(judged, frames) if source.is_camera else prefetch(judged, frames, FRAMES_AT_ONCE):
                dropped = frame.dropped
                ids, finished = ([], []) if result.error else tracker.update(result.parts, frame.number, frame.image)
                yield VideoStep(result, frame, ids, finished, dropped, tracker.flickers)
                if cause := tracker.lost_belt():
                    yield VideoStep(Inspection(source.name, error=cause))
        except FileError as error:
            failure = Inspection(source.name, error=error.cause)
        finished = tracker.finish()
        yield VideoStep(failure, None, [], finished, dropped, tracker.flickers)

    def track(self, video: str | PathLike[str] | int, max_frames: int | None = None) -> Iterator[TrackedPart]:
        """Each part of a video file or a camera once, as soon as it has left the frame.

        Raises InputError if the source fails, the belt is lost, or 50 frames in a row, or all, cannot be judged.
        """
        source, *others = list_sources([video if isinstance(video, int) else fspath(video)])
        if others or source.is_image:
            raise FileError(str(video), "not a video file or a camera")
        failures, error, any_judged = 0, None, False  # the failures are those in a row
        frames = islice(source.frames(self.manifest.image_quality.frame_size), max_frames)
        for step in self.inspect_video(source, frames):
            yield from step.finished
            if step.result and not step.frame:
                raise FileError(source.name, str(step.result.error))
            if step.result and step.frame:
                error = step.result.error
                failures, any_judged = failures + 1 if error else 0, any_judged or not error
            if error and failures >= PATIENCE:
                raise FileError(source.name, error)
            if error and step.result and step.frame:
                logger.warning("%s: %s", step.result.file_name, error)
        if error and not any_judged:
            raise FileError(source.name, error)
        if step.dropped:
            logger.warning("%s: %d frames came too fast and were dropped", source.name, step.dropped)
        if step.flickers:
            logger.info("%s: %d doubtful detections were too brief to count as parts", source.name, step.flickers)

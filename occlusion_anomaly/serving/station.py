"""Judge one frame at a time, for whoever asks, and hand the results to a run."""

import logging
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import datetime
from itertools import count
from typing import NamedTuple

import numpy as np

from ..errors import FileError
from ..inference.frame_sources import ImageResult, image_result
from ..inference.inspection import Inspection
from ..inference.inspector import Inspector
from ..io.decoding import read_header
from ..io.images import KEPT_QUALITY, encode_jpeg, read_image
from ..io.output_folder import FRAMES
from ..io.results import Entry
from ..io.sources import Source
from .camera import RETRY_SECONDS, Camera
from .models import WatchedModel
from .monitor import Monitor

logger = logging.getLogger(__name__)
MAX_UNWRITTEN = 8  # results; judging then waits for the disk


class _Judged(NamedTuple):
    inspection: Inspection
    entry: Entry
    stem: str
    upload: bytes | None


class Station:
    def __init__(self, model: WatchedModel, camera: Camera | None, stop: threading.Event) -> None:
        self.model, self.camera, self.stop, self.monitor = model, camera, stop, Monitor()
        self._worker, self._numbers = ThreadPoolExecutor(1), count(1)
        self._unwritten: queue.Queue[_Judged] = queue.Queue(MAX_UNWRITTEN)
        self._recording = True

    @property
    def camera_error(self) -> str | None:
        return self.camera.error if self.camera else "there is no camera; start with --camera"

    def inspect(self, data: bytes, name: str | None) -> Future[Entry]:
        """An encoded image. Every result is an entry of results.json, with an "error" if it could not be judged."""

        def decoded(inspector: Inspector) -> np.ndarray:
            return read_image("upload", inspector.manifest.image_quality.white_level, data)

        return self._worker.submit(self._judge, decoded, name, data)

    def trigger(self, fresh: bool = True) -> Future[Entry]:
        """A frame of the camera's."""

        def taken(_: Inspector) -> np.ndarray:
            if self.camera is None:
                raise FileError("camera", str(self.camera_error))
            return self.camera.take(fresh)

        return self._worker.submit(self._judge, taken, None, None)

    def run_continuously(self) -> None:
        """Until it is stopped. The loss of the camera is one error in the results."""
        while not self.stop.is_set():
            if self.camera_error is None:
                self.trigger(fresh=False).result()
            else:
                self.stop.wait(RETRY_SECONDS / 10)

    def _judge(self, load: Callable[[Inspector], np.ndarray], name: str | None, upload: bytes | None) -> Entry:
        inspector, now = self.model.inspector, datetime.now().astimezone()
        stem = f"{now:%Y%m%d-%H%M%S}-{next(self._numbers):06d}"
        with self.monitor.seconds.time():
            try:
                inspection = inspector.judge(name or stem, load(inspector))
            except FileError as error:
                inspection = Inspection(name or stem, error=error.cause)
            except Exception as error:  # it must end in NG, and the next frame must be judged
                logger.exception("Judging failed")
                inspection = Inspection(name or stem, error=f"judging failed ({type(error).__name__})")
        entry = inspection.to_json() | {"time": now.isoformat(timespec="milliseconds")}
        while self._recording:
            try:
                self._unwritten.put(_Judged(inspection, entry, stem, upload), timeout=0.1)
                break
            except queue.Full:
                continue
        else:
            inspection = Inspection(name or stem, error="its result could not be recorded")
            entry = inspection.to_json()
        self.monitor.count(inspection)
        return entry

    def results(self, is_running: Callable[[], bool]) -> Iterator[ImageResult]:
        """Their pictures are made here, so that no client waits for them."""
        try:
            while is_running() or not self._unwritten.empty():
                try:
                    inspection, entry, stem, upload = self._unwritten.get(timeout=0.1)
                except queue.Empty:
                    continue
                kept = None
                if inspection.image is not None and not inspection.ok:
                    suffix = f".{read_header(upload).format}".lower().replace("mpo", "jpeg") if upload else ".jpeg"
                    kept = f"{FRAMES}/{stem}{suffix}", upload or encode_jpeg(inspection.image, KEPT_QUALITY)
                    entry = entry | {"kept_as": kept[0]}
                yield image_result(Source(inspection.file_name, inspection.file_name), inspection, entry, kept=kept)
        finally:
            self._recording = False

    def close(self) -> None:
        """Finish the frames in hand."""
        self._worker.shutdown()

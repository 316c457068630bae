"""A camera from which frames are taken on demand."""

import threading
from collections.abc import Iterator

import numpy as np

from ..errors import FileError
from ..io.sources import Source
from ..io.video import FRAME_TIMEOUT, VideoFrame

RETRY_SECONDS = 2.0


class Camera:
    """A live source is read all the time, so that its loss shows at once, and is opened again when it is lost.

    A video file stands in for one. It gives its next frame each time, and is lost at its end.
    """

    def __init__(self, source: Source, size: tuple[int, int] | None, stop: threading.Event) -> None:
        self.source, self._size, self._stop = source, size, stop
        self.error: str | None = "the camera is not open yet" if source.is_camera else None
        self._changed, self._count, self._image = threading.Condition(), 0, np.zeros(0)
        self._file: Iterator[VideoFrame] | None = None if source.is_camera else source.frames()
        if source.is_camera:
            threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        while not self._stop.is_set():
            try:
                for frame in self.source.frames(self._size):
                    with self._changed:
                        self._image, self._count, self.error = frame.image, self._count + 1, None
                        self._changed.notify_all()
                    if self._stop.is_set():
                        return
            except FileError as error:
                with self._changed:
                    self.error = error.cause
                    self._changed.notify_all()
            self._stop.wait(RETRY_SECONDS)

    def take(self, fresh: bool) -> np.ndarray:
        """The next frame. A ``fresh`` one is the next but one, since the next may have been exposed before the call."""
        with self._changed:
            if self._file is None:
                wanted = self._count + 1 + fresh
                if self._changed.wait_for(lambda: self.error or self._count >= wanted, FRAME_TIMEOUT) is True:
                    return self._image
            elif not self.error:
                try:
                    return next(self._file).image
                except (StopIteration, FileError) as error:
                    self.error = getattr(error, "cause", "the video has ended")
            raise FileError(self.source.name, self.error or "the camera stopped")

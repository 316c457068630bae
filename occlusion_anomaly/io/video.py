"""Frames from video files and cameras, and a writer for drawn video."""

import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from ..errors import FileError

CAMERA_TIMEOUT = 10.0  # seconds without a frame
DEFAULT_RATE = 25.0


@dataclass(frozen=True)
class VideoFrame:
    image: np.ndarray
    number: int  #: from 0. A camera's dropped frames leave gaps.
    rate: float  #: frames a second


def _rate(capture: cv2.VideoCapture) -> float:
    rate = capture.get(cv2.CAP_PROP_FPS)
    return rate if 0 < rate < 1000 else DEFAULT_RATE


def file_frames(path: Path) -> Iterator[VideoFrame]:
    """Every frame. Raises FileError after the last good one if the file is damaged."""
    capture = cv2.VideoCapture(str(path.resolve()))
    try:
        expected, rate = int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), _rate(capture)
        for number in count():
            read, image = capture.read()
            if not read:
                break
            yield VideoFrame(image, number, rate)
    finally:
        capture.release()
    if not number:
        raise FileError(path, "not a video that can be decoded" if path.exists() else "no such file")
    if number < expected - 2:  # some containers only estimate the count
        raise FileError(path, f"the video ends early, after {number} of {expected} frames")


def camera_frames(index: int) -> Iterator[VideoFrame]:
    """Always the newest frame: those that come while the caller is busy are dropped. It ends only in a FileError."""
    newest: deque[VideoFrame] = deque(maxlen=1)
    changed, ended = threading.Condition(), threading.Event()

    def grab() -> None:
        capture = cv2.VideoCapture(index)
        try:
            rate = _rate(capture)
            for number in count():
                read, image = capture.read()
                if not read or ended.is_set():
                    return
                with changed:
                    newest.append(VideoFrame(image, number, rate))
                    changed.notify()
        finally:
            capture.release()
            with changed:
                ended.set()
                changed.notify()

    thread, cause = threading.Thread(target=grab, daemon=True), "no such camera, or it is in use"
    thread.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: newest or ended.is_set(), CAMERA_TIMEOUT)
                if not newest:
                    raise FileError(f"camera{index}", cause)
                frame, cause = newest.pop(), "the camera stopped"
            yield frame
    finally:
        ended.set()
        thread.join(1)


class VideoWriter:
    """An MP4 file that takes its size from the first frame."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._writer: cv2.VideoWriter | None = None

    def write(self, image: np.ndarray, rate: float) -> None:
        if self._writer is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._writer = cv2.VideoWriter(str(self.path), cv2.VideoWriter.fourcc(*"mp4v"), rate, image.shape[1::-1])
            if not self._writer.isOpened():
                raise FileError(self.path, "the video cannot be written")
        self._writer.write(image)

    def close(self) -> None:
        if self._writer:
            self._writer.release()

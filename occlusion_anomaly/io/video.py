"""Frames from video files, network streams and cameras, and a writer for drawn video."""

import math
import threading
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import count, dropwhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from ..errors import FileError, InputError, naming
from .decoding import check_size

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.video.stream import VideoStream

OPEN_TIMEOUT, FRAME_TIMEOUT = 40.0, 10.0  # seconds until a live source's first frame, and between two
DEFAULT_RATE = 25.0
TS_PACKET_SIZES = (188, 192, 204)
LAST_FRAMES = 2.5  # by which a sound file's frames may end before the time that its header gives


@dataclass(frozen=True)
class VideoFrame:
    image: np.ndarray
    number: int  #: from 0. Dropped and damaged frames leave gaps.
    rate: float  #: frames a second
    dropped: int = 0  #: so far, since they came while the caller was busy


Frames = Generator[VideoFrame, None, None]


def _rate(stated: float) -> float:
    return stated if 0 < stated < 1000 else DEFAULT_RATE


def file_frames(path: Path) -> Frames:
    """Every sound frame. Raises FileError after the last one if the file is damaged or ends early."""
    with naming(path):
        yield from _decoded(f"file:{path.resolve()}", {"protocol_whitelist": "file"})


def stream_frames(url: str) -> Frames:
    yield from _decoded(url, {"rtsp_transport": "tcp"})


def _decoded(url: str, options: dict[str, str]) -> Frames:
    import av

    try:
        with av.open(url, options=options, timeout=(OPEN_TIMEOUT, FRAME_TIMEOUT)) as file:
            if (stream := file.streams.best("video")) is None or stream.codec_context is None:
                raise InputError("it holds no video that can be decoded")
            assert isinstance(stream, av.VideoStream)
            yield from _sound_frames(file, stream)
    except av.InvalidDataError:
        raise InputError("not a video that can be decoded") from None
    except av.FFmpegError as error:  # its whole message has the URL, and so any password
        raise InputError(str(error.strerror)) from None


def _sound_frames(file: "InputContainer", stream: "VideoStream") -> Frames:
    """Damage spreads to the frames that follow, so those up to the next key frame are passed over too."""
    import av

    check_size(stream.width, stream.height)
    stream.codec_context.options = {"err_detect": "explode"}  # do not paint over what cannot be decoded
    stream.codec_context.thread_count = 1  # threads lose errors
    rate, number, given, end = _rate(float(stream.average_rate or stream.guessed_rate or 0)), 0, 0, 0.0
    sound, damaged_at = True, math.inf
    # A capture may begin between two key frames, which is no damage.
    for packet in dropwhile(lambda each: not each.is_keyframe, file.demux(stream)):
        try:
            frames: list[Any] = list(packet.decode())
        except av.FFmpegError:
            frames = [None]
        for frame in frames:
            spoilt = frame is None or packet.is_corrupt or frame.is_corrupt or getattr(frame, "decode_error_flags", 0)
            sound = not spoilt and (sound or frame.key_frame)
            if sound:
                image = np.ascontiguousarray(np.rot90(frame.to_ndarray(format="bgr24"), round(frame.rotation / 90)))
                yield VideoFrame(image, number, rate)
                given += 1
            else:
                damaged_at = min(damaged_at, number)
            number += 1
        if packet.pts is not None:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
    if not number:
        raise InputError("not a video that can be decoded")
    if given < number:
        raise InputError(f"the video is damaged or ends early, at frame {damaged_at}; {given} frames are sound")
    if (stated := _stated_end(file, stream)) > end + LAST_FRAMES / rate:
        raise InputError(f"the video ends early, after {end:.1f} of {stated:.1f} seconds")
    if file.format.name == "mpegts" and all((file.size or 0) % size for size in TS_PACKET_SIZES):  # it states no length
        raise InputError(f"the video ends early, within a packet, after {given} frames")


def _stated_end(file: "InputContainer", stream: "VideoStream") -> float:
    """When the header says that the pictures end, in seconds. The whole file's duration would count the audio's."""
    assert stream.time_base
    if file.format.name == "avi":  # its duration is scaled down to the bytes that are there
        return float(stream.frames * stream.time_base)
    if clock := stream.metadata.get("DURATION"):  # Matroska
        return sum(float(each) * 60**place for place, each in enumerate(reversed(clock.split(":"))))
    if stream.duration and "mp4" in file.format.name:
        return float(((stream.start_time or 0) + stream.duration) * stream.time_base)
    return 0


def camera_frames(device: int | str, size: tuple[int, int] | None = None) -> Frames:
    """``size`` is the (width, height) to ask for; many drivers give 640 x 480 otherwise."""
    capture = cv2.VideoCapture(device)
    try:
        for key, value in zip((cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT), size or (), strict=False):
            capture.set(key, value)
        rate = _rate(capture.get(cv2.CAP_PROP_FPS))
        for number in count():
            read, image = capture.read()
            if not read:
                return
            yield VideoFrame(image, number, rate)
    finally:
        capture.release()


def newest_frames(name: str, frames: Frames) -> Iterator[VideoFrame]:
    """Of a live source: those that come while the caller is busy are dropped. It ends only in a FileError."""
    newest: deque[VideoFrame] = deque(maxlen=1)
    changed, ended, causes = threading.Condition(), threading.Event(), []

    def grab() -> None:
        try:
            with closing(frames):
                for frame in frames:
                    if ended.is_set():
                        return
                    with changed:
                        newest.append(frame)
                        changed.notify()
        except InputError as error:
            causes.append(str(error))
        finally:
            with changed:
                ended.set()
                changed.notify()

    thread = threading.Thread(target=grab, daemon=True)
    thread.start()
    try:
        for given in count():
            with changed:
                changed.wait_for(lambda: newest or ended.is_set(), FRAME_TIMEOUT if given else OPEN_TIMEOUT)
                if not newest:
                    cause = "the camera stopped" if given else "no such camera, or it is in use"
                    raise FileError(name, ": ".join([cause, *causes]))
                frame = newest.pop()
            yield replace(frame, dropped=frame.number - given)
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

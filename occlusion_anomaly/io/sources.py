"""Turn the inputs of `inspect` (images, folders, videos, cameras) into one stream of frames."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from ..errors import FileError
from .images import IMAGE_SUFFIXES, list_files, read_image

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"})


@dataclass(frozen=True)
class Frame:
    """An image, or why it could not be read."""

    name: str
    image: np.ndarray | None = None
    error: str | None = None
    number: int | None = None  #: within a video, from 0


@dataclass(frozen=True)
class Source:
    name: str
    location: Path | int  #: a file, or a camera's number

    @property
    def is_camera(self) -> bool:
        return isinstance(self.location, int)

    @property
    def is_image(self) -> bool:
        return isinstance(self.location, Path) and self.location.suffix.lower() not in VIDEO_SUFFIXES

    def frames(self, max_frames: int | None = None) -> Iterator[Frame]:
        if not self.is_image:
            yield from self._video_frames(max_frames)
            return
        try:
            yield Frame(self.name, read_image(str(self.location)))
        except FileError as error:
            yield Frame(self.name, error=error.cause)

    def _video_frames(self, max_frames: int | None) -> Iterator[Frame]:
        location = self.location
        capture = cv2.VideoCapture(location) if isinstance(location, int) else cv2.VideoCapture(str(location.resolve()))
        try:
            expected = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
            for number in count() if max_frames is None else range(max_frames):
                read, image = capture.read()
                if read:
                    yield Frame(f"{self.name}#{number:06d}", image, number=number)
                    continue
                if self.is_camera:
                    yield Frame(self.name, error="the camera stopped" if number else "no such camera, or it is in use")
                elif not number:
                    yield Frame(self.name, error="no such file, or not a video that can be decoded")
                elif number < expected - 2:  # some containers only estimate the count
                    yield Frame(self.name, error=f"the video ends early, after {number} of {expected} frames")
                return
        finally:
            capture.release()


def list_sources(inputs: Sequence[str | Path], skip: Path | None = None) -> list[Source]:
    """Files are named relative to the folder given, or by their whole path where that would be ambiguous.

    A number or ``/dev/videoN`` is a camera. Files under ``skip`` are passed over in folders.
    """
    sources = []
    for each in inputs:
        path = Path(each)
        if (camera := re.fullmatch(r"(?:/dev/video)?(\d{1,3})", str(each))) and not (path.is_file() or path.is_dir()):
            sources.append(Source(f"camera{camera[1]}", int(camera[1])))
        elif path.is_dir():
            files = list_files(path, IMAGE_SUFFIXES | VIDEO_SUFFIXES)
            files = [file for file in files if not (skip and file.resolve().is_relative_to(skip.resolve()))]
            if not files:
                raise FileError(path, "no images or videos in this folder")
            sources += [Source(file.relative_to(path).as_posix(), file) for file in files]
        else:
            sources.append(Source(path.name, path))
    sources = list({source.location: source for source in sources}.values())
    uses = Counter(source.name for source in sources)
    return [source if uses[source.name] == 1 else Source(str(source.location), source.location) for source in sources]

"""Turn the inputs of `inspect` (images, folders, videos, cameras) into a list of named sources."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import FileError
from .images import IMAGE_SUFFIXES, list_files
from .video import VideoFrame, camera_frames, file_frames

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"})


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

    def frames(self) -> Iterator[VideoFrame]:
        return camera_frames(self.location) if isinstance(self.location, int) else file_frames(self.location)


def list_sources(inputs: Sequence[str | Path | int], skip: Path | None = None) -> list[Source]:
    """Files are named relative to the folder given, or by their whole path where that would be ambiguous.

    A number or ``/dev/videoN`` is a camera. Files under ``skip`` are passed over in folders.
    """
    sources = []
    for each in inputs:
        path = Path(str(each))
        if (camera := re.fullmatch(r"(?:/dev/video)?(\d{1,3})", str(each))) and not (path.is_file() or path.is_dir()):
            sources.append(Source(f"camera{camera[1]}", int(camera[1])))
        elif path.is_dir():
            files = list_files(path, IMAGE_SUFFIXES | VIDEO_SUFFIXES)
            if skip and skip.resolve().is_relative_to(path.resolve()):
                inside = path / skip.resolve().relative_to(path.resolve())
                files = [file for file in files if not file.is_relative_to(inside)]
            if not files:
                raise FileError(path, "no images or videos in this folder")
            sources += [Source(file.relative_to(path).as_posix(), file) for file in files]
        else:
            sources.append(Source(path.name, path))
    sources = list({source.location: source for source in sources}.values())
    uses = Counter(source.name for source in sources)
    return [source if uses[source.name] == 1 else Source(str(source.location), source.location) for source in sources]

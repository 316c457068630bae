"""Turn the inputs of `inspect` (images, folders, videos, cameras) into a list of named sources."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import FileError
from .images import IMAGE_SUFFIXES, list_files
from .video import VideoFrame, camera_frames, file_frames, newest_frames, stream_frames

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".asf", ".flv", ".3gp", ".ogv"}
    | {".ts", ".mts", ".m2ts", ".mjpg", ".mjpeg", ".h264", ".h265"}
)
#: Its groups are the scheme, the host and the path. A password may stand before the host, or in the query.
STREAM = re.compile(r"(rtsps?://)(?:.*@)?([^/?]*)(/[^?;&=]*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    name: str
    location: Path | int | str = field(repr=False)  #: a file; or a camera's number, device or URL

    @property
    def is_camera(self) -> bool:
        return not isinstance(self.location, Path)

    @property
    def is_image(self) -> bool:
        return isinstance(self.location, Path) and self.location.suffix.lower() not in VIDEO_SUFFIXES

    @property
    def shown(self) -> str:
        """For messages: a file's whole path, but never a URL's password."""
        return self.name if self.is_camera else str(self.location)

    def frames(self, size: tuple[int, int] | None = None) -> Iterator[VideoFrame]:
        """``size`` is the (width, height) to ask a camera for."""
        if isinstance(self.location, Path):
            return file_frames(self.location)
        if STREAM.match(str(self.location)):
            return newest_frames(self.name, stream_frames(str(self.location)))
        return newest_frames(self.name, camera_frames(self.location, size))


def list_sources(inputs: Sequence[str | Path | int]) -> list[Source]:
    """Files are named relative to the folder given, or by their whole path where that would be ambiguous.

    A number, ``/dev/videoN``, a path under ``/dev/v4l/`` and an RTSP URL are cameras.
    """
    sources = []
    for each in map(str, inputs):
        path = Path(each)
        if stream := STREAM.match(each):
            sources.append(Source("".join(stream.groups("")), each))
        elif (camera := re.fullmatch(r"(?:/dev/video)?(\d{1,3})", each)) and not (path.is_file() or path.is_dir()):
            sources.append(Source(f"camera{camera[1]}", int(camera[1])))
        elif each.startswith("/dev/v4l/"):
            sources.append(Source(path.name, each))
        elif path.is_dir():
            if not (files := list_files(path, IMAGE_SUFFIXES | VIDEO_SUFFIXES)):
                raise FileError(path, "no images or videos in this folder")
            sources += [Source(file.relative_to(path).as_posix(), file) for file in files]
        else:
            sources.append(Source(path.name, path))
    sources = list({source.location: source for source in sources}.values())
    uses = Counter(source.name for source in sources)
    return [source if uses[source.name] == 1 else Source(source.shown, source.location) for source in sources]

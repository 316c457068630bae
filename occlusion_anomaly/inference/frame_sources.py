"""Judge images and videos, and give the results in the form that sinks take."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from threading import Event
from typing import TypeVar

from ..io.images import encode_drawing, encode_jpeg
from ..io.prefetch import prefetch
from ..io.results import Entry
from ..io.sources import Source
from ..io.video import VideoFrame
from ..structures.parts import Part
from ..structures.regions import Region
from ..structures.resizing import resize
from ..visualization.pictures import close_up
from .distributed import DistributedContext
from .inspection import Inspection
from .inspector import Inspector

THUMBNAIL_SIDE = 400
Item = TypeVar("Item")


@dataclass(frozen=True)
class ImageResult:
    """An image, or a frame or video that could not be judged. Its pictures are JPEG, so that it is small."""

    source: Source
    entry: Entry  #: as in results.json
    drawing: bytes | None = None
    thumbnail: bytes | None = None
    close_ups: Sequence[bytes | None] = (None,)  #: one for each of its rows in results.csv


@dataclass(frozen=True)
class TrackResult:
    """One part of a video, once it has left the frame."""

    row: Entry
    close_up: bytes | None


@dataclass(frozen=True)
class FrameResult:
    """A video's frame, judged or not."""

    source: Source
    frame: VideoFrame
    inspection: Inspection
    ids: list[int]  #: of its parts' tracks


@dataclass(frozen=True)
class VideoEnd:
    source: Source
    dropped: int  #: frames that came too fast to be judged
    flickers: int  #: doubtful detections that belong to no part


class Unfinished:
    """The run ends before its sources do."""


Result = ImageResult | TrackResult | FrameResult | VideoEnd | Unfinished


def until(stop: Event, items: Iterable[Item]) -> Iterator[Item]:
    """No item is asked for once ``stop`` is set."""
    for item in () if stop.is_set() else items:
        yield item
        if stop.is_set():
            return


def image_results(
    inspector: Inspector, sources: Sequence[Source], context: DistributedContext, stop: Event, draw: bool
) -> Iterator[ImageResult]:
    """Each process judges its share, and all get every result. One image is drawn while the next is judged."""
    own = context.share(sources)
    inspections = until(stop, zip(own, inspector.inspect_images(own), strict=True))
    return context.gather(prefetch(lambda pair: _with_pictures(*pair, draw), inspections), len(sources))


def video_results(inspector: Inspector, source: Source, frames: Iterable[VideoFrame]) -> Iterator[Result]:
    for step in inspector.inspect_video(source, frames):
        if step.result and step.result.error:
            yield ImageResult(Source(step.result.file_name, step.result.file_name), step.result.to_json())
        if step.result and step.frame:
            yield FrameResult(source, step.frame, step.result, step.ids)
        for tracked in step.finished:
            yield TrackResult(tracked.to_json(), _close_up(tracked.view.surroundings, tracked.part))
    yield VideoEnd(source, step.dropped, step.flickers)


def _with_pictures(source: Source, result: Inspection, draw: bool) -> ImageResult:
    if result.image is None:
        return ImageResult(source, result.to_json())
    picture = result.plot()
    drawing = encode_drawing(picture) if draw and not result.error else None
    thumbnail = encode_jpeg(resize(picture, 1 / -(-max(picture.shape) // THUMBNAIL_SIDE)))
    close_ups = [_close_up(Region(0, 0, result.image), part) for part in result.parts]
    return ImageResult(source, result.to_json(), drawing, thumbnail, close_ups or [None])


def _close_up(surroundings: Region, part: Part) -> bytes | None:
    return None if part.verdict == "good" else encode_jpeg(close_up(surroundings, part))

"""Judge images and videos, and give the results in the form that sinks take."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import TypeVar
from zlib import crc32

import numpy as np

from ..io.images import encode_drawing, encode_jpeg, read_image
from ..io.output_folder import FRAMES, file_stem
from ..io.prefetch import prefetch
from ..io.results import Entry, rows
from ..io.sources import Source
from ..io.video import VideoFrame
from ..structures.parts import Part
from ..structures.regions import Region
from ..visualization.photos import Photo, photo_of
from ..visualization.pictures import close_up
from .distributed import DistributedContext
from .inspection import Inspection
from .inspector import Inspector
from .tracking.track import TrackedPart

Item = TypeVar("Item")


@dataclass(frozen=True)
class ImageResult:
    """An image, or a frame or video that could not be judged. Its pictures are JPEG, so that it is small."""

    source: Source
    entry: Entry  #: as in results.json
    drawing: bytes | None = None
    photo: Photo | None = None
    close_ups: Sequence[bytes | None] = (None,)  #: one for each of its rows in results.csv
    kept: tuple[str, bytes] | None = None  #: a frame to keep, and its path in the output folder


@dataclass(frozen=True)
class TrackResult:
    """One part of a video, once it has left the frame."""

    row: Entry
    close_up: bytes | None = None
    photo: Photo | None = None
    kept: tuple[str, bytes] | None = None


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
    inspections = zip(own, inspector.inspect_images(until(stop, own)), strict=False)
    return context.gather(
        prefetch(lambda pair: image_result(*pair, pair[1].to_json(), draw), inspections), len(sources)
    )


def video_results(inspector: Inspector, source: Source, frames: Iterable[VideoFrame]) -> Iterator[Result]:
    for step in inspector.inspect_video(source, frames):
        if step.result and step.result.error:
            yield ImageResult(Source(step.result.file_name, step.result.file_name), step.result.to_json())
        if step.result and step.frame:
            yield FrameResult(source, step.frame, step.result, step.ids)
        for tracked in step.finished:
            yield _track_result(tracked)
    yield VideoEnd(source, step.dropped, step.flickers)


def image_result(
    source: Source, result: Inspection, entry: Entry, draw: bool = False, kept: tuple[str, bytes] | None = None
) -> ImageResult:
    """``entry`` is the result's."""
    if result.image is None:
        return ImageResult(source, entry)
    file = str(source.location.absolute()) if isinstance(source.location, Path) else kept and kept[0]
    photo = photo_of(source.name, file, result.image, result.parts, list(rows(entry)))
    drawing = encode_drawing(result.plot()) if draw and not result.error else None
    close_ups = [_close_up(result.image, part) for part in result.parts]
    return ImageResult(source, entry, drawing, photo, close_ups or [None], kept)


def _track_result(tracked: TrackedPart) -> TrackResult:
    row, jpeg = tracked.to_json(), tracked.view.jpeg
    if tracked.verdict == "good":
        return TrackResult(row)
    # The checksum keeps apart two videos of one name, and a later run's frames from these.
    file = f"{FRAMES}/{file_stem(tracked.file_name)}_{tracked.frame:06d}_{crc32(jpeg):08x}.jpg"
    image = read_image(file, data=jpeg)
    photo = photo_of(f"{tracked.file_name}#{tracked.frame:06d}", file, image, [tracked.part], [row])
    return TrackResult(row, _close_up(image, tracked.part), photo, (file, jpeg))


def _close_up(image: np.ndarray, part: Part) -> bytes | None:
    if part.verdict == "good":
        return None
    return encode_jpeg(close_up(Region(0, 0, image), part.region, part.verdict, part.view))

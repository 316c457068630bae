"""Follow parts along a belt, and give each one verdict from all its views.

Trackers that match boxes swap thin parts that cross, since their boxes coincide. This one finds the belt's shift
from the masks, moves each known mask by it, and matches masks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np

from ..structures import poses
from ..structures.matching import match
from ..structures.parts import Part
from ..structures.regions import Region, union

MIN_OVERLAP = 0.35  # shared area over the geometric mean of both
PATIENCE = 50  # frames for which a part may go unseen while it should be in view
MIN_VIEWS = 5  # fewer is a flicker, unless parts are in view only briefly
MAX_VIEWS = 25  # the clearest are kept
UNSURE = 0.25  # a view with this much less confidence than the surest may be of another part
CLEAR = 0.1  # a view counts if it shows at most this much less than the clearest


@dataclass(frozen=True)
class View:
    part: Part
    frame: int
    surroundings: Region = field(repr=False)  #: the BGR pixels around the part


@dataclass(frozen=True)
class TrackedPart:
    """One part of a video. ``part`` is the view that its verdict comes from, in the pixels of ``frame``."""

    file_name: str
    id: int
    first_frame: int
    last_frame: int
    views: int
    view: View

    @property
    def part(self) -> Part:
        return self.view.part

    @property
    def frame(self) -> int:
        return self.view.frame

    @property
    def verdict(self) -> str:
        return self.part.verdict

    def to_json(self) -> dict[str, Any]:
        frames = {name: getattr(self, name) for name in ("frame", "first_frame", "last_frame", "views")}
        return {"file_name": self.file_name, "part": self.id, **frames, **self.part.to_json()}


@dataclass
class _Track:
    id: int
    first_frame: int
    mask: Region
    last_frame: int = 0
    moved: np.ndarray = field(default_factory=lambda: np.zeros(2))  # since the mask was seen
    unseen: int = 0
    counts: list[int] = field(default_factory=lambda: [0, 0])  # views as a part, and as an unknown object
    views: tuple[list[View], list[View]] = field(default_factory=lambda: ([], []))

    @property
    def expected(self) -> Region:
        return replace(self.mask, x=self.mask.x + round(self.moved[0]), y=self.mask.y + round(self.moved[1]))

    def add(self, part: Part, frame: int, image: np.ndarray) -> None:
        self.mask, self.moved, self.last_frame, self.unseen = part.region, np.zeros(2), frame, 0
        kind = part.unknown
        self.counts[kind] += 1
        views = self.views[kind]
        box = poses.bounds(part.view.matrix, (0, 0, *part.view.size)) if part.view else part.region.box
        views.append(View(part, frame, Region(box[0], box[1], Region(0, 0, image).within(box))))
        if len(views) > MAX_VIEWS:
            views.pop(int(np.argmin([view.part.visible_fraction for view in views])))

    def deciding_view(self) -> View:
        """The median of the clearest views; of two the better, so that one noisy frame rejects nothing."""
        views = self.views[self.counts[1] > self.counts[0]]
        surest = max(view.part.score for view in views)
        views = [view for view in views if view.part.score >= surest - UNSURE]
        fractions = [view.part.visible_fraction for view in views]
        best = max(np.quantile(fractions, 0.75, method="higher"), max(fractions) - CLEAR)  # the highest is often noise
        clear = [view for view in views if view.part.visible_fraction >= best - CLEAR]
        return sorted(clear, key=lambda view: view.part.anomaly_score)[(len(clear) - 1) // 2]


class Tracker:
    """Give it every judged frame of one source in turn, then call `finish`."""

    def __init__(self, file_name: str = "") -> None:
        self.file_name = file_name
        self._tracks: list[_Track] = []
        self._velocity = np.zeros(2)
        self._frame, self._frames_seen, self._ids, self._size = 0, 0, 0, (1, 1)

    def update(self, parts: Sequence[Part], frame: int, image: np.ndarray) -> tuple[list[int], list[TrackedPart]]:
        """The id of each of ``parts``, and the parts whose verdict is now final since they have gone."""
        self._size, gap = (image.shape[1], image.shape[0]), max(1, frame - self._frame)
        self._frame, self._frames_seen = frame, self._frames_seen + 1
        shift = self._velocity * gap
        if parts and (known := [track.expected for track in self._tracks if track.unseen < 3]):
            shift = _belt_shift(known, [part.region for part in parts], shift, self._size)
            self._velocity = shift / gap
        for track in self._tracks:
            track.moved += shift
            track.unseen += 1
        in_view = [track.expected.clipped(*self._size) for track in self._tracks]
        gone = [not mask.area or t.unseen > PATIENCE for t, mask in zip(self._tracks, in_view, strict=True)]
        owners = {column: self._tracks[row] for row, column in _pairs(in_view, [part.region for part in parts])}
        ended = [track for track, left in zip(self._tracks, gone, strict=True) if left]
        for index, part in enumerate(parts):
            if index not in owners:
                self._ids += 1
                owners[index] = _Track(self._ids, frame, part.region)
                self._tracks.append(owners[index])
            owners[index].add(part, frame, image)
        return [owners[index].id for index in range(len(parts))], self._end([t for t in ended if t.unseen])

    def finish(self) -> list[TrackedPart]:
        return self._end(self._tracks)

    def _end(self, tracks: Sequence[_Track]) -> list[TrackedPart]:
        ids = {track.id for track in tracks}
        self._tracks = [track for track in self._tracks if track.id not in ids]
        step = np.abs(self._velocity) * (self._frame + 1) / max(1, self._frames_seen)  # between judged frames
        chances = min(self._frames_seen, *np.divide(self._size, step + 1e-6))
        return [
            TrackedPart(self.file_name, t.id, t.first_frame, t.last_frame, sum(t.counts), t.deciding_view())
            for t in tracks
            if sum(t.counts) >= np.clip(chances // 4, 1, MIN_VIEWS)
        ]


def _belt_shift(
    before: Sequence[Region], after: Sequence[Region], guess: np.ndarray, size: tuple[int, int]
) -> np.ndarray:
    """The (x, y) that lays ``before`` best on ``after``, within a quarter of the frame of ``guess``."""
    cell = max(2, int(np.sqrt(np.median([mask.area for mask in after])) / 14))
    start = np.round(guess).astype(int)

    def canvas(masks: Sequence[Region], x: int, y: int) -> np.ndarray:
        pixels = union(masks, (-x, -y, *size))
        small = max(1, size[0] // cell), max(1, size[1] // cell)
        return cv2.resize(pixels * np.uint8(255), small, interpolation=cv2.INTER_AREA).astype(np.float32)

    old, new = canvas(before, *start), canvas(after, 0, 0)
    reach = max(old.shape) // 4 + 1
    steps = np.arange(-reach, reach + 1)
    nearness = 1 - 0.3 * np.hypot(steps, steps[:, None]) / reach  # a row of like parts fits at several shifts
    fit = cv2.matchTemplate(np.pad(new, reach), old, cv2.TM_CCORR) * nearness
    row, column = np.unravel_index(fit.argmax(), fit.shape)
    if fit[row, column] <= 0.4 * np.sqrt((old**2).sum() * (new**2).sum()) + 1:  # these are other parts
        return guess
    return start + np.array([steps[column], steps[row]]) * float(cell)


def _pairs(known: Sequence[Region], seen: Sequence[Region]) -> list[tuple[int, int]]:
    """One to one, best overlap first."""
    shared = np.reshape([first.shared_area(second) for first in known for second in seen], (len(known), len(seen)))
    overlap = shared / np.sqrt(np.outer([mask.area for mask in known], [mask.area for mask in seen]) + 1)
    return list(match(overlap, MIN_OVERLAP).items())

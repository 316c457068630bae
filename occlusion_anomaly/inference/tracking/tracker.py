"""Follow parts along a belt that may run, index, stand or back up.

Trackers that match boxes swap thin parts that cross, since their boxes coincide. This one finds the belt's shift
from the masks, moves each known mask by it, and matches masks.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np

from ...io.images import KEPT_QUALITY, encode_jpeg
from ...structures.matching import match
from ...structures.parts import Part
from ...structures.regions import Region, boxes_meet
from .belt import belt_shift
from .track import SUSTAINED, Track, TrackedPart, View, contradict, is_sure

MIN_OVERLAP = 0.35  # shared area over the geometric mean of both
PATIENCE = 50  # frames for which a part may go unseen on a moving belt
MIN_VIEWS = 5  # a doubtful detection with fewer is a flicker, unless parts are in view only briefly
NEAR = 0.25  # of the frame: by so much a belt's step may change without a wider search
EDGE = 0.01  # of the frame; a mask that ends so near its edge is cut off by it
AT_REST = 0.2  # of a part's size; it is at rest while it moves less in a frame
BACKING_UP = 2  # frame widths, for which a part that has left is remembered
MAX_LOST, LOST_WINDOW = 3, 6  # the belt is lost if no shift fits that many of these frames


class Tracker:
    """Give it every judged frame of one source in turn, then call `finish`.

    Every detection ends in a `TrackedPart`, or is counted in ``flickers``.
    """

    def __init__(self, file_name: str = "") -> None:
        self.file_name, self.flickers = file_name, 0
        self._tracks: list[Track] = []
        self._departed: list[Track] = []  # reported, and beyond the frame
        self._velocity = np.zeros(2)
        self._frame, self._frames_seen, self._ids, self._size = 0, 0, 0, (1, 1)
        self._lost: deque[bool] = deque(maxlen=LOST_WINDOW)

    def update(self, parts: Sequence[Part], frame: int, image: np.ndarray) -> tuple[list[int], list[TrackedPart]]:
        """The id of each of ``parts``, and the parts whose verdict is now final since they have gone."""
        self._size, gap = (image.shape[1], image.shape[0]), max(1, frame - self._frame)
        self._frame, self._frames_seen = frame, self._frames_seen + 1
        shift, jumped = self._shift(parts, self._velocity * gap)
        self._lost.append(shift is None)
        finished = []
        if shift is None:  # other parts have taken their place
            finished, self._departed, shift = self._end(self._tracks), [], self._velocity * gap
        self._velocity = shift / gap
        for track in self._tracks + self._departed * bool(parts):  # an empty belt shows nothing of its motion
            track.moved += shift
            track.unseen += 1
        known = self._tracks + self._departed
        owners = {column: known[row] for row, column in self._pairs([t.expected for t in known], parts).items()}
        ids, jpeg = [], encode_jpeg(image, KEPT_QUALITY) if parts else b""
        for index, part in enumerate(parts):
            view, owner = View(part, frame, jpeg), owners.get(index)
            if owner is None or (jumped and contradict(owner.last.part, part)):
                ids.append(self._start([view]).id)
            else:
                ids.append(self._extend(owner, view, shift, finished).id)
        return ids, finished + self._end([t for t in self._tracks if t.unseen and self._has_gone(t, parts)])

    def lost_belt(self) -> str | None:
        """An error message, if frames keep showing other parts than the one before. It is given once each time."""
        if sum(self._lost) < MAX_LOST:
            return None
        self._lost.clear()
        cause = "the belt moves too far between frames to follow, so parts may be missed or counted twice"
        return f"at frame {self._frame}, {cause}"

    def finish(self) -> list[TrackedPart]:
        return self._end(self._tracks)

    def _shift(self, parts: Sequence[Part], guess: np.ndarray) -> tuple[np.ndarray | None, bool]:
        """None if the parts that should be in view are not, but others are. And whether it is far from ``guess``."""
        recent, seen = [track for track in self._tracks if track.unseen < SUSTAINED], [part.region for part in parts]
        known = [track.expected for track in recent or self._departed]
        if not (parts and known):
            return guess, False
        near = belt_shift(known, seen, guess if recent else 0 * guess, self._size, NEAR)
        witnesses = [track.expected for track in recent if is_sure(track.last.part) and not track.unseen]

        def missing(shift: np.ndarray) -> float:
            """The share of the parts that were in plain view, and should still be, but are not where they should."""
            moved = [Region(mask.x + round(shift[0]), mask.y + round(shift[1]), mask.pixels) for mask in witnesses]
            due = [mask for mask in moved if mask.clipped(*self._size).area > mask.area / 2]
            return 1 - len(self._pairs(due, parts)) / len(due) if due else 0

        shift = guess if near is None else near
        share = 1 if near is None and len(witnesses) > 2 else missing(shift)
        if share <= 0.25 or not any(map(is_sure, parts)):
            return shift, False
        far = belt_shift(known, seen, 0 * guess, self._size, 1)
        if far is not None and missing(far) < min(share, 0.5):
            return far, True
        return shift if missing(shift) <= (0.5 if near is None else 0.75) else None, False

    def _pairs(self, known: Sequence[Region], parts: Sequence[Part]) -> dict[int, int]:
        """One to one, best overlap first."""
        known, seen = [mask.clipped(*self._size) for mask in known], [part.region for part in parts]
        boxes, shared = np.reshape([mask.box for mask in seen], (-1, 4)), np.zeros((len(known), len(seen)))
        for row, mask in enumerate(known):
            for column in np.flatnonzero(boxes_meet(boxes, mask.box)).tolist():
                shared[row, column] = mask.shared_area(seen[column])
        return match(shared / np.sqrt(np.outer([m.area for m in known], [m.area for m in seen]) + 1), MIN_OVERLAP)

    def _start(self, views: Sequence[View]) -> Track:
        self._ids += 1
        self._tracks.append(track := Track(self._ids, views[0].frame, views[-1]))
        track.settle(*views)
        return track

    def _extend(self, track: Track, view: View, shift: np.ndarray, finished: list[TrackedPart]) -> Track:
        """The track that ``view`` belongs to. A part at rest looks the same until another is put in its place."""
        if track in self._departed:
            self._departed.remove(track)
            self._tracks.append(track)
        track.add(view)
        if len(track.dissent) < SUSTAINED:
            return track
        if sum(track.counts) < SUSTAINED or not _at_rest(view.part, SUSTAINED * shift):
            track.settle()
            return track
        views, track.dissent, track.last = track.dissent, [], max(track.views[0], key=lambda each: each.frame)
        finished += self._end([track])
        return self._start(views)

    def _has_gone(self, track: Track, parts: Sequence[Part]) -> bool:
        mask = track.expected.clipped(*self._size)
        still = is_sure(track.last.part) and _at_rest(track.last.part, track.moved)
        bare = still and sum(mask.shared_area(part.region) for part in parts) < 0.3 * mask.area
        track.absent = (track.absent + 1) * bare
        return not mask.area or track.absent >= SUSTAINED or track.unseen > PATIENCE

    def _is_crossing_edge(self, part: Part, step: np.ndarray) -> bool:
        """The frame cuts it off on its way in or out, and the next frame or the last one shows that place better."""
        corner, extent = np.reshape(part.bbox, (2, 2))
        axis = int(np.argmax(step))
        is_cut = min(corner[axis], self._size[axis] - corner[axis] - extent[axis]) <= EDGE * self._size[axis]
        return is_cut and not _at_rest(part, step) and step[axis] < self._size[axis] / 2

    def _end(self, tracks: Sequence[Track]) -> list[TrackedPart]:
        """A part that has come back is reported again only if it has turned out to be defective."""
        self._tracks = [track for track in self._tracks if track not in tracks]
        step = np.abs(self._velocity) * (self._frame + 1) / max(1, self._frames_seen)  # between judged frames
        enough = np.clip(min(self._frames_seen, *np.divide(self._size, step + 1e-6)) // 4, 1, MIN_VIEWS)
        finished = []
        for track in tracks:
            track.settle()
            views, view = sum(track.counts), track.deciding_view()
            whole = sum(not self._is_crossing_edge(each.part, step) for kind in track.views for each in kind)
            if not (track.sure or whole >= enough or track.rejections > 1):
                self.flickers += views
                continue
            if track.reported is None or view.part.verdict == "defective" != track.reported:
                finished.append(TrackedPart(self.file_name, track.id, track.first_frame, track.last.frame, views, view))
                track.reported = view.part.verdict
            if not track.expected.clipped(*self._size).area:
                self._departed.append(track)
        self._departed = [t for t in self._departed if abs(t.moved).max() < BACKING_UP * max(self._size)]
        return finished


def _at_rest(part: Part, moved: np.ndarray) -> bool:
    return bool(np.hypot(*moved) < AT_REST * np.sqrt(part.region.area))

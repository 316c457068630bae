"""The views of one part, and the verdict that follows from them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...structures.parts import Part
from ...structures.regions import Region

MAX_VIEWS = 25  # the clearest are kept
UNSURE = 0.25  # a view with this much less confidence than the surest may be of another part
CLEAR = 0.1  # a view counts if it shows at most this much less than the clearest
SURE_SCORE, SURE_VISIBLE = 0.6, 0.5  # from these, one view proves that a part is there
SUSTAINED = 3  # views in a row; fewer may be noise
SCORE_JUMP = 2.0  # in log odds; the views of one part differ by less


@dataclass(frozen=True)
class View:
    part: Part
    frame: int
    jpeg: bytes = field(repr=False)  #: the whole frame, compressed since many views are kept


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


def is_sure(part: Part) -> bool:
    return part.score >= SURE_SCORE and part.visible_fraction >= SURE_VISIBLE


def contradict(first: Part, second: Part) -> bool:
    """Both show about as well, yet one is plainly defective and the other is not."""
    return (
        (first.verdict == "defective") != (second.verdict == "defective")
        and abs(first.anomaly_score - second.anomaly_score) > SCORE_JUMP
        and min(first.score, second.score) >= SURE_SCORE
        and abs(first.visible_fraction - second.visible_fraction) <= 2 * CLEAR
    )


@dataclass(eq=False)
class Track:
    id: int
    first_frame: int
    last: View
    moved: np.ndarray = field(default_factory=lambda: np.zeros(2))  #: since the last view
    unseen: int = 0  #: frames since then
    absent: int = 0  #: frames in a row in which its place was bare, while the belt stood still
    sure: bool = False  #: one of its views was
    reported: str | None = None  #: the verdict that it has left the frame with
    counts: list[int] = field(default_factory=lambda: [0, 0])  #: views as a part, and as an unknown object
    rejections: int = 0  #: views with the verdict defective
    views: tuple[list[View], list[View]] = field(default_factory=lambda: ([], []))
    dissent: list[View] = field(default_factory=list)  #: the latest views in a row that contradict those before
    proof: View | None = None  #: of a defect that has shown in several views in a row

    @property
    def expected(self) -> Region:
        mask = self.last.part.region
        return replace(mask, x=mask.x + round(self.moved[0]), y=mask.y + round(self.moved[1]))

    def add(self, view: View) -> None:
        """A view that contradicts the earlier ones waits in ``dissent``, since it may be of another part."""
        if sum(self.counts) and contradict(self.deciding_view().part, view.part):
            self.dissent.append(view)
        else:
            self.settle(view)
        self.last, self.moved, self.unseen, self.absent = view, np.zeros(2), 0, 0

    def settle(self, *more: View) -> None:
        """Take the views in ``dissent``, and ``more``, for views of this part."""
        if len(self.dissent) >= SUSTAINED:
            sides = [self.dissent[1]] + [self.deciding_view()] * (sum(self.counts) >= SUSTAINED)
            self.proof = next((each for each in sides if each.part.verdict == "defective"), None)
        for view in (*self.dissent, *more):
            part, views = view.part, self.views[view.part.unknown]
            self.counts[part.unknown] += 1
            self.rejections += part.verdict == "defective"
            self.sure |= is_sure(part)
            views.append(view)
            if len(views) > MAX_VIEWS:
                views.pop(int(np.argmin([each.part.visible_fraction for each in views])))
        self.dissent = []

    def deciding_view(self) -> View:
        """The median of the clearest views; of two the better, so that one noisy frame rejects nothing."""
        if self.proof:
            return self.proof
        views = self.views[self.counts[1] > self.counts[0]]
        surest = max(view.part.score for view in views)
        views = [view for view in views if view.part.score >= surest - UNSURE]
        fractions = [view.part.visible_fraction for view in views]
        best = max(np.quantile(fractions, 0.75, method="higher"), max(fractions) - CLEAR)  # the highest is often noise
        clear = [view for view in views if view.part.visible_fraction >= best - CLEAR]
        return sorted(clear, key=lambda view: view.part.anomaly_score)[(len(clear) - 1) // 2]

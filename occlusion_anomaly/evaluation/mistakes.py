"""Every verdict that disagrees with its label: a row for mistakes.csv, and the worst of each kind for the report."""

import codecs
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import FileError
from ..inference.frame_sources import ImageResult
from ..io.files import write_bytes
from ..io.images import encode_jpeg, read_image
from ..io.results import Entry, csv_line
from ..io.rle import decode_region
from ..structures.regions import Region
from ..visualization.photos import Photo
from ..visualization.pictures import close_up
from ..visualization.report import Report, TopK
from .matching import ImageOutcome, Outcome

MAX_CARDS = 60  # of each kind
HEADINGS = {
    "escape": "Defective parts that passed",
    "false reject": "Good parts that were rejected",
    "not rejected": "Defective parts left unsure or hidden",
    "missed": "Parts that were not found",
    "spurious": "Verdicts on no labelled part",
    "wrong type": "Parts taken for another type",
}
COLUMNS = ("file_name", "part", "mistake", "label", "defect", "type", "verdict", "anomaly_score", "category")


class MistakeCard(NamedTuple):
    name: str
    part: int | None
    text: str
    picture: bytes | None
    photo: Photo | None
    tags: str


class Mistakes:
    def __init__(self, report: Report, categories: Sequence[str]) -> None:
        self.report, self.categories = report, categories
        self.cards = {heading: TopK(MAX_CARDS) for heading in HEADINGS.values()}
        self.tags: dict[str, Counter[str]] = {heading: Counter() for heading in HEADINGS.values()}
        self._lines = [codecs.BOM_UTF8 + csv_line((*COLUMNS, "x", "y", "width", "height"))]

    def _kinds(self, outcome: ImageOutcome, parts: Sequence[Entry]) -> Iterator[tuple[str, Outcome | None, int | None]]:
        """With the label and the index of the prediction, where there is one."""
        known = self.report.manifest.categories
        for label in outcome.labels:
            if not label.found:
                yield "missed", label, None
            elif label.defective and label.verdict != "defective":
                yield "escape" if label.verdict == "good" else "not rejected", label, label.part
            elif label.verdict == "defective" and not label.defective:
                yield "false reject", label, label.part
            if len({label.found_as, self.categories[label.category_id]}.intersection(known)) == 2:
                yield "wrong type", label, label.part
        yield from (("escape", e, e.part) for e in outcome.uncounted if e.defective and e.verdict == "good")
        yield from (
            ("spurious", None, i) for i in outcome.spurious_parts if parts[i]["verdict"] in ("good", "defective")
        )

    def add(self, result: ImageResult, outcome: ImageOutcome) -> None:
        name, parts, report = result.source.name, result.entry["parts"], self.report
        image = cache(lambda: read_image(str(result.source.location), report.manifest.image_quality.white_level))
        for kind, label, index in self._kinds(outcome, parts):
            part: dict[str, Any] = {"verdict": "missed", "reason": None} if index is None else parts[index]
            number, rle = None if index is None else index + 1, label.segmentation if label else part["segmentation"]
            mask = decode_region(rle, *rle["size"][::-1])
            truth = ("defective" if label.defective else "good") if label else "no part"
            about = (truth, label.defect, self.categories[label.category_id]) if label else (truth, None, None)
            self._lines.append(csv_line((name, number, kind, *about, *map(part.get, COLUMNS[-3:]), *mask.box)))
            text = f"Labelled {', '.join(filter(None, about))}."
            picture = None
            if index is not None:
                text += f" Called {part['verdict']}, {part['category']}, with a score of {part['anomaly_score']:.2f}."
                picture = result.close_ups[index]
            if picture is None and mask.area:
                with suppress(FileError):  # the report names an image that cannot be read
                    picture = encode_jpeg(
                        close_up(Region(0, 0, image()), mask, "defective" if truth == "defective" else "good")
                    )
            tags = report.tags([{"category": about[2], **part}])
            self.tags[HEADINGS[kind]][tags] += 1
            badness = abs(part.get("anomaly_score", 0) - report.threshold)
            self.cards[HEADINGS[kind]].add(badness, MistakeCard(name, number, text, picture, result.photo, tags))

    def write(self, path: Path) -> None:
        write_bytes(path, b"".join(self._lines))

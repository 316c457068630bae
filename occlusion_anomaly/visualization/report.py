"""report.html: totals, the parts that need a look, the scores, then the images. Its size is bounded."""

import heapq
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain, groupby, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..io.images import encode_jpeg, read_image
from ..io.manifest import Manifest
from ..io.model_folder import REFERENCES
from ..io.results import Entry
from ..io.sources import Source
from ..structures.parts import REASONS, VERDICTS
from .pages import write_page
from .photos import Photo

MAX_PARTS = 300  # of each verdict
MAX_IMAGES = 300  # in each section
MAX_PHOTO_BYTES = 20_000_000  # of the JPEGs of all whole images
BIN = 0.25  # of anomaly score
PART_KEYS = ("file_name", "part", "frame", "category", "reason", "anomaly_score", "visible_fraction")


class TopK:
    """The ``limit`` cards of the highest rank, highest first."""

    def __init__(self, limit: int) -> None:
        self.limit, self.count = limit, 0
        self._heap: list[tuple[float, int, Any]] = []

    def add(self, rank: float, card: Any) -> None:
        self.count += 1
        (heapq.heappush if self.count <= self.limit else heapq.heappushpop)(self._heap, (rank, -self.count, card))

    def __iter__(self) -> Iterator[Any]:
        return (card for *_, card in sorted(self._heap, reverse=True))


class ImageCard(NamedTuple):
    name: str
    text: str
    photo: Photo | None = None
    tags: str | None = None  #: for the page's filter, which never hides a card without them


class Report:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest, self.started, self.input = folder, manifest, datetime.now().astimezone(), ""
        self.verdicts: Counter[str] = Counter()
        self.images = self.frames = self.dropped = self.flickers = 0
        self.finished = False
        self.types = {name: index for index, name in enumerate(manifest.categories)}
        self.part_cards = {verdict: TopK(MAX_PARTS) for verdict in ("defective", "unsure", "hidden")}
        self.not_judged, self.empty, self.image_cards = TopK(MAX_IMAGES), TopK(MAX_IMAGES), TopK(MAX_IMAGES)
        self.image_tags: Counter[str] = Counter()
        self._scores: Counter[tuple[int, str]] = Counter()

    @property
    def unread(self) -> int:
        return self.not_judged.count

    @property
    def threshold(self) -> float:
        return self.manifest.postprocessing.rule.threshold

    def describe_input(self, sources: Sequence[Source]) -> None:
        files = [os.path.abspath(source.location) for source in sources if isinstance(source.location, Path)]
        places = [os.path.commonpath(list(each)) for _, each in groupby(sorted(files), lambda file: Path(file).anchor)]
        self.input = ", ".join([*places, *(source.name for source in sources if source.is_camera)])

    def tags(self, parts: Iterable[Entry]) -> str:
        """What the page's filter knows of a card's parts: "verdict:type:reason" for each, with numbers for names."""
        rows = ((each, self.types.setdefault(each["category"], len(self.types))) for each in parts)
        reasons = {reason: index for index, reason in enumerate(REASONS)}
        return " ".join(sorted({f"{row['verdict']}:{kind}:{reasons.get(row['reason'], '')}" for row, kind in rows}))

    def add_part(self, row: Entry, picture: bytes | None, photo: Photo | None = None) -> None:
        """``row`` is a part with its ``file_name`` and number. ``picture`` is its close-up, unless it is good."""
        verdict, score, tags = row["verdict"], row["anomaly_score"], self.tags([row])
        self.verdicts[verdict] += 1
        self._scores[math.floor(score / BIN), tags] += 1
        if picture is not None:
            card = {key: row.get(key) for key in PART_KEYS} | {"picture": picture, "photo": photo, "tags": tags}
            self.part_cards[verdict].add(score, card)

    def add_image(self, entry: Entry, photo: Photo | None) -> None:
        """``entry`` is as in results.json."""
        name, parts = entry["file_name"], entry["parts"]
        self.images += "error" not in entry
        if not parts:
            (self.not_judged if "error" in entry else self.empty).add(0, ImageCard(name, entry.get("error", ""), photo))
            return
        verdicts, tags = Counter(part["verdict"] for part in parts), self.tags(parts)
        text = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in VERDICTS if verdicts[verdict])
        self.image_tags[tags] += 1
        self.image_cards.add(max(part["anomaly_score"] for part in parts), ImageCard(name, text, photo, tags))

    def summary(self) -> str:
        counts = ", ".join(f"{self.verdicts[verdict]} {verdict}" for verdict in VERDICTS)
        seen = [f"{self.images} images"] * bool(self.images or not self.frames)
        seen += [f"{self.frames} frames"] * bool(self.frames)
        notes = f"; {self.dropped} frames came too fast and were dropped" * bool(self.dropped)
        notes += f"; {self.flickers} doubtful detections were too brief to count as parts" * bool(self.flickers)
        notes += f"; {self.unread} could not be judged" * bool(self.unread)
        return f"{self.verdicts.total()} parts in {' and '.join(seen)}: {counts}{notes}"

    def write(
        self, path: Path, template: str = "report.html", first: Iterable[Photo | None] = (), **values: Any
    ) -> None:
        """``template`` may extend the report's own, and take ``values`` and the ``first`` photos."""
        judged = self.verdicts["good"] + self.verdicts["defective"]
        totals: dict[str, object] = {
            "yield": f"{self.verdicts['good'] / judged:.1%}" if judged else "none",
            "parts": self.verdicts.total(),
            **{verdict: self.verdicts[verdict] for verdict in VERDICTS},
            "images not judged": self.unread,
        }
        photos = self._photos(first)
        data = {
            "id": self.started.isoformat(),
            "types": self.manifest.categories,
            "scores": [[index * BIN, tags, count] for (index, tags), count in sorted(self._scores.items())],
            "bin": BIN,
            "threshold": self.threshold,
            "photos": [{"name": p.name, "file": p.file, "size": p.size, "parts": p.parts} for p in photos],
        }
        values |= {"totals": totals, "reasons": REASONS, "references": self._references()}
        write_page(path, template, report=self, photos=photos, data=data, **values)

    def _photos(self, first: Iterable[Photo | None]) -> dict[Photo, int]:
        """Numbered. The sections take turns, each with its worst first, until the page is full."""
        sections = [[card["photo"] for card in cards] for cards in self.part_cards.values()]
        sections += [[card.photo for card in cards] for cards in (self.image_cards, self.not_judged, self.empty)]
        chosen, size = dict[Photo, int](), 0
        for photo in filter(None, chain(*zip_longest(first, *sections))):
            if photo not in chosen and (size := size + len(photo.jpeg)) <= MAX_PHOTO_BYTES:
                chosen[photo] = len(chosen)
        return chosen

    def _references(self) -> list[tuple[bytes, int, int]]:
        """Each class's good part, with its width and height."""
        if not (self.folder / REFERENCES).is_file():
            return []
        pictures = np.array_split(read_image(self.folder / REFERENCES), len(self.manifest.categories))
        return [(encode_jpeg(picture), picture.shape[1], picture.shape[0]) for picture in pictures]

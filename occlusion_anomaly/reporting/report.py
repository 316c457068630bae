"""report.html: totals, the parts that need a look, the scores, then the images. Its size is bounded."""

import heapq
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from ..io.images import encode_jpeg, read_image
from ..io.model_folder import REFERENCES, Manifest
from ..structures.parts import VERDICTS
from . import charts, page

MAX_PARTS = 300  # of each verdict
MAX_IMAGES = 150  # in each section
SECTIONS = ("Could not be judged", "With defective parts", "With hidden parts", "No part found", "All parts good")
FILTER = """<script>
const menus = [...document.querySelectorAll("nav select")];
function filter() {
  const [verdict, type] = menus.map(menu => menu.value || "[^ ]+");
  const wanted = new RegExp(` ${verdict}:${type} `);
  for (const card of document.querySelectorAll("[data-parts]"))
    card.hidden = menus.some(menu => menu.value) && !wanted.test(card.dataset.parts);
}
menus.forEach(menu => menu.addEventListener("change", filter));
</script>"""
Entry = Mapping[str, Any]


class Worst:
    """The ``limit`` cards of the highest rank."""

    def __init__(self, limit: int) -> None:
        self.limit, self.count = limit, 0
        self._heap: list[tuple[float, int, str]] = []

    def add(self, rank: float, card: str) -> None:
        self.count += 1
        (heapq.heappush if self.count <= self.limit else heapq.heappushpop)(self._heap, (rank, -self.count, card))

    def section(self, title: str, rest: str = "results.csv has all") -> list[str]:
        if not self.count:
            return []
        cards = [card for *_, card in sorted(self._heap, reverse=True)]
        note = f"<p>These are the worst {self.limit}; {rest}.</p>" * (self.count > self.limit)
        return [f"<h2>{title} ({self.count})</h2>{note}", '<div class="cards">', *cards, "</div>"]


class Report:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.verdicts: Counter[str] = Counter()
        self.images = self.frames = self.dropped = 0
        self._types = {name: index for index, name in enumerate(manifest.categories)}
        self._scores: Counter[tuple[int, str]] = Counter()
        self._parts = {"defective": Worst(MAX_PARTS), "hidden": Worst(MAX_PARTS)}
        self._sections = {section: Worst(MAX_IMAGES) for section in SECTIONS}

    @property
    def unread(self) -> int:
        return self._sections[SECTIONS[0]].count

    def _tags(self, parts: Sequence[Entry]) -> str:
        tags = {f"{part['verdict']}:{self._types.setdefault(part['category'], len(self._types))}" for part in parts}
        return f'data-parts=" {" ".join(sorted(tags))} "'

    def add_part(self, row: Entry, picture: bytes | None) -> None:
        """``row`` is a part with its ``file_name`` and number. ``picture`` is its close-up, unless it is good."""
        verdict, score, tags = row["verdict"], row["anomaly_score"], self._tags([row])
        self.verdicts[verdict] += 1
        self._scores[math.ceil((score - self.manifest.calibration.threshold) / charts.BIN), verdict] += 1
        if picture is None:
            return
        place = f"part {row['part']}" + (f", frame {row['frame']}" if "frame" in row else "")
        known = row["category"] in self.manifest.categories
        reference = f'<div class="reference type{self._types[row["category"]]}" title="A good part"></div>' * known
        self._parts[verdict].add(
            score,
            f'<section class="{verdict}" {tags}><h3>{escape(row["reason"] or verdict)}: {escape(row["category"])}</h3>'
            f"<p>{escape(row['file_name'])}, {place}<br>score {score:.2f}, {row['visible_fraction']:.0%} visible</p>"
            f"{reference}{page.image(picture, 'The part, and its defect map')}</section>",
        )

    def add_image(self, entry: Entry, thumbnail: bytes | None) -> None:
        """``entry`` is as in results.json."""
        parts = entry["parts"]
        verdicts = Counter(part["verdict"] for part in parts)
        applies = ("error" in entry, "defective" in verdicts, "hidden" in verdicts, not verdicts, True)
        self.images += "error" not in entry
        text = entry.get("error") or ", ".join(f"{verdicts[name]} {name}" for name in VERDICTS if verdicts[name])
        picture = page.image(thumbnail, "The parts, coloured by verdict") if thumbnail else ""
        name = escape(entry["file_name"])
        card = f"<section {self._tags(parts)}><h3>{name}</h3><p>{escape(text)}</p>{picture}</section>"
        self._sections[SECTIONS[applies.index(True)]].add(max((p["anomaly_score"] for p in parts), default=0), card)

    def summary(self) -> str:
        counts = ", ".join(f"{self.verdicts[verdict]} {verdict}" for verdict in VERDICTS)
        seen = [f"{self.images} images"] * bool(self.images or not self.frames)
        seen += [f"{self.frames} frames"] * bool(self.frames)
        notes = f"; {self.dropped} frames came too fast and were dropped" * bool(self.dropped)
        notes += f"; {self.unread} could not be judged" * bool(self.unread)
        return f"{self.verdicts.total()} parts in {' and '.join(seen)}: {counts}{notes}"

    def write(self, path: Path, comparison: Sequence[str] = ()) -> None:
        """``comparison`` is HTML that follows the totals."""
        rule, judged = self.manifest.calibration, self.verdicts["good"] + self.verdicts["defective"]
        numbers = {
            "yield": f"{self.verdicts['good'] / judged:.1%}" if judged else "none",
            "parts": self.verdicts.total(),
        }
        numbers |= {verdict: self.verdicts[verdict] for verdict in VERDICTS} | {"images not judged": self.unread}
        verdicts = "".join(f"<option>{verdict}" for verdict in VERDICTS)
        types = "".join(f'<option value="{index}">{escape(name)}' for name, index in self._types.items())
        body = [
            page.totals(numbers),
            f"<p>{self.summary()}. Yield is the good parts' share of those that are not hidden. The model "
            f"<b>{escape(self.folder.resolve().name)}</b> calls a part defective above an anomaly score of "
            f"{rule.threshold:.2f}, set on {escape(rule.source)} for a false-reject rate of {rule.false_reject:.1%}. "
            "A hidden part shows no defect, but too little of it shows to pass it. Each card has a good part, "
            "the part in question, and its outline with the defect in magenta.</p>",
            *self._sections[SECTIONS[0]].section(SECTIONS[0]),
            *comparison,
            f'<nav><label>Verdict <select><option value="">all{verdicts}</select></label>'
            f'<label>Type <select><option value="">all{types}</select></label></nav>',
            *(line for name, cards in self._parts.items() for line in cards.section(f"{name.title()} parts")),
            "<h2>Scores</h2>" + charts.histogram(self._scores, rule.threshold) if self._scores else "",
            *(line for name in SECTIONS[1:] for line in self._sections[name].section(f"Images: {name.lower()}")),
            FILTER,
        ]
        page.write_page(path, "Inspection report", body, self._reference_style())

    def _reference_style(self) -> str:
        """Each class's good part is in the page once."""
        if not (self.folder / REFERENCES).is_file():
            return ""
        pictures = np.array_split(read_image(self.folder / REFERENCES), len(self.manifest.categories))
        return "".join(
            f".type{index} {{ aspect-ratio: {picture.shape[1]} / {picture.shape[0]}; "
            f"background-image: url({page.data_url(encode_jpeg(picture))}) }}"
            for index, picture in enumerate(pictures)
        )

"""report.html: the totals, then the images that need a look first. It loads nothing but the drawings beside it."""

from collections import Counter
from html import escape
from pathlib import Path
from urllib.parse import quote

from ..inspection import Inspection
from ..io.files import replacing
from ..io.model_folder import Calibration
from ..structures.parts import VERDICTS
from .drawing import COLOURS

MAX_CARDS = 200  # of each kind
STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; margin: 2rem auto; max-width: 76rem; padding: 0 1rem; color: #1c1c1c }
.totals, .cards { display: grid; gap: 1rem }
.totals { grid-template-columns: repeat(auto-fit, minmax(8rem, 1fr)) }
.cards { grid-template-columns: repeat(auto-fill, minmax(min(21rem, 100%), 1fr)) }
.totals div { background: #f3f3f3; padding: .6rem .9rem }
.totals b { display: block; font-size: 1.8rem }
h3 { margin: 0 0 .3rem; font-size: 1rem; overflow-wrap: anywhere }
img, table { width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: .1rem .5rem; text-align: left; border-bottom: 1px solid #ddd }
""" + "".join(f".{name} {{ box-shadow: inset .3rem 0 rgb({r} {g} {b}) }}\n" for name, (b, g, r) in COLOURS.items())
SECTIONS = ("Could not be read", "With defective parts", "With hidden parts", "No part found", "All parts good")


class Report:
    def __init__(self, model_name: str, calibration: Calibration) -> None:
        self.model_name, self.calibration = model_name, calibration
        self.verdicts: Counter[str] = Counter()
        self.images: Counter[str] = Counter()  # by section
        self._cards: dict[str, list[str]] = {section: [] for section in SECTIONS}

    @property
    def unread(self) -> int:
        return self.images[SECTIONS[0]]

    def add(self, result: Inspection, drawing: Path | None) -> None:
        """``drawing`` is relative to the report."""
        verdicts = [part.verdict for part in result.parts]
        applies = (bool(result.error), "defective" in verdicts, "hidden" in verdicts, not verdicts, True)
        section = SECTIONS[applies.index(True)]
        self.verdicts.update(verdicts)
        self.images[section] += 1
        if self.images[section] <= MAX_CARDS:
            self._cards[section].append(_card(result, drawing))

    def summary(self) -> str:
        counts = ", ".join(f"{self.verdicts[verdict]} {verdict}" for verdict in VERDICTS)
        unread = f"; {self.unread} could not be read" if self.unread else ""
        return f"{self.verdicts.total()} parts in {self.images.total() - self.unread} images: {counts}{unread}"

    def write(self, path: Path) -> None:
        totals = [f"<div><b>{self.images.total()}</b>images</div>"]
        totals += [f'<div class="{verdict}"><b>{self.verdicts[verdict]}</b>{verdict}</div>' for verdict in VERDICTS]
        rule = self.calibration
        lines = [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>Inspection report</title><style>{STYLE}</style><h1>Inspection report</h1>",
            f"<p>Model <b>{escape(self.model_name)}</b>. A part is defective above an anomaly score of "
            f"{rule.threshold:.2f}, set on {escape(rule.source)} for a false-reject rate of {rule.false_reject:.1%}. "
            "A hidden part shows no defect, but too little of it shows to pass it.</p>",
            f'<div class="totals">{"".join(totals)}</div>',
        ]
        for section, cards in self._cards.items():
            if cards:
                lines += [f"<h2>{section} ({self.images[section]})</h2>", '<div class="cards">', *cards, "</div>"]
            if self.images[section] > len(cards):
                lines.append(f"<p>These are the first {len(cards)}; results.csv has all.</p>")
        with replacing(path) as file:
            file.write("\n".join(lines) + "</html>\n")


def _card(result: Inspection, drawing: Path | None) -> str:
    card = f"<section><h3>{escape(result.file_name)}</h3>"
    if result.error:
        card += f"<p>{escape(result.error)}</p>"
    if drawing:
        link = quote(drawing.as_posix())
        card += f'<a href="{link}"><img loading="lazy" src="{link}" alt="The parts, coloured by verdict"></a>'
    rows = "".join(
        f'<tr><td class="{part.verdict}">{number}<td>{escape(part.category)}<td>{part.verdict}'
        f"<td>{part.anomaly_score:.2f}<td>{part.visible_fraction:.0%}"
        for number, part in enumerate(result.parts, 1)
    )
    head = "<tr><th>#<th>Part<th>Verdict<th>Anomaly<th>Visible"
    return card + (f"<table>{head}{rows}</table>" if rows else "") + "</section>"

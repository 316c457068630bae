"""What the HTML pages share. A page is one file that loads nothing, so that it can be sent on."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path

from ..inspection.overlay import COLOURS
from ..io.files import replacing

CSS_COLOURS: dict[str, str] = {name: f"rgb({red} {green} {blue})" for name, (blue, green, red) in COLOURS.items()}
STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; margin: 2rem auto; max-width: 76rem; padding: 0 1rem; color: #1c1c1c }
.totals, .cards { display: grid; gap: 1rem; align-items: start }
.totals { grid-template-columns: repeat(auto-fit, minmax(8rem, 1fr)) }
.cards { grid-template-columns: repeat(auto-fill, minmax(min(17rem, 100%), 1fr)) }
.totals div, .cards > * { background: #f3f3f3; padding: .6rem .9rem; overflow-wrap: anywhere }
.totals b { display: block; font-size: 1.8rem }
h3, .cards p { margin: 0 0 .3rem; font-size: .95rem }
img, svg { display: block; max-width: 100% }
.cards img, .reference { width: 100% }
.reference { background-size: cover }
svg { width: 46rem; font-size: 12px }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: .1rem .8rem .1rem 0; text-align: left; border-bottom: 1px solid #ddd }
nav { position: sticky; top: 0; z-index: 1; background: white; padding: .6rem 0; display: flex; gap: 1.5rem }
""" + "".join(f".{name} {{ box-shadow: inset .35rem 0 {colour} }}\n" for name, colour in CSS_COLOURS.items())


def data_url(picture: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"


def image(picture: bytes, description: str, kind: str = "jpeg") -> str:
    return f'<img src="{data_url(picture, kind)}" alt="{escape(description)}">'


def totals(values: Mapping[str, object]) -> str:
    """A box for each, in a verdict's colour if it is named for one."""
    boxes = (f'<div class="{name * (name in COLOURS)}"><b>{value}</b>{name}</div>' for name, value in values.items())
    return f'<div class="totals">{"".join(boxes)}</div>'


def table(headers: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}" for cell in cells)

    return f"<table>{line(headers, 'th')}{''.join(line(row, 'td') for row in rows)}</table>"


def write_page(path: Path, title: str, body: Iterable[str], style: str = "") -> None:
    with replacing(path) as file:
        file.write('<!doctype html><html lang="en"><meta charset="utf-8">\n')
        file.write('<meta name="viewport" content="width=device-width, initial-scale=1">\n')
        file.write(f"<title>{escape(title)}</title><style>{STYLE}{style}</style><h1>{escape(title)}</h1>\n")
        file.writelines(f"{line}\n" for line in body)
        file.write("</html>\n")

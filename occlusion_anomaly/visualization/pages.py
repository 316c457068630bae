"""Render the HTML pages. A page is one file that loads nothing, so that it can be sent on."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from ..io.files import replacing
from .overlay import COLOURS

CSS_COLOURS: dict[str, str] = {name: f"rgb({red} {green} {blue})" for name, (blue, green, red) in COLOURS.items()}


def data_url(picture: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"


def _template(name: str) -> Template:
    """Every value is escaped, so that users' text stays text."""
    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters.update(data_url=data_url, format_with=format)
    environment.globals.update(colours=CSS_COLOURS)
    return environment.get_template(name)


def render_page(template: str, **values: Any) -> str:
    return _template(template).render(values)


def write_page(path: Path, template: str, **values: Any) -> None:
    with replacing(path) as file:
        file.writelines(_template(template).generate(values))

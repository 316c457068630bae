"""Write results.json and results.csv as results arrive, so that a long run holds none of them in memory."""

import csv
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .files import replacing

PART_COLUMNS = ("verdict", "anomaly_score", "category", "score", "angle", "visible_fraction")
COLUMNS = ("file_name", "part", *PART_COLUMNS, "x", "y", "width", "height", "error")


def _as_text(value: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _rows(image: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """One row a part. An image without parts has a row too, so that it is not overlooked."""
    if not image["parts"]:
        yield {"file_name": image["file_name"], "error": image.get("error")}
    for number, part in enumerate(image["parts"], 1):
        box = dict(zip(("x", "y", "width", "height"), part["bbox"], strict=True))
        yield {"file_name": image["file_name"], "part": number, **{key: part[key] for key in PART_COLUMNS}, **box}


@contextmanager
def results_writer(folder: Path) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yield a function that takes one image's entry. Both files appear when the block ends."""
    # Excel reads a CSV as UTF-8 only if it starts with the byte order mark.
    with replacing(folder / "results.json") as document, replacing(folder / "results.csv", "utf-8-sig") as sheet:
        table = csv.DictWriter(sheet, COLUMNS)
        table.writeheader()
        document.write('{"images": [')
        separator = "\n"

        def write(image: dict[str, Any]) -> None:
            nonlocal separator
            document.write(separator + json.dumps(image, allow_nan=False))
            separator = ",\n"
            table.writerows({key: _as_text(value) for key, value in row.items()} for row in _rows(image))

        yield write
        document.write("\n]}\n")

"""Write results.json and results.csv as results arrive, so that a long run holds none of them in memory."""

import csv
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from .files import replacing

PART_COLUMNS = ("verdict", "anomaly_score", "reason", "category", "score", "angle", "visible_fraction")
BOX_COLUMNS, TRACK_COLUMNS = ("x", "y", "width", "height"), ("frame", "first_frame", "last_frame")
COLUMNS = ("file_name", "part", *PART_COLUMNS, *BOX_COLUMNS, *TRACK_COLUMNS, "error")
Entry = dict[str, Any]


def _as_text(value: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def rows(image: Entry) -> Iterator[Entry]:
    """One row a part. An image without parts has a row too, so that it is not overlooked."""
    if not image["parts"]:
        yield {"file_name": image["file_name"], "error": image.get("error")}
    for number, part in enumerate(image["parts"], 1):
        yield {"file_name": image["file_name"], "part": number, **part}


class ResultsWriter:
    def __init__(self, document: IO[str], tracks: IO[str], sheet: IO[str]) -> None:
        self._lists, self._counts = {"images": document, "tracks": tracks}, {"images": 0, "tracks": 0}
        self._table = csv.DictWriter(sheet, COLUMNS, extrasaction="ignore")
        self._table.writeheader()

    def add_entry(self, kind: str, entry: Entry) -> None:
        """Add to results.json's list of "images" or of "tracks"."""
        self._lists[kind].write("," * bool(self._counts[kind]) + "\n" + json.dumps(entry, allow_nan=False))
        self._counts[kind] += 1

    def add_row(self, row: Entry) -> None:
        cells = {**row, **dict(zip(BOX_COLUMNS, row.get("bbox", ()), strict=False))}
        self._table.writerow({key: _as_text(value) for key, value in cells.items()})


@contextmanager
def results_writer(folder: Path) -> Iterator[ResultsWriter]:
    """Both files appear when the block ends."""
    with (
        replacing(folder / "results.json") as document,
        replacing(folder / "results.csv", "utf-8-sig") as sheet,  # Excel needs the byte order mark to read UTF-8
        TemporaryFile("w+", dir=folder) as tracks,
    ):
        document.write('{"images": [')
        yield ResultsWriter(document, tracks, sheet)
        document.write('\n], "tracks": [')
        tracks.seek(0)
        shutil.copyfileobj(tracks, document)
        document.write("\n]}\n")

"""Write results.json and results.csv as results arrive. Both are whole at any time, and say if more is to come."""

import codecs
import csv
import json
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from io import StringIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from ..errors import FileError
from .files import GrowingFile, writing
from .output_folder import DOCUMENT, SHEET

PART_COLUMNS = ("verdict", "anomaly_score", "reason", "category", "score", "angle", "visible_fraction")
BOX_COLUMNS, TRACK_COLUMNS = ("x", "y", "width", "height"), ("frame", "first_frame", "last_frame")
PICK_COLUMNS = ("pick_x", "pick_y", "pick_x_mm", "pick_y_mm", "pick_order", "covered_by_parts", "image_ok")
SPLIT = {"bbox": BOX_COLUMNS, "pick_point": PICK_COLUMNS[:2], "pick_point_mm": PICK_COLUMNS[2:4]}
COLUMNS = ("file_name", "part", *PART_COLUMNS, *BOX_COLUMNS, *TRACK_COLUMNS, "error", *PICK_COLUMNS)
Entry = dict[str, Any]
UNFINISHED = {"file_name": "", "error": "the run has not finished"}


def _as_text(value: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def rows(image: Entry) -> Iterator[Entry]:
    """One row a part. An image without parts has a row too, so that it is not overlooked."""
    if not image["parts"]:
        yield {"file_name": image["file_name"], "error": image.get("error"), "image_ok": False}
    for number, part in enumerate(image["parts"], 1):
        yield {"file_name": image["file_name"], "part": number, **part, "image_ok": image["ok"]}


def csv_line(cells: Iterable[Any]) -> bytes:
    text = StringIO()
    csv.writer(text).writerow(map(_as_text, cells))
    return text.getvalue().encode(errors="backslashreplace")


def _row(row: Entry) -> bytes:
    cells = {name: value for key, names in SPLIT.items() for name, value in zip(names, row.get(key, ()), strict=False)}
    if "frame" not in row:  # there, parts go by their tracks' ids
        cells["covered_by_parts"] = " ".join(str(index + 1) for index in row.get("covered_by", ()))
    return csv_line(map({**row, **cells}.get, COLUMNS))


class ResultsWriter:
    def __init__(self, document: GrowingFile, tracks: IO[bytes], sheet: GrowingFile) -> None:
        self._document, self._tracks, self._sheet, self._comma = document, tracks, sheet, b""

    def add_entry(self, kind: str, entry: Entry) -> None:
        """Add to results.json's list of "images" or of "tracks". The tracks get there when the run ends."""
        data = json.dumps(entry, allow_nan=False).encode()
        if kind == "images":
            self._add_item(data)
        else:
            with writing(self._document.path):
                self._tracks.write(data + b"\n")

    def add_row(self, row: Entry) -> None:
        self._sheet.add(_row(row))

    def _add_item(self, data: bytes) -> None:
        self._document.add(self._comma + b"\n" + data)
        self._comma = b","

    def end(self, finished: bool) -> None:
        self._document.add(b'\n], "tracks": [', b'\n], "finished": false}\n')
        self._comma = b""
        self._tracks.seek(0)
        for line in self._tracks:
            if line.endswith(b"\n"):  # a full disk may have cut the last one short
                self._add_item(line[:-1])
        if finished:
            self._document.add(b"", b'\n], "finished": true}\n')
            self._sheet.add(b"", b"")


@contextmanager
def results_writer(folder: Path) -> Iterator[ResultsWriter]:
    """The files count as finished if the block ends without an exception."""
    header = codecs.BOM_UTF8 + csv_line(COLUMNS)  # Excel needs the byte order mark to read UTF-8
    ending = b'\n], "tracks": [], "finished": false}\n'
    with (
        closing(GrowingFile(folder / DOCUMENT, b'{"images": [', ending)) as document,
        closing(GrowingFile(folder / SHEET, header, _row(UNFINISHED))) as sheet,
        TemporaryFile(dir=folder) as tracks,
    ):
        writer = ResultsWriter(document, tracks, sheet)
        try:
            yield writer
        except BaseException:
            with suppress(FileError, OSError):  # the first error is the one to report
                writer.end(finished=False)
            raise
        writer.end(finished=True)

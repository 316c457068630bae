"""JSON files, and writes that either finish or leave the old file as it was."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ..errors import FileError

MAX_FILE_BYTES = 1_000_000_000


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise FileError(path, f"it is over the limit of {MAX_FILE_BYTES:,} bytes")
        return path.read_bytes()
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from None


def read_json(path: Path) -> Any:
    data = read_bytes(path)
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise FileError(path, f"not valid JSON: {error}") from None


@contextmanager
def writing(path: str | Path) -> Iterator[None]:
    """Give a failed write the name of its file."""
    try:
        yield
    except OSError as error:
        raise FileError(path, f"it cannot be written: {error.strerror or error}") from None


@contextmanager
def replacing(path: Path, encoding: str | None = "utf-8") -> Iterator[IO[Any]]:
    """A file that takes the place of ``path`` when the block ends. Without an ``encoding`` it is binary."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    options: dict[str, Any] = {"encoding": encoding, "errors": "backslashreplace", "newline": ""}
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("w", **options) if encoding else partial.open("wb") as file:
                yield file
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    with replacing(path, encoding=None) as file:
        file.write(data)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value, indent=2, allow_nan=False) + "\n")


class GrowingFile:
    """A new file that is whole after every write, since ``ending`` is written again behind what is added."""

    def __init__(self, path: Path, start: bytes, ending: bytes) -> None:
        self.path, self._ending, self._length = path, ending, 0
        with writing(path):
            self._file = path.open("xb", buffering=0)
        self.add(start)

    def add(self, data: bytes, ending: bytes | None = None) -> None:
        """If the disk is full, the file is put back as it was."""
        ending = self._ending if ending is None else ending
        with writing(self.path):
            try:
                self._write(data + ending)
            except OSError:
                self._write(self._ending)
                raise
        self._length, self._ending = self._length + len(data), ending

    def _write(self, data: bytes) -> None:
        self._file.seek(self._length)
        while data:
            data = data[self._file.write(data) :]
        self._file.truncate()

    def close(self) -> None:
        self._file.close()

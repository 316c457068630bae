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
def replacing(path: Path, encoding: str | None = "utf-8") -> Iterator[IO[Any]]:
    """A file that takes the place of ``path`` when the block ends. Without an ``encoding`` it is binary."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    options: dict[str, Any] = {"encoding": encoding, "errors": "backslashreplace", "newline": ""}
    try:
        with partial.open("w", **options) if encoding else partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    try:
        with replacing(path, encoding=None) as file:
            file.write(data)
    except OSError as error:
        raise FileError(path, f"it cannot be written: {error.strerror}") from None


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value, indent=2, allow_nan=False) + "\n")

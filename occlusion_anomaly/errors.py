"""The errors that a user can mend. Anything else that escapes is a bug."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """A file, folder or setting cannot be used; the message says which and why."""


class FileError(InputError):
    """One file cannot be used. ``cause`` is the message without the file's name."""

    def __init__(self, path: str | Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


@contextmanager
def naming(path: str | Path) -> Iterator[None]:
    """Give an InputError the name of the file that it is about."""
    try:
        yield
    except FileError:
        raise
    except InputError as error:
        raise FileError(path, str(error)) from None

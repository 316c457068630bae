"""The model that a server judges with, which follows its folder."""

import logging
from pathlib import Path

import numpy as np

from ..inference.inspector import Inspector

logger = logging.getLogger(__name__)


class WatchedModel:
    """``inspector`` is replaced as a whole, so a frame that has taken it is judged by one model."""

    def __init__(self, folder: Path, device: str | None, runtime: str | None) -> None:
        self.folder, self._options = folder, (device, runtime)
        self._state = self._files()
        self.inspector = self._load()
        self.error: str | None = None  #: why the folder's present content is not in use

    def _files(self) -> list[tuple[str, int, int, int]]:
        try:
            stats = [(path.name, path.stat()) for path in sorted(self.folder.iterdir())]
        except OSError:  # it is being replaced
            return []
        return [(name, each.st_ino, each.st_size, each.st_mtime_ns) for name, each in stats]

    def _load(self) -> Inspector:
        inspector = Inspector(self.folder, *self._options)
        inspector.predictor(np.zeros((128, 128, 3), np.uint8), scale=1)  # the first call is slow
        return inspector

    def follow(self) -> None:
        """Take the folder up again if it has changed."""
        if (state := self._files()) == self._state:
            return
        self._state = state
        try:
            self.inspector, self.error = self._load(), None
            logger.info("Took up the changed model in %s.", self.folder)
        except Exception as error:  # whatever is wrong with it, the line goes on
            self.error = str(error)
            logger.error("%s; the old model goes on.", error)

"""The file beside a model's folder from which `fit --resume` goes on."""

import pickle
from io import BytesIO
from pathlib import Path
from typing import Any

import torch

from ..errors import FileError
from .timed import TimedTrainer


class FitCheckpoint:
    def __init__(self, out: Path, settings: Any) -> None:
        """``settings`` must be equal for a run to go on. They are plain Python values."""
        self.path, self.settings = out.resolve().with_name(f"{out.resolve().name}.checkpoint"), settings

    def save(self, trainer: TimedTrainer) -> None:
        buffer, partial = BytesIO(), self.path.with_name(f"{self.path.name}.partial")
        torch.save({**trainer.state_dict(), "settings": self.settings}, buffer)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(buffer.getbuffer())
            partial.replace(self.path)
        except OSError as error:
            raise FileError(self.path, f"it cannot be written: {error.strerror}") from None
        finally:
            if partial.is_file():
                partial.unlink()

    def load(self, trainer: TimedTrainer) -> None:
        if not self.path.is_file():
            raise FileError(self.path, "there is no checkpoint to resume from")
        try:
            state = torch.load(self.path, "cpu", weights_only=True)
            if state["settings"] != self.settings:
                raise FileError(self.path, "it is from other photos or options; repeat those, or drop --resume")
            trainer.load_state_dict(state)
        except (RuntimeError, KeyError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise FileError(self.path, f"it is damaged ({type(error).__name__}); drop --resume") from None

"""The file beside a model's folder from which `fit --resume` goes on."""

import pickle
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import torch

from ...data.pseudo_labels import PseudoLabel
from ...errors import FileError
from ...io.files import write_bytes
from ..timed_trainer import TimedTrainer


class FitCheckpoint:
    def __init__(self, out: Path, settings: Any) -> None:
        """``settings`` must be equal for a run to go on. They are plain Python values."""
        self.path, self.settings = out.resolve().with_name(f"{out.resolve().name}.checkpoint"), settings

    def save(self, trainer: TimedTrainer, labels: Sequence[Sequence[PseudoLabel]]) -> None:
        """``labels`` are those of the real piles, once they are made. A later model would give others."""
        buffer, plain = BytesIO(), [list(map(tuple, each)) for each in labels]
        torch.save({**trainer.state_dict(), "settings": self.settings, "pseudo_labels": plain}, buffer)
        write_bytes(self.path, buffer.getbuffer())

    def load(self, trainer: TimedTrainer) -> list[list[PseudoLabel]]:
        if not self.path.is_file():
            raise FileError(self.path, "there is no checkpoint to resume from")
        try:
            state = torch.load(self.path, "cpu", weights_only=True)
            if state["settings"] != self.settings:
                raise FileError(self.path, "it is from other photos or options; repeat those, or drop --resume")
            trainer.load_state_dict(state)
            return [[PseudoLabel(*label) for label in each] for each in state["pseudo_labels"]]
        except (RuntimeError, KeyError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise FileError(self.path, f"it is damaged ({type(error).__name__}); drop --resume") from None

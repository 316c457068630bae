"""Training against the clock, so that `fit` takes the same time on any machine."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.utils.events import EventStorage
from tqdm import tqdm

from ..data.annotations import Record
from .trainer import Trainer

WARM_UP, COOL_DOWN = 0.03, 0.6  # shares of the budget over which the learning rate rises and falls


@dataclass
class Budget:
    """``steps``, where given, counts instead of ``seconds``. The clock starts at the first look."""

    seconds: float
    steps: int | None = None
    _start: float | None = None

    def spent(self, step: int) -> float:
        if self.steps:
            return step / self.steps
        self._start = self._start or time.monotonic()
        return (time.monotonic() - self._start) / self.seconds


def rate_factor(progress: float) -> float:
    return min(1, progress / WARM_UP + 0.01, (1 - progress) / COOL_DOWN)


class TimedTrainer(Trainer):
    """Trains on one mapper's scenes until its budget is spent, and writes no files."""

    progress = 0.0

    def __init__(self, cfg: CfgNode, mapper: Callable[[Record], Record]) -> None:
        self.mapper = mapper
        super().__init__(cfg)

    def build_train_data(self) -> tuple[list[Record], Callable[[Record], Record]]:
        return [{"annotations": [{}]}], self.mapper  # a scene mapper needs nothing from its record

    def build_hooks(self) -> list[HookBase]:
        return []

    def train_within(self, budget: Budget, show_progress: bool = False) -> int:
        """Returns the number of steps taken."""
        bar_format = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left{postfix}"
        bar = tqdm(
            desc="Training", total=1, bar_format=bar_format, smoothing=0, mininterval=1, disable=not show_progress
        )
        with EventStorage() as self.storage, bar:
            while (progress := budget.spent(self.iter)) < 1:
                self.progress = progress
                for group in self.optimizer.param_groups:
                    group["lr"] = group["initial_lr"] * rate_factor(progress)
                self.storage.iter = self.iter
                self.run_step()
                self.iter += 1
                bar.set_postfix_str(f"loss {self.storage.history('total_loss').median(50):.2f}", refresh=False)
                bar.update(progress - bar.n)
            bar.n = 1
        return self.iter

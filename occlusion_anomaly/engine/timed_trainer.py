"""Training for a given time, so that `fit` takes about as long on any machine."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.utils.events import EventStorage

from ..data.datasets.records import Record
from ..data.loader import training_batches
from ..errors import InputError
from .trainer import Trainer

COOL_DOWN = 0.6  # share of the steps over which the learning rate falls to zero
LADDER = 2 ** (1 / 5)
RECORD_EVERY = 20  # steps


@dataclass
class Budget:
    """Turns ``seconds`` into a number of steps, unless ``steps`` is given and ``seconds`` is infinite.

    The clock makes one decision, a quarter of the way in and before the schedule depends on it, among numbers
    that lie LADDER apart. So a second run nearly always takes the same steps, and then gives the same model.
    """

    seconds: float
    steps: int | None = None
    reserve: int = 0  #: the time of this many steps is left over for what follows, up to an eighth of all
    spent: float = 0.0
    warm: tuple[int, float] | None = None  #: a step and its time, after the first slow ones

    def record(self, step: int, seconds: float) -> None:
        """``step`` steps are done, the last in ``seconds``."""
        self.spent += seconds
        if self.warm is None:
            self.warm = (step, self.spent) if self.spent > 0.08 * self.seconds else None
        elif self.spent > 0.25 * self.seconds:
            speed = (step - self.warm[0]) / (self.spent - self.warm[1])
            total = step + speed * (self.seconds - self.spent)
            reserve = min(self.reserve, total / 8)
            affordable = max(step, total - reserve)
            if self.steps is None:
                self.steps = int(LADDER ** math.floor(math.log(affordable, LADDER)))
            elif self.steps + reserve > step + speed * (
                1.06 * self.seconds - self.spent
            ):  # the machine has become busy
                self.steps = int(affordable)

    def progress(self, step: int) -> float:
        return step / self.steps if self.steps else self.spent / self.seconds


class TimedTrainer(Trainer):
    """Trains on a mapper's scenes until its budget is spent, and writes no files. ``mapper`` may be replaced."""

    warm_up_steps = 30

    def __init__(self, cfg: CfgNode, mapper: Callable[[Record], Record], budget: Budget) -> None:
        self.mapper, self.budget = mapper, budget
        self.losses: dict[int, dict[str, float]] = {}  #: by step
        super().__init__(cfg)

    def _batches(self) -> Iterator[list[Record]]:
        while True:
            mapper = self.mapper  # it needs nothing from its record
            for batch in training_batches(self.cfg, [{"annotations": [{}]}], mapper, self.seed, self.iter):
                yield batch
                if self.mapper is not mapper:
                    break

    def build_hooks(self) -> list[HookBase]:
        return []

    @property
    def progress(self) -> float:
        return self.budget.progress(self.iter)

    def load_starting_weights(self) -> None:
        """Without Detectron2's list of the weights that a pretrained backbone lacks. Those that misfit still raise."""
        disabled = logging.root.manager.disable
        logging.disable(logging.WARNING)
        try:
            self.resume_or_load(resume=False)
        finally:
            logging.disable(disabled)

    def take_steps(self) -> Iterator[float]:
        """Yields the progress, from 0 to 1, after each step. Time that the caller takes counts too."""
        clock = time.monotonic()
        with EventStorage() as self.storage:
            while self.progress < 1:
                factor = min(1, (self.iter + 1) / self.warm_up_steps, (1 - self.progress) / COOL_DOWN)
                for group in self.optimizer.param_groups:
                    group["lr"] = group["initial_lr"] * factor
                self.storage.iter = self.iter
                try:
                    self.run_step()
                except FloatingPointError:
                    raise InputError(f"the loss diverged at step {self.iter}; lower SOLVER.BASE_LR") from None
                self.iter += 1
                before, clock = clock, time.monotonic()
                self.budget.record(self.iter, clock - before)
                if self.iter % RECORD_EVERY == 1 or self.progress >= 1:
                    histories = self.storage.histories().items()
                    self.losses[self.iter] = {k: float(h.avg(RECORD_EVERY)) for k, h in histories if k[:5] == "loss_"}
                yield self.progress

    def state_dict(self) -> dict[str, Any]:
        networks = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        return {**networks, "step": self.iter, "budget": asdict(self.budget), "losses": self.losses}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.model.load_state_dict(state_dict["model"])
        self.optimizer.load_state_dict(state_dict["optimizer"])
        self.iter, self.budget, self.losses = state_dict["step"], Budget(**state_dict["budget"]), state_dict["losses"]

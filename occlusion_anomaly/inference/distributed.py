"""Share images among the processes that ``torchrun`` starts."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

Item = TypeVar("Item")


@dataclass(frozen=True)
class DistributedContext:
    rank: int = 0
    size: int = 1

    @classmethod
    def from_environment(cls) -> "DistributedContext":
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return cls()
        return cls(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))

    def local_device(self, device: str | None) -> str | None:
        return f"cuda:{os.environ['LOCAL_RANK']}" if self.size > 1 and device == "cuda" else device

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.rank :: self.size]

    def gather(self, results: Iterator[Item], total: int) -> Iterator[Item]:
        """From each process's results for its `share` of ``total`` items, all results in order."""
        if self.size == 1:
            yield from results
            return
        from torch import distributed

        distributed.init_process_group("gloo")
        try:
            for _ in range(0, total, self.size):
                batch: list[Any] = [None] * self.size
                distributed.all_gather_object(batch, next(results, None))
                yield from (result for result in batch if result is not None)
        finally:
            distributed.destroy_process_group()

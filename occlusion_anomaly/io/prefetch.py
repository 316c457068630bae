"""Let decoding, inference and writing run at the same time, with a bounded number of images in flight."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")


def prefetch(work: Callable[[Item], Output], items: Iterable[Item], threads: int = 1) -> Iterator[Output]:
    """``map``, in order, with ``work`` on so many other threads."""
    pending: deque[Future[Output]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > threads:
                    yield pending.popleft().result()
        except Exception:  # what came before a failure is still given
            yield from (future.result() for future in pending if not future.exception())
            raise
        yield from (future.result() for future in pending)

"""Let decoding, inference and writing run at the same time, with a bounded number of images in flight."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")


def prefetch(work: Callable[[Item], Output], items: Iterable[Item], threads: int = 1) -> Iterator[Output]:
    """``map``, with ``work`` on so many other threads. Results and failures come in the order that ``map`` has."""
    pending: deque[Future[Output]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for future in _submitted(pool, work, items):
            pending.append(future)
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _submitted(
    pool: ThreadPoolExecutor, work: Callable[[Item], Output], items: Iterable[Item]
) -> Iterator[Future[Output]]:
    try:
        yield from (pool.submit(work, item) for item in items)
    except Exception as error:  # it waits its turn, so that what came before it is still given
        failed: Future[Output] = Future()
        failed.set_exception(error)
        yield failed

import threading

import pytest

from occlusion_anomaly.io.prefetch import prefetch


def test_results_keep_their_order_when_later_work_ends_first():
    last_done = threading.Event()

    def work(item):
        assert item == 2 or last_done.wait(10)
        last_done.set()
        return -item

    assert list(prefetch(work, range(7), threads=3)) == [0, -1, -2, -3, -4, -5, -6]


@pytest.mark.parametrize("failing", ["work", "items"])
def test_everything_before_a_failure_is_given_and_nothing_after_it(failing):
    def inverse(number):
        return 1 / (4 - number)

    work, items = (inverse, range(9)) if failing == "work" else (float, map(inverse, range(9)))
    results = prefetch(work, items, threads=3)
    assert [next(results) for _ in range(4)] == [1 / 4, 1 / 3, 1 / 2, 1]
    with pytest.raises(ZeroDivisionError):
        next(results)

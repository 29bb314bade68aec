"""Quick tasks are handed between threads in groups, which changes no result."""

import itertools
import time
import weakref

import numpy as np
import pytest

from voxmill._base.threads import run_in_groups


@pytest.mark.parametrize(("threads", "ahead"), [(1, 0), (1, 2), (3, 5)])
@pytest.mark.parametrize("failing", [0, 1, 37, 200])
def test_every_result_before_an_error_is_given_in_order(threads, ahead, failing):
    found = []
    results = run_in_groups(
        lambda n: n + 0 / (n - failing), range(300), threads=threads, ahead=ahead
    )
    with pytest.raises(ZeroDivisionError):
        found.extend(results)
    assert found == list(range(failing))


@pytest.mark.parametrize(("seconds", "most"), [(0.006, 3), (0, 48)])
def test_only_quick_tasks_run_further_ahead(seconds, most):
    tasks, taken = itertools.count(), 20 if seconds else 500
    results = run_in_groups(lambda n: seconds and time.sleep(seconds), tasks, threads=1, ahead=2)
    assert len(list(itertools.islice(results, taken))) == taken
    assert 2 <= next(tasks) - taken <= most
    results.close()


def test_a_result_is_freed_before_the_rest_of_its_group():
    results = run_in_groups(np.zeros, range(200), threads=1, ahead=2)
    assert all(weakref.ref(next(results))() is None for _ in range(200))

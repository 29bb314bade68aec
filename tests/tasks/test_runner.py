"""Running tasks, with a toy job that squares numbers."""

import os
import threading
from contextlib import closing
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
from tasks.toy_jobs import Counts, Model, Squares, Waits

import voxmill
from voxmill._audio.clips import reading_order
from voxmill._tasks import runner
from voxmill._tasks.runner import Failure, Job, TaskRunner, cut_into_tasks

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals")
anywhere = pytest.mark.parametrize("isolate", [False, True])


def run(tasks, *, job=None, jobs=2, isolate=False, **options):
    """Return the sorted results, and the failures by their items."""
    with TaskRunner(jobs, isolate=isolate, progress=False) as tasks_runner:
        total = sum(map(len, tasks))
        found = list(tasks_runner.run(job or Squares(), tasks, label="", total=total, **options))
    results = sorted(n for each in found if not isinstance(each, Failure) for n in each)
    return results, {each.item: each for each in found if isinstance(each, Failure)}


@anywhere
def test_a_task_that_runs_out_of_memory_is_cut_up_until_one_item_is_to_blame(isolate):
    results, failures = run([[*range(7), "memory", *range(7, 20)], [20, 21]], isolate=isolate)
    assert results == [n**2 for n in range(22)]
    assert "not enough memory" in failures.pop("memory").problem
    assert not failures


@posix
def test_a_crash_is_expected_again_but_a_kill_is_not():
    results, failures = run([[1, "exit", 2], ["kill", 3]], isolate=True)
    assert results == [1, 4, 9]
    assert {item: each.lasts for item, each in failures.items()} == {"exit": np.inf, "kill": 0}
    assert "find more memory" in failures["kill"].problem


def test_crash_after_crash_is_blamed_on_the_installation_unless_they_were_expected(monkeypatch):
    monkeypatch.setattr(runner, "_HOPELESS", 1)
    with pytest.raises(voxmill.DataError, match="Check the installation"):
        run([["exit"]], isolate=True)
    assert "exit" in run([["exit"]], isolate=True, is_suspect=lambda _: True)[1]


@anywhere
def test_an_error_ends_the_run(isolate):
    with pytest.raises(voxmill.UsageError, match="As asked"):
        run([[1, "error"]], isolate=isolate)


def test_a_job_that_cannot_be_pickled_is_refused_with_its_advice():
    with pytest.raises(voxmill.UsageError, match=Job.pickling_advice):
        run([[1]], job=type("Local", (Squares,), {})(), isolate=True)


def test_a_job_may_limit_its_threads():
    assert len(set(run([["thread"]] * 12, job=Squares(most_at_once=2), jobs=6)[0])) <= 2


@posix
@anywhere
def test_closing_lets_a_running_task_save_its_work(tmp_path, isolate):
    threads = set(threading.enumerate())
    with TaskRunner(2, isolate=isolate, progress=False) as tasks_runner:
        results = tasks_runner.run(Waits(tmp_path), [["wait"], ["go"]], label="", total=2)
        with closing(results):
            next(results)
    assert (tmp_path / "saved").exists()
    assert set(threading.enumerate()) <= threads


@posix
def test_a_child_and_what_lasts_go_on_from_job_to_job_until_the_child_is_lost():
    first, second = Model(), Model()
    with TaskRunner(1, isolate=True, progress=False) as tasks_runner:

        def do(name, *models):
            (result,) = tasks_runner.run(Counts(name, list(models)), [[0, 1]], label="", total=2)
            return result

        found = [do("a", first), do("b"), do("c", second, first), do("d", first, second)]
        child = found[0][1]
        counts = {"a": [1], "b": [], "c": [1, 2], "d": [3, 2]}
        assert found == [(name, child, each) for name, each in counts.items()]
        os.kill(child, 9)
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        _, child, counts = do("e", second, first)
        assert counts == [1, 1]
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)


@pytest.mark.parametrize("least", [1, 100, 768, 5000])
@pytest.mark.parametrize("group", [1, 7])
def test_tasks_keep_their_order_their_groups_and_their_least_size(least, group):
    items = np.arange(3000)
    tasks = list(cut_into_tasks(items, items // group, np.full(3000, 300_000), least))
    assert np.concatenate(tasks).tolist() == items.tolist()
    assert all(task[0] % group == 0 for task in tasks)
    assert min(map(len, tasks)) >= min(least, 3000)
    assert len(tasks) >= min(3000 // (2 * least), 20)


def test_rows_of_whole_files_are_cut_into_tasks_in_any_order():
    table = pa.table({"audio_file": [f"{n}.wav" for n in range(500)]})
    rows = np.random.default_rng(0).permutation(500)
    tasks = list(islice(cut_into_tasks(*reading_order(table, rows)), 500))
    assert 1 < len(tasks) < 500
    assert np.concatenate(tasks).tolist() == rows.tolist()

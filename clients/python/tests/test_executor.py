import asyncio
import concurrent.futures
import os
import signal
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import heddle
import pytest
from cluster import PATIENCE, is_alive, read_pid, until

# As with a user's script, the tasks must not need to import this file.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.fixture
def executor(client):
    with heddle.Executor(client) as executor:
        yield executor


def hang(pid_file):
    pid_file.write_text(str(os.getpid()))
    time.sleep(600)


def test_closures_lambdas_and_local_classes_make_the_round_trip(executor):
    @dataclass
    class Point:
        x: int

    offset = 10
    future = executor.submit(lambda point, by: Point(point.x * by + offset), Point(2), by=3)
    assert isinstance(executor, concurrent.futures.Executor)
    assert future.result() == Point(16)


def test_a_future_leads_to_its_jobs_logs_and_outputs(client):
    def work():
        print(os.environ["WORD"])
        Path("file").write_text("kept")

    with heddle.Executor(client, env={"WORD": "hi"}, outputs=["file"]) as executor:
        job = executor.submit(work).job
    assert (job.logs(), job.status().name, job.status().succeeded) == ("hi\n", "work", True)
    assert Path("out/0/file") in job.fetch_outputs("out")


def test_an_exception_comes_back_with_its_traceback(executor):
    def inner():
        raise KeyError("the key")

    future = executor.submit(lambda: inner())
    with pytest.raises(KeyError, match="the key") as raised:
        future.result()
    shown = "".join(traceback.format_exception(raised.value))
    assert "in inner" in shown and future.job.containers()[0].id in shown
    assert future.job.wait().status().final_status == "FAILED"


def test_what_cannot_be_pickled_is_an_error(executor):
    class NeedsTwo(Exception):
        def __init__(self, first, second):
            super().__init__(first)

    def fail():
        raise NeedsTwo("awkward", 2)

    with pytest.raises(TypeError, match="cannot pickle"):
        executor.submit(print, threading.Lock())
    with pytest.raises(TypeError, match="cannot pickle"):
        executor.submit(lambda: threading.Lock()).result()
    with pytest.raises(heddle.TaskError, match="NeedsTwo: awkward") as raised:
        executor.submit(fail).result()
    assert "in fail" in str(raised.value.__cause__)


def test_a_crash_is_reported_with_its_status_and_stderr(executor):
    def crash():
        print("last words", file=sys.stderr)
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(heddle.TaskError, match="last words") as raised:
        executor.submit(crash).result()
    assert raised.value.exit_status == 137


def test_a_missing_interpreter_is_named(client):
    with heddle.Executor(client, python="/no/python") as executor:
        assert "/no/python" in str(executor.submit(print).exception())


def test_a_node_needs_only_python_and_the_shipped_modules(client, tmp_path, monkeypatch):
    Path("project").mkdir()
    Path("project/shipped_module.py").write_text("def where(): return __file__")
    monkeypatch.chdir("project")
    monkeypatch.syspath_prepend(tmp_path / "project")
    import shipped_module

    # Without site-packages on either side, the task can find neither heddle nor cloudpickle.
    bare = tmp_path / "bare"
    bare.write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"')
    bare.chmod(0o755)
    with heddle.Executor(client, python=bare, files=["."]) as executor:
        executor._watchdog.ensure_running()
        monkeypatch.setattr(sys, "path", [it for it in sys.path if "site-packages" not in it])
        where = executor.submit(shipped_module.where).result()
    assert where.endswith("/shipped_module.py") and not where.startswith(str(tmp_path))


def test_large_arguments_and_results_go_through_the_store(executor):
    data = os.urandom(3_000_000)
    assert executor.submit(lambda data: data * 4, data).result() == data * 4


def test_a_map_is_one_job_with_results_in_order(client, executor):
    results = executor.map(lambda a, b: a * b, range(5), iter(range(10, 99)))
    assert list(results) == [0, 11, 24, 39, 56]
    [status] = client.jobs(user=results.job.status().user)
    assert status.tasks.total == 5
    assert list(executor.map(print, [])) == []


@pytest.mark.parametrize(("chunksize", "tasks"), [(None, 12), (100, 3)])
def test_a_long_map_shares_tasks(executor, monkeypatch, chunksize, tasks):
    monkeypatch.setattr("heddle.executor.executor.UNCHUNKED_CALLS_MAX", 12)
    monkeypatch.setattr("heddle.executor.executor.TASKS_PER_SLOT", 1)
    results = executor.map(str, range(250), chunksize=chunksize)
    assert list(results) == [str(number) for number in range(250)]
    assert results.job.status().tasks.total == tasks


def test_a_map_yields_up_to_an_exception_and_then_kills_the_rest(executor):
    results = executor.map(
        lambda n: time.sleep(600) if n > 0 else 6 // n, range(-3, 3), chunksize=2
    )
    assert [next(results) for _ in range(3)] == [-2, -3, -6]
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert results.job.wait(PATIENCE).status().final_status == "KILLED"


def test_a_map_that_times_out_or_is_closed_is_killed(executor):
    late, closed = executor.map(time.sleep, [600], timeout=0), executor.map(time.sleep, [600])
    with pytest.raises(concurrent.futures.TimeoutError):
        next(late)
    closed.close()
    assert [it.job.wait(PATIENCE).status().state for it in (late, closed)] == ["KILLED"] * 2


def test_only_a_calls_last_run_counts(client):
    def succeed_on(attempt):
        assert os.environ["HEDDLE_TASK_ATTEMPT"] == attempt, os.environ["HEDDLE_TASK_ATTEMPT"]
        return attempt

    with heddle.Executor(client, retries=1) as executor:
        results = executor.map(succeed_on, ["2", "1", "never"])
        assert [next(results), next(results)] == ["2", "1"]
        with pytest.raises(AssertionError, match=r"^2"):
            next(results)


def test_cancelling_a_running_call_kills_it_and_no_other(executor, tmp_path):
    doomed, other = (executor.submit(hang, tmp_path / name) for name in "ab")
    pid, other_pid = read_pid(tmp_path / "a"), read_pid(tmp_path / "b")
    until("the future runs", doomed.running)
    assert doomed.cancel() and doomed.cancelled()
    assert concurrent.futures.wait([doomed], PATIENCE).done == {doomed}
    doomed.job.wait(PATIENCE)
    assert not is_alive(pid) and is_alive(other_pid)

    executor.shutdown(cancel_futures=True)
    assert other.cancelled() and not is_alive(other_pid)
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(print)


def test_quick_calls_overtake_a_slow_one(executor):
    slow, quick = executor.submit(time.sleep, 600), [executor.submit(abs, -n) for n in range(12)]
    done = concurrent.futures.as_completed([slow, *quick], PATIENCE)
    assert sorted(next(done).result() for _ in quick) == list(range(12))
    slow.job.kill("by hand")
    with pytest.raises(heddle.TaskError, match=r"KILLED.*by hand"):
        slow.result()


def test_asyncio_can_await_a_call(executor):
    async def call():
        return await asyncio.get_running_loop().run_in_executor(executor, divmod, 7, 2)

    assert asyncio.run(call()) == (3, 1)


def test_bad_arguments_are_named(client, executor):
    with pytest.raises(TypeError, match="'gang' is not an option"):
        heddle.Executor(client, gang=True)
    with pytest.raises(TypeError, match=r"4 is not a heddle\.Client"):
        heddle.Executor(4)
    with pytest.raises(ValueError, match="lease"):
        heddle.Executor(client, lease=1)
    with pytest.raises(TypeError, match="not callable"):
        executor.submit("print")
    with pytest.raises(ValueError, match="chunksize"):
        executor.map(print, [1], chunksize=0)

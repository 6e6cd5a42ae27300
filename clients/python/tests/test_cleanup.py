"""However a program with an `Executor` ends, its tasks end too."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import heddle
import pytest
from cluster import PATIENCE, is_alive, read_pid, until

PROGRAM = """
import os, pathlib, signal, sys, time, heddle

def hang(pid_file):
    pid_file.write_text(str(os.getpid()))
    time.sleep(600)

signal.signal(signal.SIGINT, signal.default_int_handler)
executor = heddle.Executor(heddle.Client(sys.argv[1]), lease=sys.argv[2])
future = executor.submit(hang, pathlib.Path("pid").absolute())
print(future.job.id, executor._watchdog._process.pid, flush=True)
"""


@contextmanager
def program(cluster, tmp_path, ending, lease="1h"):
    """Gives the process, its job and its watchdog's pid, once the task runs."""
    command = [sys.executable, "-c", PROGRAM + ending, cluster.urls[0], lease]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        try:
            id, watchdog = process.stdout.readline().split()
            job, task = cluster.client().job(id), read_pid(tmp_path / "pid")
            yield process, job, int(watchdog)
            assert job.wait(PATIENCE).status().final_status == "KILLED"
            assert not is_alive(task)
            until("the watchdog has ended", lambda: not is_alive(watchdog))
        finally:
            process.kill()


@pytest.mark.parametrize("ending", ["pass", "1 / 0", "os._exit(0)", "with executor: 1 / 0"])
def test_an_exit_kills_the_tasks(cluster, tmp_path, ending):
    with program(cluster, tmp_path, f"input()\n{ending}") as (process, _, _):
        process.communicate("\n", PATIENCE)


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("SIGINT", "with executor: future.result()"),
        ("SIGINT", "executor.shutdown()"),
        ("SIGTERM", "future.result()"),
        ("SIGKILL", "future.result()"),
    ],
)
def test_a_signal_to_the_process_group_kills_the_tasks(cluster, tmp_path, name, ending):
    with program(cluster, tmp_path, ending) as (process, _, _):
        os.killpg(process.pid, getattr(signal, name))
        assert process.wait(PATIENCE) == -getattr(signal, name)


def test_forked_children_neither_end_the_tasks_nor_keep_them(cluster, tmp_path):
    ending = """
if not os.fork():
    sys.exit()
os.wait()
if not os.fork():
    sys.stdin.read()
    os._exit(0)
print("forked", flush=True)
future.result()
"""
    with program(cluster, tmp_path, ending) as (process, job, watchdog):
        assert process.stdout.readline() == "forked\n"
        assert is_alive(watchdog) and not job.status().has_ended
        process.kill()


def test_the_lease_ends_the_tasks_of_a_lost_machine(cluster, tmp_path):
    with program(cluster, tmp_path, "future.result()", lease="4s") as (process, _, watchdog):
        os.kill(process.pid, signal.SIGSTOP)
        os.kill(watchdog, signal.SIGKILL)
        process.kill()


def test_the_lease_is_extended_up_to_the_timeout_even_if_the_watchdog_dies(client):
    with heddle.Executor(client, lease=5, timeout=7) as executor:
        future = executor.submit(time.sleep, 600)
        executor._watchdog._process.kill()
        assert isinstance(future.exception(PATIENCE), heddle.TaskError)
    status = future.job.status()
    assert future.job.spec()["timeout_seconds"] == 5
    assert status.finished_at - status.submitted_at >= 7000

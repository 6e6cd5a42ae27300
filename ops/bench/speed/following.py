"""How late `heddle logs --follow` prints a line, and what idle followers cost an agent."""

import os
import resource
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from . import processes
from .heddle import Heddle, Setup
from .metrics import Metric, grown_with_size
from .system import NODE
from .workloads import Samples

TASKS_PER_TENTH = 40
FOLLOWERS_PER_TENTH = 100
LINES = 200
# This time spreads the lines over several of the follower's long polls, in case it uses any.
PAUSE_BETWEEN_LINES_SECONDS = 0.05
IDLE_SECONDS = 20
IDLE_METRICS = Metric.IDLE_LONG_POLLS_CPU, Metric.IDLE_STREAMS_CPU

IDLE_CPU_PERCENT_MAX = 2


def run(setup: Setup) -> Samples:
    tasks, followers = TASKS_PER_TENTH * setup.tenths, FOLLOWERS_PER_TENTH * setup.tenths
    _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))
    with setup.cluster() as heddle, ExitStack() as stack:
        heddle.start_agent(NODE, vcores=tasks, memory_mb=65536)
        pipes = [heddle.daemons.folder / f"pipe-{task}" for task in range(tasks)]
        inputs = [stack.enter_context(open(open_pipe(it), "wb", buffering=0)) for it in pipes]
        heddle.run(f"echo ready; exec cat {heddle.daemons.folder}/pipe-$HEDDLE_TASK_INDEX", tasks)
        command = [heddle.binary, "logs", "--follow", heddle.last_job]
        follower = subprocess.Popen(
            [*command, f"--server={heddle.entry_url}"], stdout=subprocess.PIPE
        )
        with follower:
            try:
                assert follower.stdout
                for _ in range(tasks):
                    assert follower.stdout.readline() == b"ready\n"
                for number in range(LINES):
                    time.sleep(PAUSE_BETWEEN_LINES_SECONDS)
                    line, started = f"line {number}\n".encode(), time.perf_counter()
                    # The prime step takes the lines through the tasks in a scattered order.
                    inputs[number * 37 % tasks].write(line)
                    assert follower.stdout.readline() == line
                    yield Metric.FOLLOW_DELAY, (time.perf_counter() - started) * 1000
            finally:
                follower.kill()

        job = f"/v1/applications/{heddle.last_job}"
        containers = heddle.call("GET", f"{heddle.entry_url}{job}/containers?limit={tasks}")
        logs = [f"/v1/containers/{it['id']}/logs/stderr" for it in containers["items"]]
        alone = agent_cpu_percent(heddle, [])
        long_polls = [f"{logs[number % tasks]}?wait=10m" for number in range(followers)]
        streams = [f"{job}/log-events?wait=10m&task_index={it % tasks}" for it in range(followers)]
        for metric, targets in zip(IDLE_METRICS, (long_polls, streams), strict=True):
            yield metric, max(0, round(agent_cpu_percent(heddle, targets) - alone, 2))


def open_pipe(path: Path) -> int:
    """Opens a new named pipe for reading too, so that the call does not wait for a reader."""
    os.mkfifo(path)
    return os.open(path, os.O_RDWR)


def agent_cpu_percent(heddle: Heddle, targets: list[str]) -> float:
    """Measures the agent while a request for each of `targets` is open on a server."""
    server, agent = urlsplit(heddle.entry_url), heddle.daemons.running[NODE].pid

    def open_to_agent() -> int:
        return len(list(Path(f"/proc/{agent}/fd").iterdir()))

    with ExitStack() as stack:
        for target in targets:
            connection = socket.create_connection((server.hostname, server.port or 80))
            stack.enter_context(connection)
            connection.sendall(f"GET {target} HTTP/1.1\r\nHost: {server.netloc}\r\n\r\n".encode())
        heddle.daemons.until("the agent has the requests", lambda: open_to_agent() >= len(targets))
        heddle.daemons.until("the agent has read them", lambda: cpu_percent(agent, 1) < 20)
        return cpu_percent(agent, IDLE_SECONDS)


def cpu_percent(pid: int, seconds: float) -> float:
    before = processes.cpu_seconds(pid)
    time.sleep(seconds)
    return 100 * (processes.cpu_seconds(pid) - before) / seconds


def missed_targets(tenth: dict[Metric, list[float]], full: dict[Metric, list[float]]) -> list[str]:
    """Checks the samples of the full size, if it was run. The growth check needs both sizes."""
    missed = [
        f"{metric.value} is not under {IDLE_CPU_PERCENT_MAX}"
        for metric in IDLE_METRICS
        if metric in full and median(full[metric]) >= IDLE_CPU_PERCENT_MAX
    ]
    return missed + grown_with_size([Metric.FOLLOW_DELAY], tenth, full)

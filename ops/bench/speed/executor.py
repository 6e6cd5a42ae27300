"""What `heddle.Executor.map` costs, beside starting as many interpreters with `xargs -P`."""

import os
import subprocess
import sys
import time
from statistics import median

from sandbox import REPOSITORY

from .heddle import Setup
from .metrics import Metric
from .system import NODE, SLOTS
from .workloads import Samples

CALLS_PER_TENTH = 100
ROUNDS = 3
SLOWDOWN_MAX = 2
# The package is installed as a user would have it. An editable one would slow every interpreter.
VENV = REPOSITORY / "target/bench-python"
PYTHON = str(VENV / "bin/python")

PROGRAM = """
import sys, heddle
calls, chunksize = int(sys.argv[2]), int(sys.argv[3]) or None
with heddle.Executor(heddle.Client(sys.argv[1])) as executor:
    results = list(executor.map(lambda n: n + 1, range(calls), chunksize=chunksize))
assert results == list(range(1, calls + 1))
"""


def install() -> None:
    # The benchmark starts again as process 1 of its sandbox, which reaches no registry.
    if os.getpid() != 1:
        pip = [sys.executable, "-m", "pip", "--python", PYTHON, "--disable-pip-version-check"]
        subprocess.run([sys.executable, "-m", "venv", "--clear", "--without-pip", VENV], check=True)
        subprocess.run([*pip, "install", "--quiet", REPOSITORY / "clients/python"], check=True)


def run(setup: Setup) -> Samples:
    calls = CALLS_PER_TENTH * setup.tenths
    xargs = ["sh", "-c", f'seq {calls} | xargs -n 1 -P {SLOTS} "$0" -c pass', PYTHON]
    with setup.cluster() as heddle:
        heddle.start_agent(NODE)
        program = [PYTHON, "-c", PROGRAM, heddle.entry_url, str(calls)]
        for _ in range(ROUNDS):
            yield Metric.XARGS_INTERPRETERS, timed(xargs)
            yield Metric.EXECUTOR_MAP, timed([*program, "0"])
            yield Metric.EXECUTOR_MAP_UNCHUNKED, timed([*program, "1"])


def timed(command: list[str]) -> float:
    """Returns the milliseconds of the whole process, with its imports and its shutdown."""
    started = time.perf_counter()
    subprocess.run(command, cwd=VENV, check=True)
    return (time.perf_counter() - started) * 1000


def missed_targets(full: dict[Metric, list[float]]) -> list[str]:
    if Metric.EXECUTOR_MAP not in full:
        return []
    limit = SLOWDOWN_MAX * median(full[Metric.XARGS_INTERPRETERS])
    is_missed = median(full[Metric.EXECUTOR_MAP]) > limit
    return [f"{Metric.EXECUTOR_MAP.value} is over {limit:.0f}"] if is_missed else []

"""How fast files go into the file store and come out, beside `curl` and a plain file server."""

import os
import random
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from . import processes
from .heddle import Heddle, Setup
from .metrics import Metric
from .system import NODE
from .workloads import Samples

MEGABYTES_PER_TENTH = 100
FILES_PER_TENTH = 1000
FILE_BYTES_MAX = 20_000
ROUNDS = 3
FILE_SERVER_PORT = 8190
COPIES = 3
# The job waits for a label that no node has, so that only the upload is timed.
UPLOAD_ONLY = ["run", "--detach", "--labels=none"]

SLOWDOWN_MAX = 2
GROWTH_MB_MAX = 100
UNCHANGED_MS_MAX = 1000


def run(setup: Setup) -> Samples:
    with setup.cluster() as heddle:
        heddle.start_agent(NODE)
        terms, before = heddle.term_sum(), peak_megabytes(heddle)
        server = [sys.executable, str(Path(__file__).with_name("file_server.py"))]
        heddle.daemons.start("file-server", [*server, str(FILE_SERVER_PORT)])
        heddle.daemons.until("the file server listens", is_file_server_up)
        for _ in range(ROUNDS):
            yield from large_file(heddle, MEGABYTES_PER_TENTH * setup.tenths)
        yield from small_files(heddle, FILES_PER_TENTH * setup.tenths)
        after = peak_megabytes(heddle)
        yield Metric.FILES_GROWTH, max(after[name] - before[name] for name in before)
        yield Metric.FILES_ELECTIONS, heddle.term_sum() - terms


def large_file(heddle: Heddle, megabytes: int) -> Samples:
    folder, url = heddle.daemons.folder, f"http://127.0.0.1:{FILE_SERVER_PORT}/served"
    source = folder / "source"
    with source.open("wb") as file:
        for _ in range(megabytes):
            file.write(os.urandom(1_000_000))
    curl = ["curl", "--silent", "--show-error", "--fail", url]
    yield Metric.CURL_IN, timed([*curl, "--upload-file", str(source)])[0]
    yield Metric.CURL_OUT, timed([*curl, "--output", str(folder / "fetched")])[0]
    yield Metric.FILE_IN, timed(cli(heddle, *UPLOAD_ONLY, f"--file={source}", "true"))[0]

    script = ["--detach", f"--file={source}", "--output=source", "true"]
    heddle.last_job = timed(cli(heddle, "run", *script))[1].strip()
    started = time.perf_counter()
    heddle.until_idle()
    yield Metric.FILE_THROUGH_TASK, (time.perf_counter() - started) * 1000
    yield Metric.FILE_OUT, timed(cli(heddle, "cp", heddle.last_job, str(folder / "home")))[0]
    subprocess.run(["cmp", source, folder / "home/0/source"], check=True)
    shutil.rmtree(folder / "home")
    for name in "source", "served", "fetched":
        (folder / name).unlink()


def small_files(heddle: Heddle, count: int) -> Samples:
    project, sizes = heddle.daemons.folder / "project", random.Random(1)
    for number in range(count):
        path = project / f"package-{number // 100}/module-{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(sizes.randrange(FILE_BYTES_MAX)))
    command = cli(heddle, *UPLOAD_ONLY, "--file=.", "true")
    yield Metric.FOLDER_IN, timed(command, project)[0]
    for number in range(ROUNDS):
        yield Metric.FOLDER_UNCHANGED, timed(command, project)[0]
        (project / f"package-{number}/module-{number * 100}.py").write_text("changed")
        yield Metric.FOLDER_CHANGED, timed(command, project)[0]


def cli(heddle: Heddle, command: str, *arguments: str) -> list[str]:
    cache = f"XDG_CACHE_HOME={heddle.daemons.folder}/cache"
    return ["env", cache, heddle.binary, command, f"--server={heddle.entry_url}", *arguments]


def timed(command: list[str], folder: Path | None = None) -> tuple[float, str]:
    """Returns the milliseconds and the output. Earlier writes reach the disk first."""
    os.sync()
    started = time.perf_counter()
    result = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True)
    return (time.perf_counter() - started) * 1000, result.stdout


def is_file_server_up() -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", FILE_SERVER_PORT)) == 0


def peak_megabytes(heddle: Heddle) -> dict[str, float]:
    running = heddle.daemons.running.items()
    return {name: processes.peak_resident_mb(daemon.pid) for name, daemon in running}


def missed_targets(full: dict[Metric, list[float]]) -> list[str]:
    if Metric.FILE_IN not in full:
        return []
    limits = {
        Metric.FILE_IN: SLOWDOWN_MAX * COPIES * median(full[Metric.CURL_IN]),
        Metric.FILE_OUT: SLOWDOWN_MAX * median(full[Metric.CURL_OUT]),
        Metric.FOLDER_UNCHANGED: UNCHANGED_MS_MAX,
        Metric.FILES_GROWTH: GROWTH_MB_MAX,
        Metric.FILES_ELECTIONS: 0,
    }
    return [
        f"{metric.value} is over {limit:.0f}"
        for metric, limit in limits.items()
        if median(full[metric]) > limit
    ]

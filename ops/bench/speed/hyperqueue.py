"""HyperQueue's server and worker, which its Python package runs as threads of this process."""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

from downloads import PIP, Download, run_client

from .system import SLOTS

VERSION = "0.27.0"
HYPERQUEUE = Download(
    f"hyperqueue-{VERSION}",
    lambda home: run_client(*PIP, "install", f"--target={home}", f"hyperqueue=={VERSION}"),
)


class HyperQueue:
    # Few starts are timed, because HyperQueue notices the end of a job only once a second.
    starts_per_round, tasks_per_job = 10, 4000

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        sys.path.append(str(HYPERQUEUE.home))
        os.environ |= {"TQDM_DISABLE": "1", "RUST_LOG": "error"}
        self.folder, self.package = folder, importlib.import_module("hyperqueue")
        self.cluster: Any = None
        self.client: Any = None
        self.last_job: Any = None

    def start(self) -> None:
        worker = importlib.import_module("hyperqueue.cluster").WorkerConfig(cores=SLOTS)
        self.cluster = self.package.LocalCluster(str(self.folder), worker)
        self.client = self.cluster.client()

    def run(self, script: str, tasks: int) -> None:
        job = self.package.Job(default_workdir=self.folder)
        for _ in range(tasks):
            job.program(["/bin/sh", "-c", script])
        self.last_job = self.client.submit(job)

    def until_idle(self) -> None:
        self.client.wait_for_jobs([self.last_job])

    def stop(self) -> None:
        self.cluster.stop()

"""Downloads tasks' outputs, from the file store or from their nodes."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

from ..errors import ApiError, HeddleError, TransferError, UnreachableError
from ..models import Container, Json
from ..transport import Transport
from .unpack import unpack

TRIES_MAX = 3
IN_MEMORY_BYTES_MAX = 8 << 20
LOST = -100
# A run has this in its diagnostics if the file store refused its outputs.
OUTPUTS_ON_NODE = "its outputs are still on the node"


def fetch_outputs(
    transport: Transport, job_path: str, runs: list[Container], dest: Path, task: int | None
) -> list[Path]:
    """One task's failure does not stop the others. The first error is raised at the end."""
    last_runs = {run.task_index: run for run in runs}
    # The outputs are listed after the runs, so a run that was seen to end has its outputs here.
    stored = {
        item["task_index"]: item
        for item in transport.items(f"{job_path}/outputs")
        if task in (None, item["task_index"])
    }
    if task is not None and not last_runs and not stored:
        raise ValueError(f"task: the job has no task {task} that has started")
    dest.mkdir(parents=True, exist_ok=True)
    paths: list[Path] = []
    errors: list[HeddleError] = []
    for index in sorted(last_runs.keys() | stored.keys()):
        try:
            paths += _fetch_task(
                transport, last_runs.get(index), stored.get(index), dest / str(index)
            )
        except (ApiError, TransferError) as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return paths


def _fetch_task(
    transport: Transport, last_run: Container | None, stored: Json | None, folder: Path
) -> list[Path]:
    def fetch(container: str, route: str, digest: str | None = None) -> list[Path]:
        path = f"/v1/containers/{container}/{route}"
        with download(transport, path, digest, scratch=str(folder.parent)) as tar:
            return unpack(tar, folder)

    is_unstored = last_run and (not stored or _number(stored["container"]) < _number(last_run.id))
    if last_run and is_unstored:
        if OUTPUTS_ON_NODE in last_run.diagnostics:
            return fetch(last_run.id, "files")
        # A run that ends meanwhile moves its outputs from the node to the store.
        for route in [] if last_run.has_ended else ["files", "outputs"]:
            try:
                return fetch(last_run.id, route)
            except ApiError as error:
                if error.code not in ("outputs_gone", "invalid_request"):
                    raise
        if not stored and last_run.exit_status == LOST:
            raise TransferError(f"{last_run.id} was lost with its node, and so were its outputs")
    return fetch(stored["container"], "outputs", stored["sha256"]) if stored else []


def _number(container: str) -> int:
    return int(container.rpartition("_")[2])


@contextmanager
def download(
    transport: Transport, path: str, digest: str | None = None, scratch: str | None = None
) -> Iterator[IO[bytes]]:
    """Gives a temporary file with the whole download, so that nothing damaged is ever unpacked."""
    for _ in range(TRIES_MAX):
        with (
            closing(transport.send("GET", path, stream=True)) as response,
            tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES_MAX, dir=scratch) as file,
        ):
            hasher = hashlib.sha256()
            try:
                for chunk in response.chunks():
                    hasher.update(chunk)
                    file.write(chunk)
            except UnreachableError as error:
                cause = str(error)
                continue
            if digest in (None, hasher.hexdigest()):
                file.seek(0)
                yield file
                return
            cause = f"the copy on {response.server} is damaged"
            transport.servers.mark_failed(response.server)
    raise TransferError(f"the download of {path} keeps failing: {cause}")

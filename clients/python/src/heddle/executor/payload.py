"""The caller's side of `worker.py`: what a job takes to its tasks, and what comes back."""

import functools
import importlib.util
import io
import itertools
import marshal
import pickle
import sys
import tarfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from ..errors import ApiError, RemoteTraceback, TaskError, TransferError
from ..files.inputs import File
from ..files.outputs import download
from ..models import Container
from ..transport import Transport
from . import worker

Call = tuple[Sequence[Any], Mapping[str, Any]]

# The arguments are the preferred interpreter and the one to use on a node that lacks it.
LAUNCH_SCRIPT = (
    'python=$1; command -v "$python" >/dev/null || python=$2; '
    f'exec "$python" -u "$HEDDLE_TASK_DIR/{worker.RUNNER_FILE}"'
)


@dataclass(frozen=True)
class Outcome:
    """The results of a task's calls, up to the first call that failed."""

    values: list[Any]
    error: BaseException | None = None


def command(python: str | None) -> list[str]:
    same_version = f"python{sys.version_info.major}.{sys.version_info.minor}"
    interpreters = [python or sys.executable, python or same_version]
    return ["/bin/sh", "-c", LAUNCH_SCRIPT, "heddle", *interpreters]


def input_files(function: Callable[..., Any], chunks: Sequence[Sequence[Call]]) -> list[File]:
    """`chunks` has the calls of each task."""
    module_path = [str(Path(entry).absolute()) for entry in sys.path]
    header = sys.version_info[:2], sys.executable, module_path, cloudpickle.dumps(function)
    pickles = [cloudpickle.dumps(chunk) for chunk in chunks]
    offsets = itertools.accumulate(map(len, pickles), initial=8 * (len(pickles) + 1))
    table = [offset.to_bytes(8, "big") for offset in offsets]
    return [
        File(_runner(), worker.RUNNER_FILE),
        File(pickle.dumps(header, protocol=4), worker.FUNCTION_FILE),
        File(b"".join(table + pickles), worker.ARGUMENTS_FILE),
    ]


def read_outcome(transport: Transport, run: Container) -> Outcome | None:
    """Returns None if the run wrote no outcome."""
    try:
        with (
            download(transport, f"/v1/containers/{run.id}/outputs") as tar,
            tarfile.open(fileobj=tar, mode="r:") as archive,
        ):
            entry = next((it for it in archive if it.name == worker.RESULT_FILE), None)
            file = archive.extractfile(entry) if entry else None
            if file is None:
                return None
            checksum, data = file.read(4), file.read()
    except ApiError as error:
        if error.code == "outputs_gone":
            return None
        raise
    except tarfile.TarError as error:
        raise TransferError(f"the result of {run.id} is damaged: {error}") from error
    if checksum != worker.checksum(data):
        raise TransferError(f"the result of {run.id} is damaged")

    pickles, failure = pickle.loads(data)
    values = []
    for value in pickles:
        try:
            values.append(pickle.loads(value))
        except Exception as error:
            return Outcome(values, error)
    return Outcome(values, _load_exception(run, *failure) if failure else None)


def _load_exception(run: Container, pickled: bytes | None, traceback: str) -> BaseException:
    error: BaseException
    try:
        error = pickle.loads(pickled or b"")
    except Exception:
        last_line = traceback.rstrip().rpartition("\n")[2]
        error = TaskError(f"the call raised an exception that cannot be pickled: {last_line}")
    error.__cause__ = RemoteTraceback(f"in {run.id} on {run.node}\n{traceback.rstrip()}")
    return error


@functools.cache
def _runner() -> bytes:
    """A zip that Python can run. It is the same for every job, so it is uploaded only once.

    It is not compressed and has bytecode, since each task would otherwise spend longer on
    compiling cloudpickle than on starting Python. Another version of Python uses the sources.
    """
    sources = {"__main__.py": Path(worker.__file__)}
    for path in sorted(Path(cloudpickle.__file__).parent.glob("*.py")):
        sources[f"cloudpickle/{path.name}"] = path
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, path in sources.items():
            source = path.read_bytes()
            # The header of PEP 552, for bytecode that is not checked against its source.
            header = importlib.util.MAGIC_NUMBER + b"\1\0\0\0" + importlib.util.source_hash(source)
            code = compile(source, f"{worker.RUNNER_FILE}/{name}", "exec", dont_inherit=True)
            archive.writestr(zipfile.ZipInfo(name), source)
            archive.writestr(zipfile.ZipInfo(f"{name}c"), header + marshal.dumps(code))
    return buffer.getvalue()

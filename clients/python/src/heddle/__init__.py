"""Runs commands and Python functions on a Heddle cluster.

`Client` submits commands as jobs, and `Executor` runs functions. Both find the cluster as the
`heddle` command does.
"""

from .client import Client
from .errors import (
    ApiError,
    HeddleError,
    IncompleteLogWarning,
    JobFailedError,
    RemoteTraceback,
    TaskError,
    TransferError,
    UnreachableError,
)
from .executor.batch import TaskFuture
from .executor.executor import Executor
from .executor.map_results import MapResults
from .files.inputs import File
from .job import Job
from .logs import LogLine
from .models import Container, Status, TaskCounts
from .options import JobOptions, TaskOptions
from .timeline import Timeline

__all__ = [
    "ApiError",
    "Client",
    "Container",
    "Executor",
    "File",
    "HeddleError",
    "IncompleteLogWarning",
    "Job",
    "JobFailedError",
    "JobOptions",
    "LogLine",
    "MapResults",
    "RemoteTraceback",
    "Status",
    "TaskCounts",
    "TaskError",
    "TaskFuture",
    "TaskOptions",
    "Timeline",
    "TransferError",
    "UnreachableError",
]

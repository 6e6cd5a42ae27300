"""Uploads a job's files, and submits the job exactly once."""

import re
import uuid

from .files.inputs import prepare_files
from .files.uploads import DigestCache, upload_missing
from .job import Job
from .models import Json
from .transport import Transport


def submit(
    transport: Transport, request: Json, digests: DigestCache, key: str | None = None
) -> Job:
    """`request` comes from `job_fields`, and has a command added."""
    if key is not None and not re.fullmatch("[!-~]([ -~]{0,253}[!-~])?", key):
        raise ValueError(f"idempotency_key: {key!r} is not 1 to 255 printable ASCII characters")
    files, parts = prepare_files(request["files"], digests)
    upload_missing(transport, parts)
    headers = {"Idempotency-Key": key or uuid.uuid4().hex}
    return Job(transport, transport.post("/v1/jobs", {**request, "files": files}, headers)["id"])

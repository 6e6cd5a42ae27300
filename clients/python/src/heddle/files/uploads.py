"""Hashes the parts of a job's files, and uploads those that the file store lacks."""

import hashlib
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import ApiError, TransferError
from ..transport import CHUNK_BYTES, StreamedBody, Transport

UPLOADS_AT_ONCE_MAX = 4
# The store protects an unused upload for 10 minutes after it was last sent or asked about.
PROTECTION_RENEWAL_SECONDS = 200
CACHED_BYTES_MIN = 1 << 20
CACHED_DIGESTS_MAX = 10_000
# A file that changed this recently could change again, and keep its times.
SETTLING_SECONDS = 2

DigestCache = dict[bytes, str]
"""Parts' digests by their fingerprints, so that an unchanged file is not read for every job."""


@dataclass(frozen=True)
class FileContent:
    path: Path
    status: os.stat_result

    def __len__(self) -> int:
        return self.status.st_size

    def chunks(self) -> Iterator[bytes]:
        left = len(self)
        try:
            with self.path.open("rb") as file:
                while left and (chunk := file.read(min(left, CHUNK_BYTES))):
                    left -= len(chunk)
                    yield chunk
        except OSError as error:
            # During an upload, an OSError would be taken for a broken connection.
            raise TransferError(f"cannot read {self.path}: {error.strerror}") from error
        if left:
            raise TransferError(f"{self.path} changed while it was being read")


@dataclass
class Part:
    """The bytes of one upload, which are read again each time and so take no memory."""

    pieces: list[bytes | FileContent] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(map(len, self.pieces))

    def chunks(self) -> Iterator[bytes]:
        for piece in self.pieces:
            yield from [piece] if isinstance(piece, bytes) else piece.chunks()

    def digest(self, cache: DigestCache) -> str:
        fingerprint = self._fingerprint()
        if fingerprint and (known := cache.get(fingerprint)):
            return known
        hasher = hashlib.sha256()
        for chunk in self.chunks():
            hasher.update(chunk)
        if fingerprint:
            if len(cache) >= CACHED_DIGESTS_MAX:
                cache.clear()
            cache[fingerprint] = hasher.hexdigest()
        return hasher.hexdigest()

    def _fingerprint(self) -> bytes | None:
        """As in git's index, a file counts as unchanged while its inode, size and times are."""
        files = [piece.status for piece in self.pieces if isinstance(piece, FileContent)]
        is_unsettled = any(it.st_ctime + SETTLING_SECONDS > time.time() for it in files)
        if is_unsettled or sum(it.st_size for it in files) < CACHED_BYTES_MIN:
            return None
        hasher = hashlib.sha256()
        for piece in self.pieces:
            if isinstance(piece, FileContent):
                it = piece.status
                identity = it.st_dev, it.st_ino, it.st_size, it.st_mtime_ns, it.st_ctime_ns
                piece = repr(identity).encode()
            hasher.update(piece)
        return hasher.digest()


def upload_missing(transport: Transport, parts: dict[str, Part]) -> None:
    if not parts:
        return
    all_files = [{"sha256": digest, "size": part.size} for digest, part in parts.items()]
    missing = transport.post("/v1/files/missing", {"files": all_files})["files"]
    is_abandoned = threading.Event()
    with ThreadPoolExecutor(UPLOADS_AT_ONCE_MAX, "heddle-upload") as pool:
        try:
            uploads = {
                pool.submit(_upload, transport, it["sha256"], parts[it["sha256"]], is_abandoned): it
                for it in missing
            }
            while uploads:
                done, _ = wait(uploads, PROTECTION_RENEWAL_SECONDS, FIRST_EXCEPTION)
                for upload in done:
                    upload.result()
                    del uploads[upload]
                if uploads:
                    unsent = {it["sha256"] for it in uploads.values()}
                    stored = [it for it in all_files if it["sha256"] not in unsent]
                    transport.post("/v1/files/missing", {"files": stored})
        finally:
            # After an error or Ctrl-C, the other uploads stop at their next chunk.
            is_abandoned.set()
            pool.shutdown(cancel_futures=True)


def _upload(transport: Transport, digest: str, part: Part, is_abandoned: threading.Event) -> None:
    def read() -> Iterator[bytes]:
        for chunk in part.chunks():
            if is_abandoned.is_set():
                raise TransferError("the upload was abandoned")
            yield chunk

    try:
        transport.send("PUT", f"/v1/files/{digest}", body=StreamedBody(part.size, read))
    except ApiError as error:
        paths = [piece.path for piece in part.pieces if isinstance(piece, FileContent)]
        if error.code == "invalid_request" and paths:
            source = os.path.commonpath(paths)
            raise TransferError(f"{source} changed while it was being uploaded") from error
        raise

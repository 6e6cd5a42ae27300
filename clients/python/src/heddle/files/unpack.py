"""Unpacks a task's tar. The task chose its content, so nothing may land outside the destination.

Each folder is opened relative to its parent and without following links. So neither a link in the
tar nor one that was already in the destination can lead out of it.
"""

import os
import shutil
import tarfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO

from ..errors import TransferError


def unpack(tar: IO[bytes], folder: Path) -> list[Path]:
    """Returns the paths of the files and links. Devices, pipes and hard links are left out."""
    written = []
    try:
        with tarfile.open(fileobj=tar, mode="r:") as archive:
            for entry in archive:
                path = PurePosixPath(entry.name)
                if path.is_absolute() or ".." in path.parts:
                    raise TransferError(f"the output {entry.name!r} would land outside {folder}")
                if entry.isdir():
                    with _open_folder(folder, path.parts):
                        pass
                elif entry.isreg() or entry.issym():
                    with _open_folder(folder, path.parent.parts) as parent:
                        _write(archive, entry, parent, path.name)
                    written.append(folder / path)
    except tarfile.TarError as error:
        raise TransferError(f"the outputs for {folder} are damaged: {error}") from error
    return written


@contextmanager
def _open_folder(root: Path, names: Sequence[str]) -> Iterator[int]:
    root.mkdir(exist_ok=True)
    current = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for depth, name in enumerate(names, 1):
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=current)
            try:
                inner = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=current)
            except OSError as error:
                path = root.joinpath(*names[:depth])
                cause = "it is a link" if path.is_symlink() else error.strerror
                raise TransferError(f"cannot write outputs below {path}: {cause}") from error
            os.close(current)
            current = inner
        yield current
    finally:
        os.close(current)


def _write(archive: tarfile.TarFile, entry: tarfile.TarInfo, parent: int, name: str) -> None:
    """A file has another name until it is complete, so that a failure never spoils a good one."""
    draft = f".heddle-{uuid.uuid4().hex}"
    try:
        if entry.issym():
            os.symlink(entry.linkname, draft, dir_fd=parent)
        else:
            flags, mode = (
                os.O_WRONLY | os.O_CREAT | os.O_EXCL,
                0o777 if entry.mode & 0o111 else 0o666,
            )
            content = archive.extractfile(entry)
            assert content, "a regular file has content"
            with os.fdopen(os.open(draft, flags, mode, dir_fd=parent), "wb") as file:
                shutil.copyfileobj(content, file)
            with suppress(OverflowError):
                os.utime(draft, (entry.mtime, entry.mtime), dir_fd=parent)
        os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=parent)
        raise

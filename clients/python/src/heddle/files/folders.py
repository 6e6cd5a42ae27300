"""Turns a folder into a tar, which is cut into parts.

Whether a part ends after an entry depends only on that entry's path and size. So a change to one
file changes one or two parts, and the others need not be sent again.
"""

import hashlib
import os
import stat
import tarfile
import warnings
from collections.abc import Iterator
from pathlib import Path

from .gitignore import IgnoreRules
from .uploads import FileContent, Part

# A part has about this size, or more if the folder would otherwise have over PARTS_WANTED.
PART_BYTES_MIN = 1 << 20
PARTS_WANTED = 64
DEPTH_MAX = 128
ENTRIES_MAX = 1_000_000


def pack_folder(folder: Path, obeys_git: bool) -> list[Part]:
    """With `obeys_git`, the folder `.git` and all that git ignores are left out."""
    root = folder.resolve()
    entries = []
    for entry in _walk(root, "", IgnoreRules.above(root) if obeys_git else None):
        entries.append(entry)
        if len(entries) > ENTRIES_MAX:
            raise ValueError(f"{root} has more than {ENTRIES_MAX:,} files and folders")
    if obeys_git and not entries and any(root.iterdir()):
        warnings.warn(f"nothing of {root} is shipped, since git ignores all of it", stacklevel=1)

    # Large files are parts of their own, so they do not make the other parts larger.
    total = sum(tarfile.BLOCKSIZE + min(it.size, 16 * PART_BYTES_MIN) for it, _ in entries)
    part_bytes = 1 << (max(total // PARTS_WANTED, PART_BYTES_MIN) - 1).bit_length()
    parts = [Part()]
    for header, content in entries:
        size = tarfile.BLOCKSIZE + header.size
        parts[-1].pieces.append(header.tobuf(tarfile.GNU_FORMAT))
        if content and size >= part_bytes:
            # Without its header, a large file is the same upload under any name and time.
            parts += [Part([content]), Part()]
        elif content:
            parts[-1].pieces.append(content)
        parts[-1].pieces.append(bytes(-header.size % tarfile.BLOCKSIZE))
        path_hash = int.from_bytes(hashlib.sha256(os.fsencode(header.name)).digest()[:8], "big")
        if path_hash % part_bytes < size < part_bytes:
            parts.append(Part())
    parts[-1].pieces.append(bytes(2 * tarfile.BLOCKSIZE))
    return [part for part in parts if part.size]


def _walk(
    folder: Path, prefix: str, rules: IgnoreRules | None
) -> Iterator[tuple[tarfile.TarInfo, FileContent | None]]:
    if prefix.count("/") > DEPTH_MAX:
        raise ValueError(f"{folder} is more than {DEPTH_MAX} folders deep")
    rules = rules and rules.entering(folder)
    for path in sorted(folder.iterdir()):
        status = path.lstat()
        is_folder = stat.S_ISDIR(status.st_mode)
        if rules and (path.name == ".git" or rules.ignores(path, is_folder)):
            continue
        header = tarfile.TarInfo(prefix + path.name)
        header.mode = 0o755 if status.st_mode & 0o111 else 0o644
        # A folder's time changes whenever an ignored file in it does, and nodes do not keep it.
        header.mtime = 0 if is_folder else max(0, int(status.st_mtime))
        if is_folder:
            header.type = tarfile.DIRTYPE
            yield header, None
            yield from _walk(path, f"{header.name}/", rules)
        elif stat.S_ISLNK(status.st_mode):
            header.type, header.linkname = tarfile.SYMTYPE, str(path.readlink())
            yield header, None
        elif stat.S_ISREG(status.st_mode):
            header.size = status.st_size
            yield header, FileContent(path, status)

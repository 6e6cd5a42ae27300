"""A job's input files, and the choice between sending them with the job and uploading them."""

import base64
import os
import re
import stat
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Literal
from urllib.parse import unquote, urlsplit

from ..models import Json
from ..settings import StrPath
from .folders import pack_folder
from .uploads import DigestCache, FileContent, Part

# Files of up to this size in all go into the request, and stay in the job's spec for a rerun.
INLINE_BYTES_MAX = 64 << 10
ARCHIVE_ENDING = re.compile(r"\.(tar\.gz|tgz|tar|zip)$")


@dataclass(frozen=True)
class File:
    """A file or a folder for each task's folder.

    `source` is a path, a URL for the node to fetch, or the content as bytes. `name` defaults to the
    source's own. With `archive`, a tar or a zip is unpacked into the folder `name`.
    """

    source: StrPath | bytes = field(repr=False)
    name: str | None = None
    _: KW_ONLY
    archive: bool = False
    pattern: str | None = None
    executable: bool = False
    sha256: str | None = None
    size: int | None = None
    visibility: Literal["public", "private", "application"] | None = None

    @classmethod
    def parse(cls, item: "StrPath | File", archive: bool) -> "File":
        """Reads text as `heddle run --file` does: `[NAME=]PATH`, or `[NAME=]URL[#OPTION,...]`."""
        if isinstance(item, File):
            return replace(item, archive=item.archive or archive)
        if isinstance(item, os.PathLike):
            return cls(item, archive=archive)
        if not isinstance(item, str):
            raise TypeError(f"it takes paths, URLs and heddle.File, not {type(item).__name__}")
        name, source = None, item
        if "=" in item and not _is_url(item) and not os.path.lexists(item):
            name, source = item.split("=", 1)
        if not _is_url(source):
            return cls(source, name, archive=archive)
        url, _, options = source.partition("#")
        fields: Json = {}
        for option in filter(None, options.split(",")):
            if option.startswith("sha256="):
                fields["sha256"] = option.removeprefix("sha256=")
            elif option == "executable":
                fields["executable"] = True
            elif option in ("public", "private", "application"):
                fields["visibility"] = option
            else:
                raise ValueError(
                    f"{option!r} is not an option of a URL: use sha256=HEX, executable, public, "
                    "private or application"
                )
        return cls(url, name, archive=archive, **fields)


def prepare_files(files: list[File], digests: DigestCache) -> tuple[list[Json], dict[str, Part]]:
    """Returns the request's `files`, and the parts that they name, by digest."""
    specs, inline_bytes_left = [], INLINE_BYTES_MAX
    uploads: dict[str, Part] = {}
    for file in files:
        spec, parts = _describe(file)
        size = sum(part.size for part in parts)
        # Only an upload can be unpacked into the task's folder itself.
        if parts and size <= inline_bytes_left and spec["name"] != ".":
            inline_bytes_left -= size
            content = b"".join(chunk for part in parts for chunk in part.chunks())
            spec["content"] = base64.b64encode(content).decode()
        elif parts:
            hashed = [(part.digest(digests), part) for part in parts]
            uploads.update(hashed)
            # A private file stays in the node's cache for the owner's later jobs.
            spec = {"visibility": "private", "size": size, **spec}
            spec["parts"] = [digest for digest, _ in hashed]
        specs.append(spec)
    return specs, uploads


def _describe(file: File) -> tuple[Json, list[Part]]:
    """Returns the fields that do not depend on how the content is sent, and that content."""
    optional = "archive", "pattern", "executable", "sha256", "size", "visibility"
    spec = {name: getattr(file, name) for name in optional if getattr(file, name)}
    source = file.source
    if isinstance(source, bytes):
        own_name, parts = "", [Part([source])]
    elif isinstance(source, str) and _is_url(source):
        spec["url"] = source
        own_name, parts = PurePosixPath(unquote(urlsplit(source).path)).name, []
    elif source == "":
        raise ValueError("a file's path is empty")
    else:
        path = Path(source)
        status, is_current = path.stat(), path == Path()
        own_name = "." if is_current else path.resolve().name if path.name == ".." else path.name
        if stat.S_ISDIR(status.st_mode):
            spec["archive"] = True
            parts = pack_folder(path, obeys_git=is_current)
        elif stat.S_ISREG(status.st_mode):
            spec["executable"] = file.executable or bool(status.st_mode & 0o111)
            parts = [Part([FileContent(path.absolute(), status)])]
        else:
            raise ValueError(f"{path} is neither a file nor a folder")
    spec["name"] = file.name or (ARCHIVE_ENDING.sub("", own_name) if file.archive else own_name)
    if not spec["name"]:
        raise ValueError("a file has no name: give it one, as in heddle.File(source, 'NAME')")
    return spec, parts


def _is_url(text: str) -> bool:
    """Accepts any scheme, so that an unknown one is reported as a bad URL, not a missing file."""
    return re.match(r"[A-Za-z0-9]+:/", text) is not None

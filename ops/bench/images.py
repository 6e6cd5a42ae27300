"""Builds OCI images from folders of this machine, and serves them from a registry on loopback."""

import hashlib
import json
import platform
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from sandbox import REPOSITORY, Daemons

TOOLS = REPOSITORY / "ops/.daemons"
REGISTRY = "127.0.0.1:5000"
TAG = "v1"
MEDIA_TYPE = "application/vnd.oci.image.{}"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def add_busybox(root: Path) -> None:
    (root / "bin").mkdir(parents=True, exist_ok=True)
    busybox = root / "bin/busybox"
    subprocess.run(["cp", TOOLS / "busybox", busybox], check=True)
    for applet in subprocess.check_output([busybox, "--list"], text=True).split():
        if not (root / "bin" / applet).exists():
            (root / "bin" / applet).symlink_to("busybox")


def add_libraries(root: Path, programs: Iterable[Path]) -> None:
    """Copies the shared libraries that `programs` load, each to the path that it has here."""
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False)
    lines = (line.split() for line in listing.stdout.splitlines() if line.startswith("\t"))
    paths = {word for words in lines for word in words if word.startswith("/")}
    outside = sorted(path for path in paths if not path.startswith(str(root)))
    subprocess.run(["cp", "--dereference", "--parents", *outside, root], check=True)


def write_layout(layout: Path, layers: Sequence[Path], config: Mapping[str, object] = {}) -> None:
    """Makes an image with the tag `TAG`, and with one layer for each folder in `layers`."""
    blobs = layout / "blobs/sha256"
    blobs.mkdir(parents=True)

    def add(kind: str, content: bytes) -> dict[str, Any]:
        digest = hashlib.sha256(content).hexdigest()
        (blobs / digest).write_bytes(content)
        media_type = MEDIA_TYPE.format(kind)
        return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(content)}

    packed, unpacked_digests = [], []
    for folder in layers:
        tar = subprocess.check_output(
            ["tar", "--create", "--owner=0", "--group=0", "."], cwd=folder
        )
        unpacked_digests.append(f"sha256:{hashlib.sha256(tar).hexdigest()}")
        packed.append(add("layer.v1.tar+gzip", subprocess.check_output(["gzip", "-1"], input=tar)))
    whole_config = {
        "os": "linux",
        "architecture": ARCHITECTURES[platform.machine()],
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": unpacked_digests},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": MEDIA_TYPE.format("manifest.v1+json"),
        "config": add("config.v1+json", json.dumps(whole_config).encode()),
        "layers": packed,
    }
    entry = add("manifest.v1+json", json.dumps(manifest).encode())
    entry["annotations"] = {"org.opencontainers.image.ref.name": TAG}
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [entry]}))
    (layout / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))


def start_registry(daemons: Daemons) -> None:
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(daemons.folder / "registry")}},
        "http": {"addr": REGISTRY, "secret": "none"},
    }
    (daemons.folder / "registry.yml").write_text(json.dumps(config))
    daemons.start("registry", [str(TOOLS / "bin/docker-registry"), "serve", "registry.yml"])
    log = daemons.folder / "registry.log"
    daemons.until("the registry listens", lambda: "listening on" in log.read_text())


def push(layout: Path, repository: str) -> str:
    """Pushes a layout from `write_layout` to the registry, and returns the image's name."""
    base, opener = f"http://{REGISTRY}/v2/{repository}", build_opener(ProxyHandler({}))

    def send(method: str, url: str, body: bytes, kind: str = "application/octet-stream") -> str:
        with opener.open(Request(url, body, {"Content-Type": kind}, method=method)) as reply:
            return str(reply.headers["Location"])

    def read(descriptor: Mapping[str, str]) -> bytes:
        return (layout / "blobs" / descriptor["digest"].replace(":", "/")).read_bytes()

    [entry] = json.loads((layout / "index.json").read_text())["manifests"]
    manifest = json.loads(read(entry))
    for blob in manifest["config"], *manifest["layers"]:
        upload = send("POST", f"{base}/blobs/uploads/", b"")
        send("PUT", f"{upload}&digest={blob['digest']}", read(blob))
    send("PUT", f"{base}/manifests/{TAG}", read(entry), entry["mediaType"])
    return f"{REGISTRY}/{repository}:{TAG}"

"""How soon a task starts in a cached image, beside `runc`, and how fast an image is unpacked."""

import json
import os
import shutil
import subprocess
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import images

from .files import timed
from .heddle import Heddle, Setup
from .metrics import Metric
from .system import NODE
from .workloads import WARM_UP_STARTS, Samples

STARTS = 100
UNPACK_ROUNDS = 3
LAYERS = 4
MEGABYTES_PER_TENTH = 60
START_MS_OVER_PLAIN_MAX = 25


def check_peers() -> None:
    if not (shutil.which("runc") and shutil.which("umoci")):
        raise SystemExit("the images workload needs runc and umoci, which Debian has as packages")


def run(setup: Setup) -> Samples:
    with setup.cluster() as heddle:
        folder = heddle.daemons.folder
        layout = build_image(folder, MEGABYTES_PER_TENTH * setup.tenths)
        images.start_registry(heddle.daemons)
        image = images.push(layout, "bench")
        for number in range(UNPACK_ROUNDS):
            shutil.rmtree(folder / "bundle", ignore_errors=True)
            unpack = ["umoci", "unpack", f"--image={layout}:{images.TAG}", "bundle"]
            yield Metric.UMOCI_UNPACK, timed(unpack, folder)[0]
            node = f"{NODE}-{number}"
            heddle.start_agent(node)
            os.sync()
            started = time.perf_counter()
            heddle.run("true", 1, image=image, nodes=[node])
            heddle.until_idle()
            yield Metric.IMAGE_FIRST_TASK, (time.perf_counter() - started) * 1000
        yield from starts(heddle, image, node)


def build_image(folder: Path, megabytes: int) -> Path:
    """The layers have copies of Python's library, as a real mix of small and large files."""
    library = Path(sysconfig.get_path("stdlib"))
    files = sorted(it for it in library.rglob("*") if "site-packages" not in it.parts)
    layers, size, copies = [folder / f"layer-{number}" for number in range(LAYERS)], 0, 0
    images.add_busybox(layers[0])
    while size < megabytes * 1_000_000:
        source = files[copies % len(files)]
        layer = layers[size * LAYERS // (megabytes * 1_000_000)]
        if source.is_file():
            copy = layer / f"copy-{copies // len(files)}" / source.relative_to(library)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, copy)
            size += source.stat().st_size
        copies += 1
    images.write_layout(folder / "layout", [it for it in layers if it.exists()])
    return folder / "layout"


def starts(heddle: Heddle, image: str, node: str) -> Samples:
    """Times each kind of start in turn, until the process has written to a pipe."""
    folder = heddle.daemons.folder
    pipe, script = folder / "started", f"echo >{folder}/started"
    os.mkfifo(pipe)
    spec = json.loads((folder / "bundle/config.json").read_text())
    spec["process"] |= {"args": ["/bin/sh", "-c", script], "terminal": False}
    spec["mounts"].append({"source": str(pipe), "destination": str(pipe), "options": ["bind"]})
    # A task shares its node's network, so runc need not make one either.
    namespaces = spec["linux"]["namespaces"]
    spec["linux"]["namespaces"] = [it for it in namespaces if it["type"] != "network"]
    (folder / "bundle/config.json").write_text(json.dumps(spec))

    def as_job(**fields: object) -> Callable[[], object]:
        heddle.run(script, 1, nodes=[node], **fields)
        return heddle.until_idle

    def with_runc() -> Callable[[], object]:
        command = ["runc", f"--root={folder}/runc", "run", "--bundle=bundle", "bench"]
        return subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL).wait

    kinds: dict[Metric, Callable[[], Callable[[], object]]] = {
        Metric.PLAIN_START: as_job,
        Metric.IMAGE_START: lambda: as_job(image=image, mounts=[f"{pipe}:{pipe}"]),
        Metric.RUNC_START: with_runc,
    }
    for number in range(-WARM_UP_STARTS, STARTS):
        for metric, start in kinds.items():
            sent_at = time.perf_counter()
            wait_for_end = start()
            pipe.read_text()
            milliseconds = (time.perf_counter() - sent_at) * 1000
            wait_for_end()
            if number >= 0:
                yield metric, milliseconds


def missed_targets(full: dict[Metric, list[float]]) -> list[str]:
    if Metric.IMAGE_START not in full:
        return []
    limits = [
        (Metric.IMAGE_START, median(full[Metric.PLAIN_START]) + START_MS_OVER_PLAIN_MAX),
        (Metric.IMAGE_START, median(full[Metric.RUNC_START])),
        (Metric.IMAGE_FIRST_TASK, median(full[Metric.UMOCI_UNPACK])),
    ]
    return [f"{it.value} is over {limit:.0f}" for it, limit in limits if median(full[it]) > limit]

"""PySpark in an image, which it asks for by YARN's variables."""

import shutil
import sys
import sysconfig
from pathlib import Path

import images

from ..case import case
from ..checkpoints import PROGRAMS
from ..layouts import PLAIN
from ..site import Site
from ..spark import LATEST

PYTHON_HOME = "/opt/python"
JAVA_HOME = "/opt/java"


def build_image(folder: Path) -> Path:
    """Returns a layout with this machine's Java and Python, at paths that the nodes do not have."""
    root, java = folder / "root", Path(shutil.which("java") or "java").resolve().parents[1]
    for part in "bin", "conf", "lib":
        ignored = shutil.ignore_patterns("src.zip", "ct.sym", "classes*.jsa")
        shutil.copytree(java / part, f"{root}{JAVA_HOME}/{part}", ignore=ignored)
    python, library = Path(f"{root}{PYTHON_HOME}"), Path(sysconfig.get_path("stdlib"))
    ignored = shutil.ignore_patterns("site-packages", "test", "config-*", "__pycache__")
    shutil.copytree(library, python / "lib" / library.name, ignore=ignored)
    for source, copy in (sys.executable, python / "bin/python3"), ("/bin/bash", root / "bin/bash"):
        copy.parent.mkdir(exist_ok=True)
        shutil.copy(source, copy)
    images.add_libraries(root, [*root.rglob("bin/*"), *root.rglob("*.so")])
    # The libraries in Spark's jars ask for these parts of the C library.
    libc = next(root.rglob("libc.so.6")).parent
    for name in "libpthread.so.0", "libdl.so.2", "librt.so.1":
        shutil.copy("/" / libc.relative_to(root) / name, libc)
    images.add_busybox(root)
    (root / "version").write_text("image")
    config = {"Env": [f"JAVA_HOME={JAVA_HOME}", "PATH=/bin"], "WorkingDir": "/opt"}
    images.write_layout(folder / "layout", [root], config)
    return folder / "layout"


@case("spark4-image", PLAIN, LATEST.release, runs_on_yarn=False)
def python_in_image(site: Site) -> None:
    images.start_registry(site.services)
    jars = LATEST.release.home / "jars"
    variables = {
        "TYPE": "docker",
        "DOCKER_IMAGE": images.push(build_image(site.work), "pyspark"),
        "DOCKER_MOUNTS": f"{jars}:{jars}:ro",
    }
    settings = {
        f"{prefix}.YARN_CONTAINER_RUNTIME_{name}": value
        for prefix in ("spark.yarn.appMasterEnv", "spark.executorEnv")
        for name, value in variables.items()
    }
    python = {"PYSPARK_PYTHON": f"{PYTHON_HOME}/bin/python3"}
    words = "--deploy-mode=cluster", PROGRAMS / "pyspark_image.py"
    site.finish(LATEST.spawn(site, "spark-submit", *words, settings=settings, env=python))
    site.check_succeeded()
    output = site.run("heddle", "logs", site.application()["id"], "--stream=stdout")
    assert f"places: image {PYTHON_HOME} ['image {PYTHON_HOME}'] sum: 499500" in output, output

"""Spark stages through the file store, on nodes that see none of the user's folders."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from zipfile import ZipFile

from ..case import case
from ..checkpoints import PROGRAMS, Checkpoints
from ..commands import Command, CommandFailed
from ..heddle_site import HeddleSite
from ..site import Layout, Site
from ..spark import LATEST, OLDER, Spark

MB = 1 << 20
# A master and two executors do not fit on one node.
APART = Layout("apart", slots=2, hides_user=True)
SECURE = replace(APART, name="apart-secure", is_secure=True)
FULL = replace(
    APART, name="apart-full", steps=(lambda site: site.server_flags.append("--file-quota-mb=64"),)
)
SHIPS_SPARK = {"spark.yarn.jars": None}
FILES = "plain.txt#renamed.txt,empty.txt"
# These are the paths in an executor's folder.
INPUTS = "renamed.txt", "empty.txt", "unpacked/inner.txt"


class Job:
    """A job with every kind of input."""

    def __init__(
        self,
        site: HeddleSite,
        spark: Spark,
        mode: str,
        is_python: bool = False,
        has_folder: bool = False,
        settings: Mapping[str, object] = {},
    ) -> None:
        self.site, self.spark = site, spark
        # Only this folder is shared, so that the case can see what the job does.
        self.checkpoints = Checkpoints(site.folder)
        self.expected = "file archive" + " folder" * has_folder + " jar" + " module" * is_python
        self.settings = {"spark.executor.instances": 2, **settings}
        write_inputs(site)
        # Spark takes a folder only as a URL, and only in the setting behind --files.
        with_folder = f"--conf=spark.yarn.dist.files={FILES},file:{site.work}/folder"
        self.words: list[object] = [
            f"--deploy-mode={mode}",
            "--archives=packed.tar.gz#unpacked",
            "--jars=extra.jar",
            with_folder if has_folder else f"--files={FILES}",
        ]
        if is_python:
            self.words += ["--py-files=shipped.py", PROGRAMS / "pyspark_inputs.py"]
        else:
            self.words += ["--class=SparkInputs", spark.program.jar]
        self.words += [self.checkpoints.folder, *INPUTS, *["folder/deep/leaf.txt"] * has_folder]

    def start(self) -> Command:
        self.earlier = len(self.site.applications())
        return self.spark.spawn(self.site, "spark-submit", *self.words, settings=self.settings)

    def check(self, command: Command) -> None:
        self.site.finish(command)
        result = (self.checkpoints.folder / "result").read_text()
        assert result == self.expected, result
        self.site.check_succeeded(self.earlier + 1)
        check_nothing_is_left(self.site)

    def run(self) -> None:
        self.check(self.start())

    def run_to_failure(self) -> str:
        """Returns all that spark-submit has logged."""
        command = self.start()
        try:
            self.site.finish(command)
        except CommandFailed:
            return command.stderr.read_text()
        raise AssertionError("the job has succeeded")


def write_inputs(site: Site) -> None:
    texts = {
        "plain.txt": "file",
        "empty.txt": "",
        "folder/deep/leaf.txt": "folder",
        "packed/inner.txt": "archive",
        "shipped.py": 'WORD = "module"',
    }
    for name, text in texts.items():
        (site.work / name).parent.mkdir(parents=True, exist_ok=True)
        (site.work / name).write_text(text)
    shutil.make_archive(str(site.work / "packed"), "gztar", site.work / "packed")
    with ZipFile(site.work / "extra.jar", "w") as jar:
        jar.writestr("resource.txt", "jar")


def check_nothing_is_left(site: Site) -> None:
    # The site keeps the output of its own first commands in the home folder.
    left = [*(site.folder / "home").glob("[!0-9]*"), *(site.folder / "tmp").iterdir()]
    assert not left, left


def stored_bytes(site: HeddleSite) -> int:
    return int(site.call("GET", "/v1/file-store")["used"]["input_bytes"])


def java(site: HeddleSite, spark: Spark) -> None:
    Job(site, spark, "cluster", settings=SHIPS_SPARK).run()
    assert {it["node"] for it in site.containers()} == set(site.node_names)
    first = stored_bytes(site)
    assert first > 100 * MB, "Spark's jars are not in the store"
    Job(site, spark, "client", settings=SHIPS_SPARK).run()
    assert stored_bytes(site) - first < 2 * MB, "Spark's jars were sent again"


def python(site: HeddleSite, spark: Spark) -> None:
    for mode in "cluster", "client":
        Job(site, spark, mode, is_python=True).run()


for it in LATEST, OLDER:
    case(f"{it.name}-staging-java", APART, it.program, runs_on_yarn=False)(partial(java, spark=it))
    case(f"{it.name}-staging-python", APART, it.release, runs_on_yarn=False)(
        partial(python, spark=it)
    )


@case("spark4-staging-unmanaged", APART, LATEST.program, runs_on_yarn=False)
def unmanaged_master(site: HeddleSite) -> None:
    settings = {"spark.yarn.unmanagedAM.enabled": "true"}
    Job(site, LATEST, "client", is_python=True, has_folder=True, settings=settings).run()


@case("spark4-staging-own", APART, LATEST.program, runs_on_yarn=False)
def own_staging_folder(site: HeddleSite) -> None:
    """The user's setting wins. It fails here, which shows that the nodes cannot see the folder."""
    settings = {"spark.yarn.stagingDir": f"file:{site.work}/staging"}
    Job(site, LATEST, "cluster", settings=settings).run_to_failure()
    diagnostics = site.application()["diagnostics"]
    assert f"{site.work}/staging" in diagnostics and "No such file" in diagnostics, diagnostics


@case("spark4-staging-secure", SECURE, LATEST.program, runs_on_yarn=False)
def second_attempt_in_secure_cluster(site: HeddleSite) -> None:
    job = Job(site, LATEST, "cluster", has_folder=True)
    with job.checkpoints.holding("driver"):
        command = job.start()
        site.until("the driver runs", lambda: job.checkpoints.visits("driver"))
        site.kill_master()
        site.until("a second driver runs", lambda: len(job.checkpoints.containers("driver")) == 2)
    job.check(command)


@case("spark4-staging-full", FULL, LATEST.program, runs_on_yarn=False)
def full_store(site: HeddleSite) -> None:
    log = Job(site, LATEST, "cluster", settings=SHIPS_SPARK).run_to_failure()
    assert "cannot upload the staged files" in log and "file_store_full" in log, log[-2000:]
    assert not site.applications() and stored_bytes(site) == 0
    check_nothing_is_left(site)

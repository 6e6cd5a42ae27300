"""Starts the commands of a release of Spark, with small containers."""

from collections.abc import Mapping
from dataclasses import dataclass

from downloads import Download, Program, compile_java

from .checkpoints import PROGRAMS, Checkpoints
from .commands import Command
from .releases import SPARK_3, SPARK_4
from .site import Site

CLASSES = "SparkSums", "SparkGrowth", "SparkInputs", "Checkpoint"
SOURCES = [PROGRAMS / f"{it}.java" for it in CLASSES]
SETTINGS: dict[str, object] = {
    # With Spark's overhead, each container takes one slot.
    "spark.driver.memory": "640m",
    "spark.executor.memory": "640m",
    "spark.yarn.am.memory": "640m",
    "spark.executor.instances": 1,
    "spark.ui.enabled": "false",
    # A job waits for all of its executors, so that each has a part in it.
    "spark.scheduler.minRegisteredResourcesRatio": 1,
    "spark.scheduler.maxRegisteredResourcesWaitingTime": "300s",
}


@dataclass(frozen=True)
class Spark:
    name: str
    release: Download

    @property
    def program(self) -> Program:
        return compile_java(SOURCES, self.release, "jars")

    def spawn(
        self,
        site: Site,
        command: str,
        *words: object,
        settings: Mapping[str, object] = {},
        env: Mapping[str, str] = {},
        stdin: str = "",
    ) -> Command:
        """A setting of `None` is left at Spark's default."""
        home = self.release.home
        # The nodes have Spark's jars, which saves shipping hundreds of MB with each job.
        chosen = {"spark.yarn.jars": f"local:{home}/jars/*", **SETTINGS, **settings}
        flags = [f"--conf={name}={it}" for name, it in chosen.items() if it is not None]
        variables = {"SPARK_HOME": str(home), **env}
        program = home / "bin" / command
        return site.spawn(program, "--master=yarn", *flags, *words, env=variables, stdin=stdin)

    def submit(
        self,
        site: Site,
        checkpoints: Checkpoints,
        *arguments: str,
        main: str = "SparkSums",
        mode: str = "cluster",
        settings: Mapping[str, object] = {},
        env: Mapping[str, str] = {},
    ) -> Command:
        words = [f"--deploy-mode={mode}", f"--class={main}", self.program.jar, checkpoints.folder]
        return self.spawn(site, "spark-submit", *words, *arguments, settings=settings, env=env)


OLDER, LATEST = Spark("spark3", SPARK_3), Spark("spark4", SPARK_4)


def check_job(
    site: Site, command: Command, checkpoints: Checkpoints, applications: int = 1
) -> None:
    site.finish(command)
    checkpoints.check_result()
    site.check_succeeded(applications)

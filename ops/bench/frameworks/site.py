"""A site is a resource manager, the services around it, and a user who runs commands there."""

import os
import shlex
import shutil
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sandbox
from downloads import Download
from hadoop import as_xml
from sandbox import Daemons

from .commands import Command

USER = "ana"
CLUSTER_NAME = "frameworks"
SLOT_MB = 1024
# A case may take this long, and so may any one wait.
DEADLINE_SECONDS = 600
# The first flag chooses the serial collector, but unlike its own flag yields to a program's choice.
JVM_FLAGS = (
    "-XX:+NeverActAsServerClassMachine",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Xshare:auto",
    "-Djava.net.preferIPv4Stack=true",
)
LOG4J = """\
log4j.rootLogger=INFO,err
log4j.appender.err=org.apache.log4j.ConsoleAppender
log4j.appender.err.target=System.err
log4j.appender.err.layout=org.apache.log4j.PatternLayout
log4j.appender.err.layout.ConversionPattern=%d{ABSOLUTE} %p %c{1}: %m%n
"""


@dataclass(frozen=True)
class Layout:
    """What a site has. The cases with the same layout share a site."""

    name: str
    needs: tuple[Download, ...] = ()
    # These run in order, before the resource manager starts.
    steps: tuple[Callable[["Site"], None], ...] = ()
    is_secure: bool = False
    # This needs the real root, since a user namespace has only one user.
    runs_as_owners: bool = False
    # Heddle's daemons and containers then find the user's folders and programs empty.
    hides_user: bool = False
    nodes: int = 2
    # Each node has room for this many containers of `SLOT_MB`.
    slots: int = 4


class Site(ABC):
    def __init__(self, folder: Path, layout: Layout) -> None:
        self.folder, self.layout = folder, layout
        self.services = Daemons(folder / "services")
        self.daemon_groups = [self.services]
        # This is the administrator's configuration, which daemons and containers read.
        self.conf = folder / "conf"
        self.settings: dict[str, dict[str, object]] = defaultdict(dict)
        for name in "conf", "home", "tmp":
            (folder / name).mkdir()
        (self.conf / "log4j.properties").write_text(LOG4J)
        (folder / "krb5.conf").touch()
        java = Path(shutil.which("java") or "java").resolve()
        # Every machine of the site has `machine_env`, and only the user has `user_env`.
        self.machine_env = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "JAVA_HOME": str(self.quick_java_home("java", java.parents[1])),
            "HADOOP_CONF_DIR": str(self.conf),
        }
        self.user_env = {
            "HOME": str(folder / "home"),
            "HADOOP_USER_NAME": USER,
            "PYSPARK_PYTHON": sys.executable,
        }
        self.server_flags: list[str] = []
        self.leftovers: list[Path] = []
        self.work = folder / "home"
        self.commands: list[Command] = []
        self.earlier_applications: set[str] = set()

    @abstractmethod
    def start_manager(self) -> None:
        """Starts the resource manager and its nodes, and points the user at them."""

    @abstractmethod
    def stop_manager(self) -> None: ...

    @abstractmethod
    def call(self, method: str, path: str, body: object = None) -> Any:
        """Calls the resource manager as the user."""

    def start(self) -> None:
        self.configure("core", {"hadoop.tmp.dir": self.folder / "tmp"})
        try:
            for step in self.layout.steps:
                step(self)
            self.start_manager()
        finally:
            self.write_enter_script()

    def stop(self) -> None:
        for command in self.commands:
            command.kill()
        try:
            self.stop_manager()
        finally:
            self.services.stop()
            for file in self.leftovers:
                file.unlink(missing_ok=True)

    def begin(self, name: str) -> None:
        """Gives the next commands a folder, and makes `applications` forget the earlier ones."""
        self.work = self.folder / "cases" / name
        self.work.mkdir(parents=True)
        self.earlier_applications |= {it["id"] for it in self.applications()}

    def configure(self, name: str, settings: Mapping[str, object]) -> None:
        self.settings[name] |= settings
        (self.conf / f"{name}-site.xml").write_text(as_xml(self.settings[name]))

    def quick_java_home(self, name: str, real_home: Path) -> Path:
        """Returns a `JAVA_HOME` whose `java` starts quickly, and keeps its files in the site."""
        home = self.folder / name
        if not home.exists():
            (home / "bin").mkdir(parents=True)
            (home / "release").symlink_to(real_home / "release")
            words = [
                f"{real_home}/bin/java",
                *JVM_FLAGS,
                f"-Djava.io.tmpdir={self.folder}/tmp",
                f"-Duser.home={self.folder}/home",
                f"-Djava.security.krb5.conf={self.folder}/krb5.conf",
            ]
            write_script(home / "bin/java", f'exec {shlex.join(words)} "$@"')
        return home

    def write_enter_script(self) -> None:
        variables = [f"{name}={it}" for name, it in (self.machine_env | self.user_env).items()]
        words = [*sandbox.joining_command(), "env", "-i", "-C", str(self.folder), *variables]
        write_script(self.folder / "enter", f'exec {shlex.join(words)} TERM="$TERM" "${{@:-bash}}"')

    def class_path_with(self, *entries: str) -> dict[str, str]:
        """Returns the variable that adds `entries` to the class path of the user's `hadoop`."""
        earlier = self.user_env.get("HADOOP_CLASSPATH")
        return {"HADOOP_CLASSPATH": ":".join(filter(None, [earlier, *entries]))}

    def start_service(self, name: str, *words: object, env: Mapping[str, str] = {}) -> None:
        self.services.start(name, [str(it) for it in words], {**self.machine_env, **env})

    def spawn(self, *words: object, env: Mapping[str, str] = {}, stdin: str = "") -> Command:
        """Starts a command as the user. If it fails, so does any `until`."""
        command = Command(self.work, words, {**self.machine_env, **self.user_env, **env}, stdin)
        self.commands.append(command)
        return command

    def finish(self, command: Command) -> str:
        """Waits until the command has succeeded, and returns its standard output."""
        self.commands.remove(command)
        try:
            self.until(f"the command of {command.stderr} ends", command.has_ended, pause=0.05)
        finally:
            if command.process.poll() is None:
                self.commands.append(command)
        return command.stdout.read_text(errors="replace")

    def run(self, *words: object, env: Mapping[str, str] = {}, stdin: str = "") -> str:
        return self.finish(self.spawn(*words, env=env, stdin=stdin))

    def until(self, what: str, condition: Callable[[], object], pause: float = 0.25) -> None:
        def is_met() -> object:
            for group in self.daemon_groups:
                group.check_running()
            for command in self.commands:
                command.has_ended()
            return condition()

        self.services.until(what, is_met, pause, DEADLINE_SECONDS)

    def applications(self) -> list[Any]:
        """Returns the applications since `begin`, oldest first, as YARN's API shows them."""
        listed = (self.call("GET", "/ws/v1/cluster/apps")["apps"] or {}).get("app", [])
        new = (it for it in listed if it["id"] not in self.earlier_applications)
        return sorted(new, key=lambda it: it["id"])

    def application(self) -> Any:
        """Returns the first application since `begin`."""
        self.until("an application is submitted", self.applications)
        return self.applications()[0]

    def check_succeeded(self, count: int = 1) -> None:
        def have_ended() -> bool:
            return all(it["finalStatus"] != "UNDEFINED" for it in self.applications())

        self.until("the applications have ended", have_ended)
        ends = [(it["finalStatus"], it["diagnostics"]) for it in self.applications()]
        assert [status for status, _ in ends] == ["SUCCEEDED"] * count, ends

    def submit(self, command: str, container_spec: Mapping[str, object] = {}) -> None:
        """Submits a master through YARN's REST API."""
        reserved = self.call("POST", "/ws/v1/cluster/apps/new-application")
        body = {
            "application-id": reserved["application-id"],
            "max-app-attempts": 1,
            "resource": {"memory": SLOT_MB, "vCores": 1},
            "am-container-spec": {"commands": {"command": command}, **container_spec},
        }
        self.call("POST", "/ws/v1/cluster/apps", body)


def write_script(file: Path, line: str) -> None:
    file.write_text(f"#!/bin/sh\n{line}\n")
    file.chmod(0o755)

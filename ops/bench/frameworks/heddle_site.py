"""A site on three Heddle servers, whose user is set up by `heddle hadoop-config`."""

import shlex
import subprocess
from pathlib import Path
from typing import Any

from http_client import Credentials
from sandbox import CACHE, REPOSITORY
from speed.heddle import Heddle, agent_host

from .checkpoints import PROGRAMS
from .commands import kill_tree
from .releases import SPARK_3, SPARK_4
from .site import CLUSTER_NAME, SLOT_MB, USER, Layout, Site, write_script

JAR = REPOSITORY / "target/hadoop/heddle-hadoop.jar"
NODE_TIMEOUT_SECONDS = 15
QUEUES = """\
preemption_grace = "1s"
queues.root.preempt = true
queues.default.guarantee = "20%"
queues.urgent.guarantee = "80%"
"""


class HeddleSite(Site):
    def __init__(self, folder: Path, layout: Layout, binary: Path, jar: Path) -> None:
        super().__init__(folder, layout)
        self.node_names = [f"n{it + 1}" for it in range(layout.nodes)]
        self.machine_env["PATH"] = f"{binary.parent}:{self.machine_env['PATH']}"
        self.machine_env["HEDDLE_HADOOP_JAR"] = str(jar)
        self.secrets = folder / "secrets" if layout.is_secure else None
        if self.secrets:
            hosts = ",".join(f"{name}={agent_host(it)}" for it, name in enumerate(self.node_names))
            init = [binary, "admin", "secrets", "init", self.secrets, f"--agents={hosts}"]
            subprocess.run([str(it) for it in init], check=True, capture_output=True)
        daemon = self.hide_user_from(binary) if layout.hides_user else binary
        self.heddle = Heddle(folder / "heddle", daemon, 3, self.server_flags, self.secrets)
        self.daemon_groups.append(self.heddle.daemons)
        # This is what the user shows to a secure cluster.
        self.credentials: Credentials | None = None

    def hide_user_from(self, binary: Path) -> Path:
        """Returns a script that runs `binary` in a mount namespace without the user's files."""
        own = [self.folder / name for name in ("home", "tmp", "cases", "user-conf")]
        for folder in own:
            folder.mkdir(exist_ok=True)
        hidden = [
            *own,
            PROGRAMS,
            CACHE / "programs",
            *(it.home / "python" for it in (SPARK_3, SPARK_4)),
        ]
        mounts = [f"mount -t tmpfs tmpfs {shlex.quote(str(it))}" for it in hidden if it.exists()]
        inner = " && ".join([*mounts, 'exec "$0" "$@"'])
        words = ["unshare", "--mount", "sh", "-c", inner, str(binary)]
        script = self.folder / "heddle-apart"
        write_script(script, f'exec {shlex.join(words)} "$@"')
        return script

    def start_manager(self) -> None:
        (self.folder / "queues.toml").write_text(QUEUES)
        self.server_flags += [
            f"--cluster-name={CLUSTER_NAME}",
            f"--hadoop-conf={self.conf}",
            f"--node-timeout={NODE_TIMEOUT_SECONDS}s",
            # Spark's drivers take this address for their own, and it is no node's.
            "--pages-networks=127.0.0.1",
            f"--queues={self.folder}/queues.toml",
        ]
        self.heddle.daemons.env |= self.machine_env
        self.heddle.start_servers()
        for name in self.node_names:
            self.start_node(name)
        self.user_env["HEDDLE_SERVER"] = ",".join(self.heddle.urls)
        if self.secrets:
            token_file = self.issue_token(USER)
            self.credentials = Credentials(self.secrets / "ca.crt", token_file.read_text().strip())
            self.user_env["HEDDLE_CA"] = str(self.credentials.authority)
            self.user_env["HEDDLE_TOKEN_FILE"] = str(token_file)
        else:
            self.user_env["HEDDLE_USER"] = USER
        script = 'exports=$(heddle hadoop-config "$0") && eval "$exports" && env -0'
        variables = self.run("bash", "-c", script, self.folder / "user-conf").split("\0")
        self.user_env = dict(it.split("=", 1) for it in variables if it)
        del self.user_env["PWD"]

    def start_node(self, name: str) -> None:
        flags = [f"--hadoop-conf={self.conf}", "--isolation=watch"]
        flags += ["--run-as-agent"] if self.secrets and not self.layout.runs_as_owners else []
        self.heddle.start_agent(name, self.layout.slots, self.layout.slots * SLOT_MB, flags)

    def stop_manager(self) -> None:
        self.heddle.stop()

    def call(self, method: str, path: str, body: object = None, user: str = USER) -> Any:
        """The admin makes the call in the name of `user`."""
        url = f"{self.heddle.entry_url}{path}{'&' if '?' in path else '?'}user.name={user}"
        return self.heddle.call(method, url, body)

    def issue_token(self, user: str) -> Path:
        admin = {"HEDDLE_TOKEN_FILE": f"{self.secrets}/admin.token"}
        env = {**admin, "HEDDLE_CA": f"{self.secrets}/ca.crt"}
        file = self.folder / f"{user}.token"
        file.touch(0o600)
        file.write_text(self.run("heddle", "admin", "token", "issue", user, env=env))
        return file

    def containers(self) -> list[Any]:
        """Returns the containers of `application`, as `/v1` shows them, its first master first."""
        page = self.call("GET", f"/v1/applications/{self.application()['id']}/containers")
        return sorted(page["items"], key=lambda it: it["id"])

    def kill_master(self) -> None:
        self.call("POST", f"/v1/containers/{self.containers()[0]['id']}/signal", {"signal": "KILL"})

    def make_leader(self, number: int) -> None:
        """From then on `call` goes to another server."""
        if self.heddle.wait_for_leader() != number:
            self.call("POST", f"/v1/replicas/{number + 1}/lead", {}, user="root")
            self.until("the leader has changed", lambda: self.heddle.wait_for_leader() == number)
        self.heddle.entry_url = self.heddle.urls[number - 1]

    def kill_daemon(self, name: str) -> None:
        """Kills it together with its services and containers, as a power cut would."""
        kill_tree(self.heddle.daemons.running[name].pid)
        self.heddle.daemons.kill(name)

"""Calls the load generator, which is `chaos/tools/src/bin/load`."""

import contextlib
import itertools
import json
import math
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# An agent has up to four connections, and a process may be limited to 20,000 descriptors.
AGENTS_PER_PROCESS_MAX = 5000


@dataclass
class Load:
    binary: Path

    def requests(self, url: str, body: object = None, **limits: float) -> dict[str, float]:
        return self.start_requests(url, body, **limits).figures()

    def start_requests(self, url: str, body: object = None, **limits: float) -> "Requests":
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in limits.items()]
        flags += [] if body is None else [f"--body={json.dumps(body)}"]
        command = [str(self.binary), "requests", url, *flags]
        return Requests(subprocess.Popen(command, stdout=subprocess.PIPE))

    def timeline(self, servers: list[str], entities: int, reads: int) -> Any:
        flags = [f"--server={','.join(servers)}", f"--entities={entities}", f"--reads={reads}"]
        return json.loads(subprocess.check_output([self.binary, "timeline", *flags]))


@dataclass
class Requests:
    process: subprocess.Popen[bytes]

    def is_running_after(self, seconds: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        return self.process.returncode is None

    def figures(self) -> dict[str, float]:
        output, _ = self.process.communicate()
        if self.process.returncode:
            raise subprocess.CalledProcessError(self.process.returncode, self.process.args)
        return dict(json.loads(output))


class Fleet:
    def __init__(self, load: Load, servers: list[str], agents: int, vcores: int) -> None:
        command = [str(load.binary), "fleet", f"--server={','.join(servers)}", f"--vcores={vcores}"]
        count = math.ceil(agents / AGENTS_PER_PROCESS_MAX)
        self.processes = [
            subprocess.Popen(
                [*command, f"--first={first}", f"--agents={end - first}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            for first, end in itertools.pairwise(agents * it // count for it in range(count + 1))
        ]

    def status(self, ends_per_second: int | None = None) -> Counter[str]:
        """With `ends_per_second`, containers end at that rate from now on."""
        rate = "" if ends_per_second is None else ends_per_second // len(self.processes)
        total: Counter[str] = Counter()
        for process in self.processes:
            assert process.stdin and process.stdout
            process.stdin.write(f"{rate}\n".encode())
            process.stdin.flush()
            total.update(json.loads(process.stdout.readline()))
        return total

    def stop(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait()

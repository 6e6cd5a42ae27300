#!/usr/bin/env python3
"""An auxiliary service for agents: a scratch folder for each application on each node.

An application's containers on a node share the folder, and find it in HEDDLE_AUX_SCRATCH. It
starts out with the application's service data, in the file `seed`, and is removed when the
application ends. The folders are below the setting `root`, or else in the service's own folder,
which only containers that run as the agent's user can enter.
docs/reference/auxiliary-services.md has the protocol.
"""

import base64
import contextlib
import json
import os
import shutil
import socketserver
import stat
import subprocess
import threading
import uuid
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def make_trusted(root: Path) -> None:
    """Make a folder, and refuse one that another user could fill, or swap for their own."""
    for folder in [*reversed(root.parents), root]:
        if not os.path.lexists(folder):
            folder.mkdir(mode=0o711, exist_ok=True)
        facts = folder.stat()
        # In a sticky folder such as /var/tmp, others cannot replace what is ours.
        is_guarded = folder != root and facts.st_mode & stat.S_ISVTX
        is_open = facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not is_guarded
        if is_open or not {facts.st_uid, folder.lstat().st_uid} <= {0, os.geteuid()}:
            message = f"{folder} is another user's, or others can write to it"
            raise PermissionError(message)


class Scratch:
    """The folders of one node."""

    def __init__(self, setup: Json) -> None:
        """Prepare the storage. The folders may exist from an earlier start."""
        if "root" in setup["settings"]:
            self.root = Path(setup["settings"]["root"], setup["daemon"]["name"]).absolute()
            make_trusted(self.root)
        else:
            self.root = Path.home()
        self.live: set[str] = set()
        self.has_trash = threading.Event()
        threading.Thread(target=self.delete_trash, daemon=True).start()

    def health(self) -> Json:
        """Fail if the storage is gone."""
        free_mb = shutil.disk_usage(self.root).free >> 20
        return {"note": f"{len(self.live)} folders in use, {free_mb} MB free"}

    def on_event(self, event: Json) -> Json:
        """Follow the applications on the node."""
        match event["event"]:
            case "application_started":
                return {"address": str(self.provide(event))}
            case "application_stopped":
                self.remove(event["application"])
            case "catching_up":
                self.live.clear()
            case "caught_up":
                self.live.update(event["withheld"])
                # Remove the folders of applications that ended while this service was down or
                # behind, or while its agent was down.
                for folder in list(self.root.glob("application_*")):
                    if folder.name not in self.live:
                        self.remove(folder.name)
        return {}

    def provide(self, event: Json) -> Path:
        """Make an application's folder. After a restart, it is there already."""
        application: str = event["application"]
        folder = self.root / application
        self.live.add(application)
        if not folder.exists():
            folder.mkdir(mode=0o700)
            seed = folder / "seed"
            seed.write_bytes(base64.b64decode(event.get("service_data", "")))
            # Only root may change the owner, and only to a user that this machine knows.
            with contextlib.suppress(LookupError, PermissionError):
                shutil.chown(seed, event["user"])
                shutil.chown(folder, event["user"])
        return folder

    def remove(self, application: str) -> None:
        """Rename an application's folder to trash, since deleting it may outlast a call."""
        self.live.discard(application)
        with contextlib.suppress(FileNotFoundError):
            (self.root / application).rename(self.root / f"trash_{uuid.uuid4()}")
        self.has_trash.set()

    def delete_trash(self) -> None:
        """Delete the trash folders. Unlike shutil.rmtree, rm copes with any depth."""
        while True:
            for folder in list(self.root.glob("trash_*")):
                if os.geteuid() != 0:
                    subprocess.run(["chmod", "-R", "u+rwx", folder], check=False)
                subprocess.run(["rm", "-rf", folder], check=False)
            self.has_trash.wait()
            self.has_trash.clear()


class Handler(BaseHTTPRequestHandler):
    """The daemon's calls, which come one at a time."""

    scratch: Scratch

    def do_GET(self) -> None:
        """Answer /health."""
        self.answer({})

    def do_POST(self) -> None:
        """Answer /setup, /start and /events."""
        self.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def answer(self, body: Json) -> None:
        """Send the reply, or say what went wrong, which the daemon's API then shows."""
        try:
            status, text = 200, json.dumps(self.route(body))
        except (OSError, KeyError) as error:
            status, text = 500, f"{type(error).__name__}: {error}"
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def route(self, body: Json) -> Json:
        """Handle the call that the path names."""
        match self.path:
            case "/setup":
                Handler.scratch = Scratch(body)
            case "/health":
                return self.scratch.health()
            case "/events":
                return self.scratch.on_event(body)
        return {}


if __name__ == "__main__":
    socketserver.UnixStreamServer(os.environ["HEDDLE_SERVICE_SOCKET"], Handler).serve_forever()

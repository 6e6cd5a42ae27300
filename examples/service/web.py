"""The shop's front page: greets each visitor with a number from the store."""

import json
import os
import socket
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

CONFIG = json.loads(Path(sys.argv[1]).read_text())


def next_visitor() -> int:
    with socket.create_connection((CONFIG["store_host"], int(CONFIG["store_port"]))) as store:
        store.sendall(b"next\n")
        return int(store.makefile().readline())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/ready":
            page = b"ready\n"
        else:
            page = f"{CONFIG['greeting']} from {CONFIG['name']}, number {next_visitor()}\n".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page)


address = (os.environ["NM_HOST"], int(os.environ["HEDDLE_PORT_HTTP"]))
ThreadingHTTPServer(address, Handler).serve_forever()

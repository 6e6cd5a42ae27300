"""A plain file server for the folder that it starts in, which neither hashes nor syncs.

It sends with `sendfile` and receives in large blocks, so the kernel does nearly all of the work.
"""

import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

BLOCK_BYTES = 1 << 20


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_PUT(self) -> None:
        left, block = int(self.headers["Content-Length"]), memoryview(bytearray(BLOCK_BYTES))
        with Path(Path(self.path).name).open("wb", buffering=0) as file:
            while left and (count := self.rfile.readinto(block[: min(left, BLOCK_BYTES)])):
                left -= file.write(block[:count])
        self.send_head(0)

    def do_GET(self) -> None:
        path = Path(Path(self.path).name)
        self.send_head(path.stat().st_size)
        with path.open("rb") as file:
            self.connection.sendfile(file)

    def send_head(self, length: int) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(length))
        self.end_headers()


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()

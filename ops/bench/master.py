"""master.py STATUS FILE: registers, and finishes with STATUS once FILE exists."""

import json
import os
import sys
import time
from pathlib import Path
from urllib.request import Request, urlopen


def call(route: str, **body: object) -> None:
    url = f"{os.environ['HEDDLE_SERVERS'].split(',')[0]}/v1/master/{route}"
    headers = {"Authorization": f"Bearer {os.environ['HEDDLE_TOKEN']}"}
    urlopen(Request(url, json.dumps(body).encode(), headers)).close()


call("register", host="localhost", port=4321, tracking_url="http://localhost:4322/")
call("allocate", cursor=0, progress=0.25)
while not Path(sys.argv[2]).exists():
    time.sleep(0.1)
call("finish", status=sys.argv[1], diagnostics="done")

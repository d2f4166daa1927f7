"""A pytest plugin that writes down the pod of each Python that a run starts. It works with any release."""

import os
import re
from pathlib import Path
from typing import Any

import websocket

_connect = websocket.create_connection


def _counted(url: str, *arguments: Any, **options: Any) -> Any:
    connection = _connect(url, *arguments, **options)
    if started := re.search(r"/pods/([^/]+)/exec\?.*command=python", url):
        with Path(os.environ["EXECS_FILE"]).open("a") as file:
            file.write(started[1] + "\n")
    return connection


websocket.create_connection = _counted

"""Runs a notebook's cells, top to bottom, in a new kernel of the Jupyter server in this container."""

from __future__ import annotations

import json
import re
import time

from .errors import cause_of
from .jupyter import Kernel, Server, connected, own_token
from .protocol import REPLY_PREFIX, Json, PayloadError, announce_start

LONGEST_WORDS = 1000
SHELL_LINE = re.compile(r"^\s*(!|%(pip|conda) )", re.MULTILINE)
COLOURS = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
# As for a student, a shell line that fails raises nothing. IPython leaves its status here.
SHELL_STATUS = {"shell": "globals().get('_exit_code', 0)"}


def run(
    base_url: str,
    kernel: str | None,
    language: str,
    cells: list[Json],
    timeout: float,
    cell_timeout: float,
    port: int = 8888,
) -> Json:
    """It prints a line as each cell ends, so that the runner knows how far it got even if the pod dies."""
    with connected(base_url, port, timeout) as server:
        if not server.log_in():
            raise PayloadError("no-jupyter-kernel", "the image's server is not Jupyter")
        name = _choose_kernel(server, kernel, language)
        with server.kernel(name) as running:
            list(running.execute("", timeout, silent=True))  # or the first cell's time would include the kernel's start
            announce_start()
            for cell in cells:
                began = time.monotonic()
                ending = _run_cell(running, cell["source"], cell["may_raise"], cell_timeout)
                print(REPLY_PREFIX + json.dumps({"seconds": time.monotonic() - began, **ending}), flush=True)
                if "cause" in ending:
                    break
    return {"kernel": name}


def _choose_kernel(server: Server, wanted: str | None, language: str) -> str:
    """A notebook names its author's kernel, which a student often replaces by another of that language."""
    offered = server.call("GET", "/api/kernelspecs")
    languages = {name: each["spec"].get("language", "").lower() for name, each in offered["kernelspecs"].items()}
    alike = [name for name in (offered["default"], *languages) if languages.get(name) == language]
    if wanted not in languages and not alike:
        raise PayloadError("no-jupyter-kernel", f"it has no kernel for {language}, only {', '.join(languages)}")
    return str(wanted if wanted in languages else alike[0])


def _run_cell(kernel: Kernel, source: str, may_raise: bool, timeout: float) -> Json:
    expressions = SHELL_STATUS if SHELL_LINE.search(source) else {}
    options = {"store_history": True, "allow_stdin": True, "stop_on_error": False, "user_expressions": expressions}
    reply: Json = {}
    shown: Json = {}
    printed = ""
    try:
        for kind, content in kernel.execute(source, timeout, **options):
            if kind == "input_request":
                return {"cause": "lab-needs-input", "words": _fit(content.get("prompt", ""))}
            if kind == "stream":
                printed = (printed + content["text"])[-4 * LONGEST_WORDS :]
            elif kind == "error":  # a widget or a magic may show an exception, and still let its cell succeed
                shown = shown or {**content, "status": "error"}
            elif kind == "execute_reply":
                reply = content
    except TimeoutError:
        return {"cause": "lab-hung", "words": _last_line(printed)}
    except PayloadError as error:
        return {"cause": error.cause, "words": _last_line(printed) or str(error)}
    return _ending({**reply, **shown} if reply["status"] == "ok" else reply, may_raise, printed)


def _ending(reply: Json, may_raise: bool, printed: str) -> Json:
    if reply["status"] != "ok" and not (may_raise and reply["status"] == "error"):
        words = _fit(str(reply.get("evalue", "")))
        # An error of the GPU or its driver is the cluster's, whichever cell meets it.
        known = cause_of(RuntimeError(words))
        cause = "lab-failed" if known == "payload-crashed" else known
        return {"cause": cause, "exception": _fit(str(reply.get("ename", reply["status"])))[:80], "words": words}
    status = reply.get("user_expressions", {}).get("shell", {}).get("data", {}).get("text/plain", "0")
    return {} if status == "0" else {"shell_status": status[:20], "words": _last_line(printed)}


def _last_line(text: str) -> str:
    return _fit("".join(text.strip().splitlines()[-1:]))


def _fit(text: str) -> str:
    token = own_token()
    return COLOURS.sub("", text.replace(token, "[redacted]") if token else text)[:LONGEST_WORDS]

"""Runs a notebook's cells, top to bottom, in a new kernel of the Jupyter server in this container."""

from __future__ import annotations

import json
import re
import time

from .errors import cause_of
from .jupyter import Kernel, Server, connected, own_token
from .protocol import REPLY_PREFIX, Json, PayloadError, announce_start

LONGEST_WORDS, KEPT_OUTPUT = 1000, 1 << 16
COLOURS = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
TRACEBACK = "Traceback (most recent call last):"
RAISED = re.compile(r"^(?:\[rank\d+\]: )?(?:\w+\.)*(\w*(?:Error|Exception))\b:? ?(.*)", re.MULTILINE)
CRASHES = {-4: "SIGILL", -6: "SIGABRT", -7: "SIGBUS", -9: "SIGKILL", -11: "SIGSEGV"}  # as IPython gives a status
# A shell line that fails raises nothing, and IPython keeps only the last one's status.
WATCH_SHELL_LINES = """
from ipykernel import zmqshell
run, failed = zmqshell.system, []
def system(command):
    status = run(command)
    if status:
        failed.append([status, command])
    return status
zmqshell.system, zmqshell.failed_lines = system, failed
zmqshell.ZMQInteractiveShell.instance().events.register("pre_run_cell", lambda *_: failed.clear())
"""
FAILED_LINES = "__import__('IPython.display').display.JSON(__import__('ipykernel').zmqshell.failed_lines)"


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
            is_python = language.startswith("python")
            # In any language, or the first cell's time would include the kernel's start.
            list(running.execute(f"exec({WATCH_SHELL_LINES!r}, {{}})" * is_python, timeout, silent=True))
            expressions = {"shell": FAILED_LINES} if is_python else {}
            announce_start()
            for cell in cells:
                began = time.monotonic()
                ending = _run_cell(running, cell["source"], cell["may_raise"], cell_timeout, expressions)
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


def _run_cell(kernel: Kernel, source: str, may_raise: bool, timeout: float, expressions: Json) -> Json:
    options = {"store_history": True, "allow_stdin": True, "stop_on_error": False, "user_expressions": expressions}
    reply: Json = {}
    shown: Json = {}
    printed = ""
    try:
        for kind, content in kernel.execute(source, timeout, **options):
            if kind == "input_request":
                return {"cause": "lab-needs-input", "words": _fit(content.get("prompt", ""))}
            if kind == "stream":
                printed = (printed + content["text"])[-KEPT_OUTPUT:]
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
        return _failure(str(reply.get("ename", reply["status"])), str(reply.get("evalue", "")))
    failed = reply.get("user_expressions", {}).get("shell", {}).get("data", {}).get("application/json")
    return _shell_ending(failed, printed) if failed and not may_raise else {}


def _shell_ending(failed: list[tuple[int, str]], printed: str) -> Json:
    """A program that crashed did not do the lab's work. Any other status may be as harmless as a second `mkdir`."""
    if raised := RAISED.findall(COLOURS.sub("", printed).partition(TRACEBACK)[2]):
        return _failure(raised[-1][0], raised[-1][1].strip())
    for status, command in failed:
        if status in CRASHES:
            return _failure(CRASHES[status], f"it ended the shell line {command}")
    lines = ", ".join(f"{_fit(command)[:80]} (status {status})" for status, command in failed[:3])
    return {"failed_lines": len(failed), "words": f"{lines}; last output: {_last_line(printed)[:100] or 'none'}"}


def _failure(exception: str, words: str) -> Json:
    """An error of the GPU or its driver is the cluster's, whichever cell meets it."""
    known = cause_of(RuntimeError(words := _fit(words)))
    cause = "lab-failed" if known == "payload-crashed" else known
    return {"cause": cause, "exception": _fit(exception)[:80], "words": words}


def _last_line(text: str) -> str:
    return _fit("".join(text.strip().splitlines()[-1:]))


def _fit(text: str) -> str:
    token = own_token()
    return COLOURS.sub("", text.replace(token, "[redacted]") if token else text)[:LONGEST_WORDS]

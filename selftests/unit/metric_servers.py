"""The real Prometheus and VictoriaMetrics on loopback, holding made-up series, and what may stand before them."""

import json
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlencode, urlsplit
from urllib.request import ProxyHandler, build_opener

import pytest

from gpuproof.core.web import Reply, Web
from gpuproof.monitoring.promql import seconds_in
from gpuproof.sandbox.processes import Program
from selftests.harness import eventually
from selftests.unit.monitoring_stack import alerting, answer

LAST = "all_is_loaded"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}, from Debian")


def fetch(url, body=None):
    try:
        with build_opener(ProxyHandler({})).open(url, body, timeout=120) as reply:
            return reply.read().decode()
    except OSError:
        return ""


@contextmanager
def serving(folder, name, address_flag, *flags):
    with socket.socket() as holder:  # bound, so that no other test is given the port
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        program = Program(name, [shutil.which(name), f"{address_flag}={address}", *flags], folder)
        program.start()
        try:
            eventually(lambda: program.raise_if_ended() or fetch(f"http://{address}/metrics"))
            yield f"http://{address}"
        finally:
            program.stop()


@contextmanager
def prometheus(folder, lines, now):
    """Each line is a series, a value and a time in milliseconds."""
    in_seconds = (f"{line[:-4]}.{line[-4:]}" for line in [*lines, _last(now)])
    (folder / "series").write_text("".join(in_seconds) + "# EOF\n")
    (folder / "empty.yaml").write_text("{}")
    backfill = ["promtool", "tsdb", "create-blocks-from", "--max-block-duration=2000h", "openmetrics", "series", "data"]
    subprocess.run(backfill, cwd=folder, check=True, capture_output=True)
    flags = ["--config.file=empty.yaml", "--storage.tsdb.path=data", "--storage.tsdb.retention.time=1y"]
    with serving(folder, "prometheus", "--web.listen-address", *flags) as url:
        _await_the_last(url)
        yield url


@contextmanager
def victoria_metrics(folder, lines, now):
    """With its default flags, so it answers for 30 seconds ago."""
    with serving(folder, "victoria-metrics", "-httpListenAddr", "-storageDataPath=data") as url:
        for batch in (lines, [_last(now)]):
            fetch(f"{url}/api/v1/import/prometheus", "".join(batch).encode())
            fetch(f"{url}/internal/force_flush")
        _await_the_last(url)
        yield url


def _last(now):
    return f"{LAST} 1 {(now - 60) * 1000:.0f}\n"


def _await_the_last(url):
    eventually(lambda: LAST in fetch(f"{url}/api/v1/query?query={LAST}[1h]"))


class Front:
    """It refuses patterns on `__name__`, as Google Managed Prometheus does, and can play other servers' habits."""

    def __init__(self, monkeypatch, url):
        self.url, self._get = url, Web.get
        self.rule = None  # a query, listed as the alert Idle, which fires for what the server returns
        self.longest_window = float("inf")  # beyond it, the answer is that of OpenShift's router
        self.ignores_case = False  # as Azure's managed Prometheus does
        self.asked, self.timed_out = [], []
        monkeypatch.setattr(Web, "get", lambda web, url, *_: self._answer(web, urlsplit(url)))
        monkeypatch.setattr("gpuproof.core.web.ssl.create_default_context", lambda: None)  # it is slow

    def firing(self):
        found = json.loads(fetch(f"{self.url}/api/v1/query?{urlencode({'query': self.rule})}"))
        return [{"labels": each["metric"], "state": "firing"} for each in found["data"]["result"]]

    def _answer(self, web, address):
        if address.path == "/api/v1/rules" and self.rule:
            group = {"interval": 30, "rules": [alerting(self.rule, alerts=self.firing())]}
            return Reply(200, json.dumps(answer(groups=[group])))
        if address.path != "/api/v1/query":
            return self._get(web, address.geturl())
        parameters = dict(parse_qsl(address.query))
        self.asked.append(query := parameters["query"])
        if re.search(r"__name__\s*[=!]~", query):
            return Reply(400, "=~ is an unsupported matchtype for the __name__ label")
        if any(seconds_in(window) > self.longest_window for window in re.findall(r"\[(\w+)", query)):
            self.timed_out.append(query)
            return Reply(504, "<html><body><h1>504 Gateway Time-out</h1></body></html>")
        if not self.ignores_case:
            return self._get(web, address.geturl())
        as_stored = re.sub(r"dcgm_fi_\w+", lambda name: name[0].upper(), query)
        parameters["query"] = as_stored.replace("hostname=", "Hostname=")
        reply = self._get(web, address._replace(query=urlencode(parameters)).geturl())
        return Reply(reply.status, re.sub(r'"(DCGM_\w+|UUID|GPU_I_\w+|Hostname)"', lambda n: n[0].lower(), reply.body))

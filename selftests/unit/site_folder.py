"""A site's own repository, in which pytest runs inside the test's process against the API server in memory."""

import signal
import sys

from gpuproof.cli.run import pytest_arguments
from gpuproof.plugin.suite import fixture_modules
from selftests.harness import ROOT, Outcome

fixture_modules()  # pytester unloads what a run imports, and the library is slow to import again


class SiteFolder:
    """Starts pytest as an administrator would in this folder, each time with a new --out."""

    def __init__(self, pytester, api, monkeypatch):
        self.pytester, self.path, self.api, self.runs = pytester, pytester.path, api, 0
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        monkeypatch.setattr(sys, "path", [each for each in sys.path if each not in ("", str(ROOT))])

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)

    def pytest(self, *arguments, **options):
        """As `pytest -p gpuproof --site=FILE`."""
        return self._start("-p", "gpuproof", *map(str, arguments), **options)

    def run(self, *arguments):
        """As `gpuproof run --site FILE`."""
        return self._start(*pytest_arguments(list(map(str, arguments))))

    def listed(self, *arguments):
        outcome = self.run("--collect-only", *arguments)
        assert outcome.status == 0, outcome.output
        return [line for line in outcome.output.splitlines() if "::" in line]

    def _start(self, *arguments, **options):
        self.runs += 1
        out = self.path / f"out-{self.runs}"
        unrelated = ["-p", "no:hypothesispytest", "-p", "no:anyio"]
        done = self.pytester.runpytest_inprocess(
            *unrelated, f"--site={self.api.site_file}", f"--out={out}", *arguments, **options
        )
        return Outcome(done.ret, done.stdout.str() + done.stderr.str(), out)


def statuses(outcome):
    return {check["id"]: check["status"] for check in outcome.results["checks"]}

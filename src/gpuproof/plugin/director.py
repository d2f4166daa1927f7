"""Runs the whole: the sandbox, the run id, the final clean-up, the verdict and the report."""

import datetime
import signal
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pytest

from gpuproof import __version__
from gpuproof.baselines.store import load_baselines
from gpuproof.fitness.releases import find_releases
from gpuproof.journal import Journal
from gpuproof.kube.cleanup import Sweep
from gpuproof.kube.errors import Forbidden, KubeError, Unreachable
from gpuproof.kube.run import Heartbeat, Run, random_name
from gpuproof.outcome import InputError, Problem
from gpuproof.plugin.briefing import Briefing
from gpuproof.plugin.scope import close_scope, open_scope, rerun_command
from gpuproof.redaction import redact
from gpuproof.report import terminal
from gpuproof.report.folder import write_results
from gpuproof.report.results import EXIT_STATUSES, Check, Leftover, Results
from gpuproof.sandbox.embedded import DEFAULT_FLEET, DEFAULT_PLATFORM, EmbeddedSandbox
from gpuproof.site import Site, load_site
from gpuproof.site.presets import find_preset

UNFINISHED = {
    2: "it was interrupted",
    3: "pytest met an internal error",
    4: "pytest's arguments are wrong",
    5: "no check was selected",
}
LAST_LOOK_SECONDS = 3


class Director:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._options = config, config.option
        self._began = time.monotonic()
        now, run_id = datetime.datetime.now(datetime.UTC), random_name(8)
        self._out = Path(self._options.out or f"reports/{now:%Y%m%d-%H%M%S}-{run_id}").absolute()
        self._results = Results(
            run_id=run_id,
            simulated=not self._options.site,
            gpuproof=__version__,
            started=now.isoformat(timespec="seconds"),
        )
        self._checks: dict[str, Check] = {}
        self._resources = ExitStack()
        self._briefing: Briefing | None = None
        self._heartbeat: Heartbeat | None = None
        self._trouble: str | None = None
        self.early_status: int | None = None

    def begin(self) -> Briefing | None:
        """Return what the checks need, or None if they cannot run. Bad input is raised, with nothing touched."""
        try:
            self._refuse_bad_options()
            site_file = Path(self._options.site) if self._options.site else self._start_sandbox()
            briefing = self._brief(site_file)
            run = briefing.run
            load_baselines(run.site.perf.baselines, simulated=run.site.simulated)
            self._describe(run.site, site_file)
            self._results.cluster |= run.client.introduce()
            self._results.releases = find_releases(run.client)
            self._open_folder()
        except Unreachable as error:
            self._trouble, self.early_status = str(error), EXIT_STATUSES["incomplete"]
            return None
        except KeyboardInterrupt:
            self.early_status = pytest.ExitCode.INTERRUPTED
            return None
        except BaseException:
            self._resources.close()
            raise
        _say(
            f"Run {run.id} on {self._results.cluster['name']} ({self._results.cluster['server']}), "
            f"namespace {run.site.namespace}"
        )
        self._briefing, self._heartbeat = briefing, Heartbeat(run)
        return briefing

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        assert self._briefing
        node.workerinput["gpuproof"] = asdict(self._briefing)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        assert self._briefing
        for unfinished in self._briefing.announced():
            self._checks.setdefault(unfinished.id, unfinished)

    def pytest_collection_finish(self) -> None:
        self.pytest_xdist_node_collection_finished()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._checks[report.nodeid] = Check(
                id=report.nodeid, reasons=[f"it could not be loaded: {report.longreprtext[-1000:]}"]
            )

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if finished := getattr(report, "gpuproof_check", None):
            self._checks[report.nodeid] = Check.model_validate_json(finished)
            _say(terminal.check_lines(self._checks[report.nodeid]))
        elif report.failed:  # stands if the rest never arrives, as when a worker crashes
            problem = Problem("unfinished", redact(report.longreprtext[-1000:]))
            self._checks[report.nodeid] = Check(id=report.nodeid, status="failed", problems=[problem])

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self) -> tuple[str, str, str]:
        """We print each check's line ourselves."""
        return "", "", ""

    def finish(self, status: int) -> int:
        results = self._results
        self._ask_before_giving_up()
        with self._resources:
            if self._briefing:
                self._clean_up(self._briefing.run)
        results.checks = list(self._checks.values())
        if self._checks:
            close_scope(results.scope, self._config.rootpath, list(self._checks))
        results.unfinished = UNFINISHED.get(status) or self._trouble
        results.seconds = round(time.monotonic() - self._began, 1)
        results.verdict = results.judge()
        results = Results.model_validate_json(redact(results.model_dump_json()))
        _say(terminal.summary(results) if self._briefing or not self._trouble else f"ERROR: {results.unfinished}")
        try:
            self._out.mkdir(parents=True, exist_ok=True)
            write_results(self._out, results)
            _say(f"Report: {self._out / 'report.html'}")
        except OSError as error:
            _say(f"ERROR: cannot write the report into {self._out}: {error.strerror}")
            return pytest.ExitCode.INTERNAL_ERROR
        return status if status in UNFINISHED else EXIT_STATUSES[results.verdict]

    def _brief(self, site_file: Path) -> Briefing:
        options = self._options
        return Briefing(
            run_id=self._results.run_id,
            site_file=str(site_file),
            overrides=find_preset(options.preset).applied(site_file, options.overrides),
            out=str(self._out),
            scratch=self._resources.enter_context(tempfile.TemporaryDirectory(prefix="gpuproof-")),
            keep=options.keep,
            preset=options.preset,
            command=rerun_command(options),
        )

    def _refuse_bad_options(self) -> None:
        options = self._options
        if options.site is not None and (
            options.sandbox or options.fault or options.fleet or options.platform or not options.site
        ):
            raise InputError("--site needs a file, and cannot go with --sandbox, --fault, --fleet or --platform")
        find_preset(options.preset)
        if (self._out / "results.json").exists():
            raise InputError(f"{self._out} holds an earlier run; choose another --out")
        if not options.site:
            # Find a mistyped override before the sandbox starts, not after.
            load_site(
                Path("site.yaml"),
                options.overrides,
                text="{context: any, monitoring: {prometheus: {url: 'http://any'}}}",
            )

    def _start_sandbox(self) -> Path:
        options = self._options
        _say(
            "Starting the sandbox, a simulated cluster on this machine"
            + ("" if options.sandbox else " (no --site was given)")
        )
        sandbox = EmbeddedSandbox(options.fault, options.fleet or DEFAULT_FLEET, options.platform or DEFAULT_PLATFORM)

        def stop() -> None:
            if reason := sandbox.stop():
                self._trouble = f"the sandbox ended: {reason}"

        self._resources.callback(stop)
        sandbox.wait_until_ready()
        self._results.notes += [f"Sandbox faults: {', '.join(options.fault)}"] if options.fault else []
        return sandbox.site_file

    def _describe(self, site: Site, site_file: Path) -> None:
        self._results.simulated |= site.simulated
        self._results.cluster = {"name": site.name or site.context, "namespace": site.namespace}
        self._results.scope = open_scope(self._options, site, site_file)

    def _open_folder(self) -> None:
        """A run that is killed leaves this report, which says that it has not finished."""
        try:
            (self._out / "evidence").mkdir(parents=True, exist_ok=True)
            write_results(self._out, self._results)
        except OSError as error:
            raise InputError(f"cannot write into {self._out}: {error.strerror}") from None

    def _ask_before_giving_up(self) -> None:
        def warn(number: int, frame: object) -> None:
            _say("Still cleaning up. Interrupt again to leave the objects until they expire.")
            signal.signal(number, signal.default_int_handler)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, warn)

    def _clean_up(self, run: Run) -> None:
        assert self._heartbeat
        self._heartbeat.stop()
        waited = any(problem.cause == "leftover" for check in self._checks.values() for problem in check.problems)
        try:
            if self._options.keep:
                return run.extend(run.site.timeouts.keep, {})
            sweep = Sweep(run.client, run.id, run.namespaces())
            remaining = sweep.remove(
                LAST_LOOK_SECONDS if waited else run.site.timeouts.cleanup, Journal(lambda text: _say(f"  ... {text}"))
            )
        except (KubeError, KeyboardInterrupt) as error:
            reason = "no permission" if isinstance(error, Forbidden) else str(error) or "interrupted"
            self._trouble = f"the clean-up did not finish ({reason}); use gpuproof cleanup --run {run.id}"
            return None
        self._results.leftovers = [Leftover(**found.as_leftover(run.site)) for found in remaining]
        if sweep.unreadable:
            self._results.notes.append(f"No permission to look for leftover {', '.join(sorted(sweep.unreadable))}")
        return None


def _say(text: str) -> None:
    with suppress(OSError):  # a closed terminal must not stop the clean-up
        print(terminal.printable(text), flush=True)

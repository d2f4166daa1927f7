"""Runs the whole: the sandbox, the run id, the final clean-up, the verdict and the report."""

import datetime
import signal
import tempfile
import time
from collections.abc import Generator
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pytest

from gpuproof import __version__
from gpuproof.core.exiting import INCOMPLETE, describe_crash, discard_unwritable_output, report_crash
from gpuproof.core.journal import Journal
from gpuproof.core.outcome import InputError
from gpuproof.core.redaction import redact
from gpuproof.kube.cleanup import Cleanup
from gpuproof.kube.errors import Forbidden, KubeError
from gpuproof.kube.kinds import NODE, name_of
from gpuproof.kube.run import Run, random_name
from gpuproof.nodes.releases import find_releases
from gpuproof.perf.baselines import load_baselines
from gpuproof.plugin.context import RunContext
from gpuproof.plugin.scope import close_scope, open_scope, rerun_command
from gpuproof.plugin.verdicts import Verdicts
from gpuproof.report import terminal
from gpuproof.report.folder import write_results
from gpuproof.report.results import EXIT_STATUSES, Leftover, Results
from gpuproof.safety.expiry import Heartbeat
from gpuproof.safety.node_rules import refuse_unknown_exclusions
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


class RunController:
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
        self._verdicts = Verdicts()
        self._resources = ExitStack()
        self._context: RunContext | None = None
        self._heartbeat: Heartbeat | None = None
        self._trouble: str | None = None
        self._unclean: str | None = None
        self.early_status: int | None = None

    def begin(self) -> RunContext | None:
        """Return what the checks need, or None if they cannot run. Bad input is raised, with nothing touched."""
        try:
            self._refuse_bad_options()
            site_file = Path(self._options.site) if self._options.site else self._start_sandbox()
            context = self._set_context(site_file)
            run = context.run
            load_baselines(run.site.perf.baselines, simulated=run.site.simulated)
            self._describe(run.site, site_file)
            self._results.cluster |= run.client.check_connection()
            with suppress(Forbidden):  # the gate then holds the names to the inventory alone
                if run.site.limits.exclude_nodes:
                    refuse_unknown_exclusions(run.site, list(map(name_of, run.client.items(NODE, metadata_only=True))))
            self._results.releases = find_releases(run.client)
            self._open_folder()
        except KubeError as error:
            self._trouble, self.early_status = str(error), INCOMPLETE
            return None
        except KeyboardInterrupt:
            self.early_status = pytest.ExitCode.INTERRUPTED
            return None
        except BaseException:
            self._resources.close()
            raise
        self._context, self._heartbeat = context, Heartbeat(run, context.stop)
        self._say(
            f"Run {run.id} on {self._results.cluster['name']} ({self._results.cluster['server']}), "
            f"namespace {run.site.namespace}"
        )
        return context

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        assert self._context
        node.workerinput["gpuproof"] = asdict(self._context)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        assert self._context
        self._verdicts.announce(self._context.announced())

    def pytest_collection_finish(self) -> None:
        self.pytest_xdist_node_collection_finished()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._verdicts.could_not_load(report.nodeid, report.longreprtext[-1000:])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        name = self._verdicts.add(report)
        if report.when not in ("setup", "call"):
            self._say(terminal.check_lines(self._verdicts.of(name)))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        """No one watches a dead worker's pods, so they must go, along with the rest."""
        if error and error != "keyboard-interrupt":
            self._stop("trouble on the runner: one of pytest's workers died")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        """pytest would take a full disk or a closed pipe for an internal error."""
        try:
            return (yield)
        except OSError as error:
            self.crashed(error)
            return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self) -> tuple[str, str, str]:
        """We print each check's line ourselves."""
        return "", "", ""

    def crashed(self, error: Exception) -> int:
        """Return the exit status for an error that no check was there to take."""
        self._stop(describe_crash(error))
        return report_crash(error)

    def finish(self, status: int) -> int:
        results, stopped = self._results, self._context and self._context.stop.reason
        self._ask_before_giving_up()
        with self._resources:
            if self._context:
                self._clean_up(self._context.run, is_stopped=bool(stopped))
        results.checks = self._verdicts.checks()
        if results.checks:
            close_scope(results.scope, [check.id for check in results.checks])
        why = [UNFINISHED.get(status), stopped or self._trouble, self._unclean]
        results.unfinished = "; ".join(filter(None, why)) or None
        results.seconds = round(time.monotonic() - self._began, 1)
        results.verdict = results.judge()
        results = Results.model_validate_json(redact(results.model_dump_json()))
        try:
            self._out.mkdir(parents=True, exist_ok=True)
            write_results(self._out, results)
            last_line = f"Report: {self._out / 'report.html'}"
        except OSError as error:
            results.unfinished = results.unfinished or "trouble on the runner: the report could not be written"
            results.verdict = results.judge()
            last_line = f"ERROR: cannot write the report into {self._out}: {error.strerror}"
        self._say(terminal.summary(results) if self._context or not self._trouble else f"ERROR: {results.unfinished}")
        self._say(last_line)
        return status if status in UNFINISHED else EXIT_STATUSES[results.verdict]

    def _stop(self, reason: str) -> None:
        self._trouble = self._trouble or reason
        if self._context:
            self._context.stop.set(reason)

    def _say(self, text: str) -> None:
        try:
            print(terminal.printable(text), flush=True)
        except OSError as error:  # a closed terminal must not stop the clean-up
            discard_unwritable_output()
            self._stop(describe_crash(error))

    def _set_context(self, site_file: Path) -> RunContext:
        options = self._options
        return RunContext(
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
        self._say(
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
            self._say("Still cleaning up. Interrupt again to leave the objects until they expire.")
            signal.signal(number, signal.default_int_handler)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, warn)

    def _clean_up(self, run: Run, *, is_stopped: bool) -> None:
        assert self._heartbeat
        self._heartbeat.stop()
        waited = any(problem.cause == "leftover" for check in self._verdicts.checks() for problem in check.problems)
        try:
            if self._options.keep and not is_stopped:
                run.extend(run.site.timeouts.keep, {})
                return
            self._results.scope.kept = False
            cleanup = Cleanup(run.client, run.id, run.namespaces())
            timeout = LAST_LOOK_SECONDS if waited else run.site.timeouts.cleanup
            remaining = cleanup.remove(timeout, Journal(lambda text: self._say(f"  ... {text}")))
        except (KubeError, KeyboardInterrupt) as error:
            reason = "no permission" if isinstance(error, Forbidden) else str(error) or "interrupted"
            self._unclean = f"the clean-up did not finish ({reason}); use gpuproof cleanup --run {run.id}"
            return
        self._results.leftovers = [Leftover(**found.as_leftover(run.site)) for found in remaining]
        if cleanup.unreadable:
            unseen = f"permission to look for leftover {', '.join(sorted(cleanup.unreadable))}"
            self._results.notes.append(f"No {unseen}")
            self._results.scope.reductions += [f"it had no {unseen}"] * find_preset(self._options.preset).must_be_whole
        return

"""Takes a run from its first request to its verdict, in pytest's main process."""

import datetime
import json
import signal
import tempfile
import time
from collections.abc import Generator
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pytest

from gpuproof import __version__
from gpuproof.core.exiting import INCOMPLETE, describe_crash, discard_unwritable_output, report_crash
from gpuproof.core.outcome import some
from gpuproof.core.redaction import redact
from gpuproof.courses.lab_file import read_labs
from gpuproof.fleet.autoscaling import nodes_by_pool
from gpuproof.fleet.untested import list_untested, untested_gpus
from gpuproof.kube.errors import Forbidden, KubeError
from gpuproof.kube.kinds import NODE, name_of
from gpuproof.kube.run import random_name
from gpuproof.nodes.releases import find_releases
from gpuproof.perf.baselines import load_baselines
from gpuproof.plugin.confining import confine
from gpuproof.plugin.context import RunContext
from gpuproof.plugin.final_cleanup import clean_up, note_added_nodes
from gpuproof.plugin.last_failed import remember_what_did_not_pass
from gpuproof.plugin.options import node_names, read_site_offline, rerun_command, verbosity
from gpuproof.plugin.outputs import Outputs, take_outputs
from gpuproof.plugin.rerun import REPEAT
from gpuproof.plugin.scope import close_scope, open_scope
from gpuproof.plugin.verdicts import Verdicts
from gpuproof.plugin.waiving import mark_used_waivers
from gpuproof.report import terminal
from gpuproof.report.progress import LiveProgress, can_be_live
from gpuproof.report.results import EXIT_STATUSES, Results
from gpuproof.safety.expiry import Heartbeat
from gpuproof.safety.node_rules import refuse_unknown_exclusions
from gpuproof.sandbox.embedded import DEFAULT_FLEET, DEFAULT_PLATFORM, EmbeddedSandbox
from gpuproof.site.presets import find_preset

UNFINISHED = {
    2: "it was interrupted",
    3: "pytest met an internal error",
    4: "pytest's arguments are wrong",
    5: "no check was selected",
}


class RunController:
    """Connects to the cluster, gathers the checks' results, cleans up and gives the verdict."""

    def __init__(self, config: pytest.Config, results: Results, outputs: Outputs, began: float) -> None:
        self._config, self._options = config, config.option
        self._results, self._outputs, self._began = results, outputs, began
        self._verdicts, self._repeat = Verdicts(), config.stash.get(REPEAT, None)
        self._progress = LiveProgress()
        self._deselected: list[str] = []
        self._resources = ExitStack()
        self._context: RunContext | None = None
        self._heartbeat: Heartbeat | None = None
        self._trouble: str | None = None
        self._autoscaled_before: dict[str, set[str]] = {}
        self.early_status: int | None = None

    def begin(self) -> RunContext | None:
        """Return what the checks need, or None if they cannot run. Bad input is raised, with nothing touched."""
        try:
            written = read_site_offline(self._options)
            read_labs(written.courses)
            history = written.history
            if history and not self._options.out:
                self._outputs.folder = history / self._outputs.folder.name
            self._outputs.refuse_an_earlier_run()
            site_file = Path(self._options.site) if self._options.site else self._start_sandbox()
            context = self._make_context(site_file, history)
            run = context.run
            load_baselines(run.site.perf.baselines, simulated=run.site.simulated)
            self._describe(context, site_file)
            self._results.cluster |= run.client.check_connection()
            self._confine(context)
            with suppress(Forbidden):  # the gate then checks the names against the inventory alone
                nodes = run.client.items(NODE)
                refuse_unknown_exclusions(run.site, list(map(name_of, nodes)))
                only = run.site.only_nodes
                in_scope = [node for node in nodes if not only or name_of(node) in only]
                self._results.scope.not_tested = list_untested(untested_gpus(in_scope))
                self._autoscaled_before = nodes_by_pool(run.client, run.site)
            self._results.releases = find_releases(run.client)
            self._outputs.open(self._results)
        except KubeError as error:
            self._trouble, self.early_status = str(error), INCOMPLETE
            return None
        except KeyboardInterrupt:
            self.early_status = pytest.ExitCode.INTERRUPTED
            return None
        except BaseException:
            self._resources.close()
            raise
        self._context, self._heartbeat = context, Heartbeat(run, context.stop).start()
        self._say(
            f"Run {run.id} on {self._results.cluster['name']} ({self._results.cluster['server']}), "
            f"namespace {run.site.namespace}" + f", only on {some(context.only_nodes)}" * bool(context.only_nodes)
        )
        return context

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        assert self._context
        node.workerinput["gpuproof"] = asdict(self._context)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        assert self._context
        collected = self._context.announced()
        self._verdicts.announce(collected.checks)
        self._deselected, self._progress.total = collected.left_out, len(collected.checks)

    def pytest_collection_finish(self) -> None:
        self.pytest_xdist_node_collection_finished()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._verdicts.could_not_load(report.nodeid, report.longreprtext[-1000:])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        name = self._verdicts.add(report)
        if report.when not in ("setup", "call"):
            self._progress.count(self._verdicts.of(name))
            self._say(terminal.check_lines(self._verdicts.of(name)))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        remember_what_did_not_pass(self._config, self._verdicts.checks())

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        """No one watches a dead worker's pods, so they must go, along with the rest."""
        if error and error != "keyboard-interrupt":
            self._stop("trouble on the runner: one of pytest's workers died")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        context = self._context
        try:
            with self._progress.shown(Path(context.scratch)) if context and context.is_live else nullcontext():
                return (yield)
        except OSError as error:  # pytest would take a full disk or a closed pipe for an internal error
            self.crashed(error)
        except KeyboardInterrupt as error:
            # --sw, and -x under xdist, end the loop with a subclass of this. The verdict then gives the status.
            is_asked = session.shouldfail or (session.shouldstop and getattr(self._options, "stepwise", False))
            if type(error) is KeyboardInterrupt or not is_asked or session.testsfailed == 0:
                raise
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
        """Clean up, write the reports, print the summary, and return the exit status."""
        results, stopped = self._results, self._context and self._context.stop.reason
        self._ask_before_giving_up()
        results.checks, unclean = self._verdicts.checks(), None
        with self._resources:
            if self._context and self._heartbeat:
                self._heartbeat.stop()
                keep = self._options.keep and not stopped
                unclean = clean_up(self._context.run, results, lambda text: self._say(f"  ... {text}"), keep=keep)
                results.notes += note_added_nodes(self._context.run, self._autoscaled_before)
        if results.checks:
            close_scope(results.scope, [check.id for check in results.checks], self._deselected)
        if self._repeat and self._context:
            results.checks += self._repeat.not_repeated(results.checks)
        mark_used_waivers(results)
        results.unfinished = (
            "; ".join(filter(None, [UNFINISHED.get(status), stopped or self._trouble, unclean])) or None
        )
        results.seconds = round(time.monotonic() - self._began, 1)
        results.verdict = results.judge()
        results = Results.model_validate_json(redact(results.model_dump_json()))
        last_line = self._write(results)
        self._say(terminal.summary(results) if self._context or not self._trouble else f"ERROR: {results.unfinished}")
        self._say(last_line)
        return status if status in UNFINISHED else EXIT_STATUSES[results.verdict]

    def _write(self, results: Results) -> str:
        """Return the line that says where the report is, or why there is none."""
        try:
            self._outputs.write(results)
        except OSError as error:
            results.unfinished = results.unfinished or "trouble on the runner: the report could not be written"
            results.verdict = results.judge()
            with suppress(OSError):  # the files that were written must not go on saying that the run passed
                self._outputs.write(results)
            return f"ERROR: cannot write the report into {self._outputs.place_of(error)}: {error.strerror}"
        return f"Report: {self._outputs.folder / 'report.html'}"

    def _stop(self, reason: str) -> None:
        self._trouble = self._trouble or reason
        if self._context:
            self._context.stop.set(reason)

    def _say(self, text: str) -> None:
        try:
            self._progress.say(text)
        except OSError as error:  # a closed terminal must not stop the clean-up
            discard_unwritable_output()
            self._stop(describe_crash(error))

    def _make_context(self, site_file: Path, history: Path | None) -> RunContext:
        options, preset = self._options, find_preset(self._options.preset)
        every_device = preset.accepts_nodes or bool(self._repeat and self._repeat.lifts_samples)
        # The sandbox's site file is in a temporary folder, which a relative path must not lead into.
        anchored = [f"history={json.dumps(str(history), ensure_ascii=False)}"] if history and not options.site else []
        return RunContext(
            run_id=self._results.run_id,
            site_file=str(site_file),
            overrides=preset.applied(site_file, options.overrides, every_device=every_device) + anchored,
            out=str(self._outputs.folder),
            scratch=self._resources.enter_context(tempfile.TemporaryDirectory(prefix="gpuproof-")),
            keep=options.keep,
            preset=options.preset,
            command=rerun_command(options),
            # A log, a check's own output and the debugger would all write into the display.
            is_live=can_be_live() and verbosity(self._config) <= 0 and options.capture != "no" and not options.usepdb,
            every_device=every_device,
        )

    def _confine(self, context: RunContext) -> None:
        chosen = confine(context.run, node_names(self._options), self._repeat)
        context.confine(chosen)
        self._results.scope.nodes = chosen.nodes
        self._results.notes += chosen.notes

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

    def _describe(self, context: RunContext, site_file: Path) -> None:
        site = context.run.site
        self._results.simulated |= site.simulated
        self._results.cluster = {"name": site.name or site.context, "namespace": site.namespace}
        self._results.scope = open_scope(self._options, site, site_file, self._repeat)
        self._results.scope.waivers = [waiver.model_copy() for waiver in context.waivers]
        if self._repeat:
            self._repeat.refuse_another_cluster(self._results)

    def _ask_before_giving_up(self) -> None:
        def warn(number: int, frame: object) -> None:
            self._say("Still cleaning up. Interrupt again to leave the objects until they expire.")
            signal.signal(number, signal.default_int_handler)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, warn)


def controller_for(config: pytest.Config) -> RunController:
    now, run_id = datetime.datetime.now(datetime.UTC), random_name(8)
    results = Results(
        run_id=run_id, simulated=not config.option.site, gpuproof=__version__, started=now.isoformat(timespec="seconds")
    )
    outputs = take_outputs(config.option, f"reports/{now:%Y%m%d-%H%M%S}-{run_id}")
    return RunController(config, results, outputs, time.monotonic())

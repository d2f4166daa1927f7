"""--rerun: which checks of an earlier run to repeat, with which options, and on which nodes."""

from argparse import Namespace
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pytest

from gpuproof.core.files import suite_root
from gpuproof.core.journal import Journal
from gpuproof.core.outcome import InputError, some
from gpuproof.core.records.launching import LaunchRecord
from gpuproof.core.records.measuring import WorkloadRecord
from gpuproof.core.shipped import shipped_checks
from gpuproof.perf.baselines import load_baselines
from gpuproof.plugin.suite import check_id, selector_of
from gpuproof.report.results import Check, Rerun, Results, load_run_to_repeat
from gpuproof.site import Site
from gpuproof.site.presets import find_preset, sets_a_sample

NEED_ALL_NODES = {"at_scale", "across_nodes"}
NOT_REPEATED = "it did not pass in the earlier run, and was not found or not selected in this one"
NOT_REACHED = "none of its pods ran where it failed earlier"


@dataclass
class Repeat:
    """What did not pass in an earlier run."""

    folder: Path
    earlier: Results
    has_own_nodes: bool  # --node was given again, and decides

    @property
    def scope(self) -> Rerun:
        return Rerun(run_id=self.earlier.run_id, started=self.earlier.started, folder=str(self.folder))

    @property
    def lifts_samples(self) -> bool:
        """A sample could miss the very device that failed."""
        is_local = any(_nodes_of(check) or any(p.nodes for p in check.problems) for check in self.earlier.unpassed)
        return is_local or find_preset(self.earlier.scope.preset).must_be_whole

    @property
    def failed_on(self) -> dict[str, list[str]]:
        """By each check's selector, the nodes on which its pods failed, or which a rerun has yet to reach."""
        return {check.selector: sorted(_failed_on(check)) for check in self.earlier.unpassed}

    def includes(self, item: pytest.Item) -> bool:
        return any(_is_repeat(check, check_id(item), selector_of(item)) for check in self.earlier.unpassed)

    def not_repeated(self, checks: list[Check]) -> list[Check]:
        return [
            Check(id=check.id, title=check.title, markers=check.markers, rerun=check.rerun, reasons=[NOT_REPEATED])
            for check in self.earlier.unpassed
            if not any(_is_repeat(check, each.id, each.selector) for each in checks)
        ]

    def refuse_another_cluster(self, results: Results) -> None:
        then, now = (
            f"the {'simulated ' * run.simulated}cluster {run.cluster.get('name')}" for run in (self.earlier, results)
        )
        if then != now:
            raise InputError(f"--rerun: {self.folder} is a run on {then}, and this one would be on {now}")

    def nodes_concerned(self, site: Site) -> tuple[list[str], str]:
        """The nodes to which the run can be narrowed; or none, and why."""
        written = shipped_checks(suite_root())
        baselines = load_baselines(site.perf.baselines, simulated=site.simulated)
        for check in self.earlier.unpassed:
            name = check.id.rpartition("::")[2]
            markers = {*check.markers, *written.get(check.id.partition("[")[0], ())}
            if NEED_ALL_NODES & markers:
                return [], f"{name} needs them together"
            if "needs_jupyter" in markers and site.notebooks.used_hub:
                return [], f"the hub chooses the node for {name}"
            if not _nodes_of(check):
                return [], f"what {name} found is not about certain nodes"
            for record in (record for record in check.records if isinstance(record, WorkloadRecord)):
                if not baselines or any(each.key not in baselines for each in record.measurements):
                    return [], f"{record.name} has no baseline, so its devices must be compared with the others"
                if any([each.judge for each in found.judged("slow")] == ["siblings"] for found in record.measurements):
                    return [], f"{record.name} was slow only beside the other devices, and not against its baseline"
        return sorted({node for check in self.earlier.unpassed for node in _nodes_of(check)}), ""


REPEAT = pytest.StashKey[Repeat | None]()


def read_repeat(options: Namespace) -> Repeat | None:
    """Read the run that --rerun names, and take from it each option that was not given again."""
    if options.rerun is None:
        return None
    earlier = load_run_to_repeat(options.rerun)
    repeat = Repeat(Path(options.rerun).absolute(), earlier, has_own_nodes=bool(options.nodes))
    if options.site is None and not (options.sandbox or options.fault):
        options.site = next(iter(earlier.given("site")), None)
        options.fault = earlier.given("fault")
        if not (options.site or earlier.simulated):
            raise InputError(f"--rerun: {options.rerun} does not say which site file it used; give --site FILE")
    if options.site is None:
        options.fleet = options.fleet or next(iter(earlier.given("fleet")), None)
        options.platform = options.platform or next(iter(earlier.given("platform")), None)
    if not find_preset(earlier.scope.preset).must_be_whole:  # under which a part could never pass
        options.preset = options.preset or earlier.scope.preset
    inherited = (each for each in earlier.scope.overrides if not (repeat.lifts_samples and sets_a_sample(each)))
    options.overrides = [*inherited, *options.overrides]
    options.nodes = options.nodes or earlier.given("node")
    return repeat


def tell_of_nodes_not_reached(journal: Journal, *, is_at_scale: bool) -> None:
    """A pod that works elsewhere says nothing of a repair. A class need not land on every node."""
    reached = _reached(journal.records)
    if reached and (missed := [node for node in journal.failed_before_on if node not in reached]):
        text = f"{NOT_REACHED}: {some(missed)}"
        if is_at_scale:
            journal.note(f"Warning: {text}; test them with --preset node.")
        else:
            journal.could_not_verify(text, missed)


def _reached(records: Iterable[object]) -> set[str]:
    nodes: set[str] = set()
    for record in records:
        if isinstance(record, LaunchRecord):
            nodes |= {member.node for member in record.members if member.node}
        elif isinstance(record, WorkloadRecord):
            nodes |= {each.node for each in record.measurements}
    return nodes


def _failed_on(check: Check) -> set[str]:
    blamed = {node for problem in (*check.problems, *(each.problem for each in check.waived)) for node in problem.nodes}
    missed = {node for why, nodes in check.reason_nodes.items() if why.startswith(NOT_REACHED) for node in nodes}
    return blamed & _reached(check.records) | missed


def _is_repeat(earlier: Check, name: str, selector: str) -> bool:
    """A site's own check has another id when pytest starts elsewhere. A file that did not load stands for all of it."""
    return selector == earlier.selector if earlier.rerun else f"{name}::".startswith(f"{earlier.id}::")


def _nodes_of(check: Check) -> list[str]:
    """Empty if any of the check's problems or reasons names no node."""
    each = [problem.nodes for problem in check.problems] + [check.reason_nodes.get(why, []) for why in check.reasons]
    return [node for nodes in each for node in nodes] if all(each) else []

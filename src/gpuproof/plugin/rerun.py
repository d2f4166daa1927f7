"""--rerun: which checks of an earlier run to repeat, with which options, and on which nodes."""

from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

import pytest

from gpuproof.core.files import suite_root
from gpuproof.core.outcome import InputError
from gpuproof.core.records.measuring import WorkloadRecord
from gpuproof.core.shipped import shipped_checks
from gpuproof.perf.baselines import load_baselines
from gpuproof.plugin.suite import check_id, selector_of
from gpuproof.report.results import Check, Rerun, Results, load_run_to_repeat
from gpuproof.site import Site
from gpuproof.site.presets import find_preset

NEED_ALL_NODES = {"at_scale", "across_nodes"}
NOT_REPEATED = "it did not pass in the earlier run, and was not found or not selected in this one"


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
            if NEED_ALL_NODES & {*check.markers, *written.get(check.id.partition("[")[0], ())}:
                return [], f"{name} needs them together"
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
    options.overrides = [*earlier.scope.overrides, *options.overrides]
    options.nodes = options.nodes or earlier.given("node")
    return repeat


def _is_repeat(earlier: Check, name: str, selector: str) -> bool:
    """A site's own check has another id when pytest starts elsewhere. A file that did not load stands for all of it."""
    return selector == earlier.selector if earlier.rerun else f"{name}::".startswith(f"{earlier.id}::")


def _nodes_of(check: Check) -> list[str]:
    """Empty if any of the check's problems or reasons names no node."""
    each = [problem.nodes for problem in check.problems] + [check.reason_nodes.get(why, []) for why in check.reasons]
    return [node for nodes in each for node in nodes] if all(each) else []

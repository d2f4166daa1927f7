"""Runs a workload by its name or its class, together with the others that can share its pods."""

from contextlib import suppress

from gpuproof.cluster import Cluster
from gpuproof.core.causes import find_cause
from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotApplicable, NotVerified
from gpuproof.core.steps import step
from gpuproof.perf.baselines import load_baselines
from gpuproof.perf.hold import Hold
from gpuproof.perf.judges import with_any_duration
from gpuproof.perf.past import NO_PAST, Past
from gpuproof.perf.selected import SelectedWorkloads
from gpuproof.perf.survey import Entries, Findings, Survey, conclude
from gpuproof.perf.workload_run import WorkloadRun
from gpuproof.site.lifetimes import require_time_for
from gpuproof.workloads import Workload, catalog


@step
def survey(
    cluster: Cluster, chosen: str | Workload, past: Past = NO_PAST, selected: SelectedWorkloads | None = None
) -> Survey:
    """Run a workload on the fleet, unless an earlier check of the run has done that for this one."""
    workload = catalog.workload(chosen, cluster.site) if isinstance(chosen, str) else chosen
    if selected and not (chosen in selected.names and chosen in catalog.SHARE_PODS):
        selected = None
    cluster.gate.take_fleet()
    findings = selected.take(workload.name) if selected else None
    if findings and not findings.is_finished:
        cluster.journal.fail(findings.happened.problems)
    if not (findings and findings.is_finished):
        findings = _measure(cluster, workload, past, selected)
    findings.happened.write_to(cluster.journal)
    return Survey(findings, cluster.journal)


def _measure(cluster: Cluster, workload: Workload, past: Past, selected: SelectedWorkloads | None) -> Findings:
    site, journal = cluster.site, cluster.journal
    baselines = load_baselines(site.perf.baselines, simulated=site.simulated)
    fleet = cluster.read_fleet()
    of_the_fleet = Entries(gaps=Entries.of(journal).gaps)

    def plan(each: Workload) -> WorkloadRun:
        if isinstance(each, catalog.PayloadWorkload) and each.name == "health" and site.device == "cpu":
            raise NotApplicable("the site file asks for the CPU")
        require_time_for(site, f"perf.{each.name}.duration")
        known = with_any_duration(baselines, each.sizing) if site.needs_baselines else baselines
        run = WorkloadRun(each, site, fleet, known, past)
        if not run.planned:
            if each is workload:
                Entries.of(run.journal).write_to(journal)
            raise NotVerified("no device is free on a node that we may use")
        return run

    own, others = plan(workload), []
    for name in (name for name in (selected.waiting() if selected else []) if name in catalog.SHARE_PODS):
        with suppress(NotApplicable, NotVerified):  # its own check will say so
            others.append(plan(catalog.workload(name, site)))
    runs = sorted([own, *others], key=lambda run: catalog.SHARE_PODS.index(run.workload.name)) if others else [own]
    if others:
        journal.note(f"Its pods also ran {', '.join(run.workload.name for run in runs if run is not own)}.")

    def pass_on(*, has_ended: bool) -> None:
        if not (selected and others):
            return
        trouble = selected.trouble()
        for run in others:
            of_the_fleet.write_to(run.journal)
            run.journal.note(f"It ran during the check of {workload.name}, in the same pods.")
            selected.store(run.workload.name, _for_its_check(run, journal, trouble, has_ended=has_ended))

    try:
        Hold(cluster, runs).run()
    except Exception:
        conclude(own, is_finished=False).happened.write_to(journal)
        pass_on(has_ended=False)
        raise
    pass_on(has_ended=True)
    if sum(own.not_whole.values()) == len(own.coverage.placements):
        raise NotApplicable("no node offers several whole GPUs")
    return conclude(own)


def _for_its_check(run: WorkloadRun, running: Journal, trouble: str | None, *, has_ended: bool) -> Findings:
    """Findings that are not whole are measured again by their own check, which keeps only their failures."""
    is_finished = has_ended or not (run.unvisited or run.failed or run.doubtful())
    if trouble:
        is_finished = False
        run.journal.problems = [problem for problem in run.journal.problems if find_cause(problem.cause).stated]
    pods = tuple(f"{pod}." for problem in run.journal.problems for pod in problem.subjects)
    run.journal.evidence |= {name: text for name, text in running.evidence.items() if name.startswith(pods)}
    return conclude(run, is_finished=is_finished)

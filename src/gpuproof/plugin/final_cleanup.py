"""Removes what a run still has in the cluster when its checks have ended, and records what would not go."""

from collections.abc import Callable

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotVerified
from gpuproof.fleet.autoscaling import left_running, nodes_by_pool
from gpuproof.kube.errors import Forbidden, KubeError
from gpuproof.kube.run import Run
from gpuproof.notebooks.hub.cleanup import cleanup_of_a_run
from gpuproof.report.results import Leftover, Results
from gpuproof.site.presets import find_preset

LAST_LOOK_SECONDS = 3


def clean_up(run: Run, results: Results, progress: Callable[[str], None], *, keep: bool) -> str | None:
    """Return why the clean-up did not finish, if it did not."""
    # A check that reported a leftover has already waited out the whole timeout.
    has_waited = any(problem.cause == "leftover" for check in results.checks for problem in check.problems)
    try:
        if keep:
            run.extend(run.site.timeouts.keep, {})
            return None
        results.scope.kept = False
        cleanup = cleanup_of_a_run(run.client, run.site, run.id, run.namespaces())
        remaining = cleanup.remove(LAST_LOOK_SECONDS if has_waited else run.site.timeouts.cleanup, Journal(progress))
    except (KubeError, NotVerified, KeyboardInterrupt) as error:
        reason = "no permission" if isinstance(error, Forbidden) else str(error) or "interrupted"
        return f"the clean-up did not finish ({reason}); use gpuproof cleanup --run {run.id} --site FILE"
    results.leftovers = [Leftover(**found.as_leftover(run.site)) for found in remaining]
    if warning := cleanup.warning(run.site):
        results.notes.append(warning)
    if cleanup.unreadable:
        unseen = f"permission to look for leftover {', '.join(sorted(cleanup.unreadable))}"
        results.notes.append(f"No {unseen}")
        if find_preset(results.scope.preset).must_be_whole:
            results.scope.reductions.append(f"it had no {unseen}")
    return None


def note_added_nodes(run: Run, before: dict[str, set[str]]) -> list[str]:
    """We never remove a node ourselves."""
    try:
        return left_running(before, nodes_by_pool(run.client.variant(patience=3), run.site)) if before else []
    except KubeError as error:
        return [f"The autoscaled pools may have nodes left running, which could not be counted: {error}"]

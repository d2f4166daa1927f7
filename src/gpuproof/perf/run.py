"""What a check can ask of the fleet's devices."""

from gpuproof.core.outcome import CheckFailed, NotApplicable, NotVerified, Problem, fail_on
from gpuproof.core.steps import step
from gpuproof.perf.health import burn_problems, health_problems
from gpuproof.perf.memory import memory_problems
from gpuproof.perf.survey import Survey
from gpuproof.pods.plain import PodLauncher
from gpuproof.workloads import Workload, catalog


@step
def survey(pods: PodLauncher, chosen: str | Workload) -> Survey:
    """Run a workload on the fleet. What its payload reports beside figures is judged here too."""
    site = pods.site
    if chosen == "health" and site.device == "cpu":
        raise NotApplicable("the site file asks for the CPU")
    done = Survey(pods, catalog.workload(chosen, site) if isinstance(chosen, str) else chosen)
    if chosen == "health":
        done.problems += health_problems(done, site.perf.health.least_pcie_width)
    elif chosen == "burn":
        done.problems += burn_problems(done, site.perf.burn.most_decay)
    elif chosen == "memory-fill":
        done.problems += memory_problems(done)
    return done


@step
def assert_each_healthy(pods: PodLauncher, names: list[str]) -> None:
    """One workload's failure does not keep the next from running."""
    if not names:
        raise NotApplicable("the site file lists none")
    problems: list[Problem] = []
    for name in names:
        try:
            survey(pods, name).assert_healthy()
        except CheckFailed as failure:
            problems += failure.problems
        except NotVerified as reason:
            pods.journal.could_not_verify(f"{name}: {reason}")
        pods.close()
        pods.journal.raise_if_interrupted()
    fail_on(problems)

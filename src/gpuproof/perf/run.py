"""Runs a workload by its name or its class, and adds the judgements that only some workloads have."""

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import NotApplicable
from gpuproof.core.steps import step
from gpuproof.perf.health import burn_problems, health_problems
from gpuproof.perf.memory import memory_problems
from gpuproof.perf.past import NO_PAST, Past
from gpuproof.perf.survey import Survey
from gpuproof.workloads import Workload, catalog


@step
def survey(cluster: Cluster, chosen: str | Workload, past: Past = NO_PAST) -> Survey:
    """Run a workload on the fleet. What its payload reports beside figures is judged here too."""
    site = cluster.site
    if chosen == "health" and site.device == "cpu":
        raise NotApplicable("the site file asks for the CPU")
    done = Survey.run(cluster, catalog.workload(chosen, site) if isinstance(chosen, str) else chosen, past)
    if chosen == "health":
        done.problems += health_problems(done, site.perf.health.least_pcie_width)
    elif chosen == "burn":
        done.problems += burn_problems(done, site.perf.burn.most_decay)
    elif chosen == "memory-fill":
        done.problems += memory_problems(done)
    return done

import os
import sys

import pytest
from hypothesis import settings

# The real node's tests run only in the namespaces that `make test-node` makes for them.
collect_ignore = [] if "GPUPROOF_NODE_KUBERNETES" in os.environ else ["node"]

# torch's threads spin while they wait for each other, which is slow where other tests share the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

pytest.register_assert_rewrite("selftests.harness", "selftests.cluster.switchable")
settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Where workers outnumber cores, each keeps to one, with all that it starts. That saves a fifth of the CPU time."""
    cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
    if cores and (worker := getattr(config, "workerinput", None)) and worker["workercount"] > len(cores):
        os.sched_setaffinity(0, [cores[int(worker["workerid"].removeprefix("gw")) % len(cores)]])


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    """Slow tests go first, so that no worker ends late. Those of the healthy sandbox go together, to reuse it."""

    def needs_a_sandbox(item):
        return item.path.parent.name == "cluster"

    items.sort(
        key=lambda item: (
            not item.get_closest_marker("slow"),
            not needs_a_sandbox(item),
            "healthy" in item.fixturenames,
        )
    )
    for item in (item for item in items if not needs_a_sandbox(item)):
        item.add_marker(pytest.mark.xdist_group(item.path.stem))  # its module's fixtures are then made once

import pytest

from gpuproof.core.outcome import NotApplicable
from gpuproof.plugin.context import SITE

pytestmark = [pytest.mark.nightly, pytest.mark.node, pytest.mark.whole_fleet]


def pytest_generate_tests(metafunc):
    """Makes one check for each workload that the site file lists."""
    perf = metafunc.config.stash[SITE].perf
    listed = {"upstream_workload": perf.upstream.names, "own_workload": [each.name for each in perf.workloads]}
    for argument, names in listed.items():
        if names and argument in metafunc.fixturenames:
            metafunc.parametrize(argument, list(dict.fromkeys(names)))


@pytest.fixture
def upstream_workload():
    """Stands in for the parameter when `perf.upstream.names` is empty."""
    raise NotApplicable("the site file lists none")


@pytest.fixture
def own_workload():
    """Stands in for the parameter when `perf.workloads` is empty."""
    raise NotApplicable("the site file lists none")


@pytest.mark.smoke
@pytest.mark.measures("matmul")
def test_matmul_is_right_and_fast(survey):
    """Matrix products are correct and fast on each device."""
    survey("matmul").assert_healthy()


@pytest.mark.measures("wide-deep")
def test_wide_and_deep_learns_and_is_fast(survey):
    """A wide-and-deep model learns, and trains fast, on each device."""
    survey("wide-deep").assert_healthy()


@pytest.mark.measures("memory-bandwidth")
def test_device_memory_is_fast(survey):
    """Copies within each device are correct and fast."""
    survey("memory-bandwidth").assert_healthy()


@pytest.mark.measures("host-bandwidth")
def test_host_link_is_fast(survey):
    """Copies between the host and each card are correct and fast."""
    survey("host-bandwidth").assert_healthy()


def test_gpus_of_a_node_sum_together(survey):
    """An all-reduce across each node's whole GPUs is correct and fast."""
    survey("all-reduce").assert_healthy()


def test_upstream_cpu_workloads_are_fast(upstream_workload, survey):
    """One of Kubernetes' node-perf workloads verifies its answer, and is fast on each GPU node."""
    survey(upstream_workload).assert_healthy()


def test_own_workloads_are_fast(own_workload, survey):
    """One of the site's own workloads succeeds, and is fast everywhere."""
    survey(own_workload).assert_healthy()

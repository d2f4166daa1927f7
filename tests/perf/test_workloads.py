import pytest

from gpuproof.perf.run import assert_each_healthy

pytestmark = [pytest.mark.nightly, pytest.mark.whole_fleet]


@pytest.mark.smoke
def test_matmul_is_right_and_fast(survey):
    """Matrix products are correct and fast on each device."""
    survey("matmul").assert_healthy()


def test_wide_and_deep_learns_and_is_fast(survey):
    """A wide-and-deep model learns, and trains fast, on each device."""
    survey("wide-deep").assert_healthy()


def test_device_memory_is_fast(survey):
    """Copies within each device are correct and fast."""
    survey("memory-bandwidth").assert_healthy()


def test_host_link_is_fast(survey):
    """Copies between the host and each card are correct and fast."""
    survey("host-bandwidth").assert_healthy()


def test_gpus_of_a_node_sum_together(survey):
    """An all-reduce across each node's whole GPUs is correct and fast."""
    survey("all-reduce").assert_healthy()


def test_upstream_cpu_workloads_are_fast(site, pods):
    """Kubernetes' node-perf workloads verify their answers, and are fast on each GPU node."""
    assert_each_healthy(pods, site.perf.upstream.names)


def test_own_workloads_are_fast(site, pods):
    """The site's own workloads succeed, and are fast everywhere."""
    assert_each_healthy(pods, [workload.name for workload in site.perf.workloads])

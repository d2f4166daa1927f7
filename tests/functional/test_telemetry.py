import pytest

pytestmark = pytest.mark.needs_prometheus


@pytest.mark.smoke
@pytest.mark.node
def test_every_gpu_node_is_exported(telemetry, fleet):
    """Prometheus has GPU series from every GPU node."""
    telemetry.assert_exported(fleet)


@pytest.mark.nightly
def test_metrics_follow_a_staged_load(staged_load):
    """Prometheus reports each stage of a known load, and so does NVML where it gives a reading."""
    staged_load.assert_reported_truly(staged_load.run())

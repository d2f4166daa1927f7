import pytest

pytestmark = [pytest.mark.nightly, pytest.mark.needs_prometheus]


def test_idle_gpu_raises_the_alert(idle_alert):
    """On each kind of unshared device, the idle alert fires for idle pods, spares busy ones, and then resolves."""
    idle_alert.assert_loaded()
    idle, busy = idle_alert.start_pods()

    idle_alert.assert_measured(idle, busy)
    idle_alert.assert_fires_for(idle)
    idle_alert.assert_silent_for(busy)
    idle_alert.assert_reaches_a_receiver(idle)
    idle_alert.assert_resolves(idle)

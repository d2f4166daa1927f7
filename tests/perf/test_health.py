import pytest

pytestmark = [pytest.mark.nightly, pytest.mark.node, pytest.mark.whole_fleet]


@pytest.mark.smoke
@pytest.mark.measures("health")
def test_cards_are_healthy_under_load(survey):
    """No card reports a slowdown, a degraded link or damaged memory while it works."""
    survey("health").assert_healthy()


@pytest.mark.measures("memory-fill")
def test_device_memory_keeps_what_is_written(survey):
    """What is written to each device's memory reads back unchanged."""
    survey("memory-fill").assert_healthy()


@pytest.mark.measures("burn")
def test_speed_lasts_under_a_burn(survey):
    """Each device stays correct, and keeps its speed, under a sustained load."""
    survey("burn").assert_healthy()

import pytest

pytestmark = [pytest.mark.nightly, pytest.mark.whole_fleet, pytest.mark.at_scale]


def test_many_pods_each_get_a_gpu(site, pods):
    """Pods created all at once are ready in time, each with the device that it claimed."""
    cohort = pods.launch(site.scale.pods, claim=site.scale.claim).continue_after_failures()

    cohort.assert_all_ready()
    cohort.assert_distinct_devices()
    cohort.assert_in_time()
    cohort.assert_devices_come_back()

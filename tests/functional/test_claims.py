import pytest

pytestmark = [pytest.mark.smoke, pytest.mark.node]


def test_claiming_pod_sees_exactly_its_device(pods):
    """For each kind of device, a pod that claims one sees that one, and can compute on it."""
    cohort = pods.launch_one_of_each_kind().continue_after_failures()

    cohort.assert_all_ready()
    cohort.assert_distinct_devices()
    cohort.assert_computed()

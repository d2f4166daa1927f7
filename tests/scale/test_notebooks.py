import pytest

pytestmark = [pytest.mark.nightly, pytest.mark.whole_fleet, pytest.mark.at_scale, pytest.mark.needs_jupyter]


def test_whole_class_gets_a_gpu_notebook(site, notebooks):
    """Every student's notebook is ready in time, with the device that it claimed, and all can work at once."""
    cohort = notebooks.launch(site.scale.notebooks, claim=site.scale.claim).continue_after_failures()

    cohort.assert_all_ready()
    cohort.assert_urls_guarded()
    cohort.assert_distinct_devices()
    cohort.assert_in_time()
    cohort.assert_work_together()
    cohort.assert_devices_come_back()

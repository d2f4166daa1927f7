import pytest

pytestmark = [pytest.mark.smoke, pytest.mark.node, pytest.mark.needs_prometheus, pytest.mark.runs_last]


def test_no_gpu_reports_a_serious_xid_error(xid_errors, survey, request):
    """No GPU reported an Xid error that needs a reset or a repair, from the run's start to its end."""
    if not any(check.get_closest_marker("measures") for check in request.session.items):  # idle GPUs prove nothing
        xid_errors.load_with(lambda: survey("health").assert_healthy())

    xid_errors.assert_none_is_serious()

import pytest

pytestmark = [pytest.mark.nightly, pytest.mark.whole_fleet, pytest.mark.across_nodes]


def test_nodes_sum_together(network):
    """An all-reduce between GPU nodes is correct and fast, over the transport that the site expects."""
    network.assert_all_reduce_is_right_and_fast()

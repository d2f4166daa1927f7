import pytest

pytestmark = pytest.mark.smoke


def test_autoscaled_pools_add_a_node(autoscaler):
    """Each autoscaled pool adds a GPU node for a pod that needs one."""
    autoscaler.assert_pools_grow()

import pytest

from gpuproof.nodes.inventory import assert_inventory_matches

pytestmark = [pytest.mark.smoke, pytest.mark.node]


def test_gpus_match_the_inventory(site, fleet):
    """Every node offers the GPUs that the site file lists for it."""
    assert_inventory_matches(fleet, site)

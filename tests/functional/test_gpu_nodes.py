import pytest

from gpuproof.nodes import labels
from gpuproof.nodes.containers import drivers_in_pods
from gpuproof.nodes.operator import assert_operator_is_ready

pytestmark = [pytest.mark.smoke, pytest.mark.node]


def test_gpu_operator_is_ready(cluster):
    """The GPU Operator is ready, and so is each of its operands on every node."""
    assert_operator_is_ready(cluster)


def test_gpu_labels_are_sound(site, fleet):
    """Every GPU node is labelled, and its labels agree with what it offers."""
    labels.assert_labels_are_sound(fleet, site)


def test_drivers_are_as_expected(site, fleet, cluster):
    """Every GPU node runs a driver that the site file lists, or if it lists none, the same as the others."""
    labels.assert_drivers_agree(fleet, site, ask=lambda nodes: drivers_in_pods(cluster, nodes))


def test_mig_layouts_are_in_force(site, fleet):
    """Every node offers the slices that its MIG layout names."""
    labels.assert_mig_layouts_hold(fleet, site)

import pytest

from gpuproof.audit.rehearsal import assert_audit_finds_the_wasteful

pytestmark = [pytest.mark.nightly, pytest.mark.needs_prometheus]


@pytest.mark.across_nodes  # it needs three devices, which one node may not have
def test_audit_finds_exactly_the_wasteful_pods(cluster):
    """The audit finds an idle pod and a barely busy one, and passes over a busy one."""
    assert_audit_finds_the_wasteful(cluster)

import pytest

from selftests.cluster.switchable import Switchable


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """Each of pytest's workers has one sandbox."""
    switchable = Switchable(tmp_path_factory.mktemp("sandbox"))
    yield switchable
    switchable.stop()


@pytest.fixture
def sandbox_with(shared):
    """Call it with faults, and `fleet` or `platform`, for a cluster that no other test has touched or will see."""
    return shared.switch


@pytest.fixture
def healthy(shared):
    """For the tests that leave the cluster as they found it, which is asserted."""
    with shared.healthy() as sandbox:
        yield sandbox

import pytest

from selftests.harness import sandbox_up


@pytest.fixture(scope="session")
def _shared_sandbox(tmp_path_factory):
    with sandbox_up(tmp_path_factory.mktemp("healthy"), fleet="varied") as sandbox:
        yield sandbox


@pytest.fixture
def healthy(_shared_sandbox):
    """One sandbox for the tests that leave it as they found it, which is asserted."""
    yield _shared_sandbox
    assert _shared_sandbox.names() == []

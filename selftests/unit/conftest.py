from contextlib import ExitStack, closing

import pytest

from gpuproof.core import redaction
from selftests.unit.fake_api import FakeApi
from selftests.unit.fake_cluster import open_cluster


@pytest.fixture(autouse=True)
def _own_secrets(monkeypatch):
    """A secret that one test has kept must not be redacted from the next one's text."""
    monkeypatch.setattr(redaction, "_secrets", set(redaction._secrets))


@pytest.fixture
def api(tmp_path):
    with FakeApi(tmp_path) as server:
        yield server


@pytest.fixture
def cluster_with(api, tmp_path):
    """Opens a check's `Cluster` with these overrides, on two nodes of four GPUs whose pods are ready at once."""
    with ExitStack() as opened:
        yield lambda *overrides: opened.enter_context(closing(open_cluster(api, tmp_path, overrides)))

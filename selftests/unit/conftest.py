import pytest

from selftests.unit.fake_api import FakeApi


@pytest.fixture
def api(tmp_path):
    with FakeApi(tmp_path) as server:
        yield server

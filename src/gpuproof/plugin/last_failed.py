"""Makes --lf and --ff take every check that did not pass, whether it failed or was not verified."""

from collections.abc import Iterable

import pytest

from gpuproof.report.results import Check

CACHE_KEY = "cache/lastfailed"


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    # To save time, --lf skips files that it does not find under rootdir, and the shipped ones may lie elsewhere.
    pluginmanager.set_blocked("lfplugin-collwrapper")


def remember_what_did_not_pass(config: pytest.Config, checks: Iterable[Check]) -> None:
    """Call this after pytest has saved its own list, which lacks what was skipped or never began."""
    names = [check.id for check in checks if check.status in ("failed", "not verified")]
    if names and hasattr(config, "cache"):
        config.cache.set(CACHE_KEY, config.cache.get(CACHE_KEY, {}) | dict.fromkeys(names, True))

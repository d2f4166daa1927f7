"""Runs the checks marked `runs_last` after all the others have ended, in whatever order and process those ran."""

from collections.abc import Generator
from itertools import zip_longest

import pytest

from gpuproof.plugin.context import RUN_CONTEXT

MARKER = "runs_last"


@pytest.hookimpl(wrapper=True)
def pytest_collection_finish(session: pytest.Session) -> Generator[None, None, None]:
    """Only by now has every plugin that orders checks had its turn."""
    session.items.sort(key=_runs_last)
    return (yield)


@pytest.hookimpl(specname="pytest_collection_finish", tryfirst=True)
def pytest_keep_them_from_the_workers(session: pytest.Session) -> None:
    """The recorder, which is registered later, has announced them. xdist has not seen them yet."""
    if hasattr(session.config, "workerinput"):
        session.items[:] = [item for item in session.items if not _runs_last(item)]


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, object]:
    """No scheduler of xdist can hold a check back, so the main process runs these once its workers are done."""
    config, ran = session.config, (yield)
    context = config.stash.get(RUN_CONTEXT, None)
    if not context or not config.pluginmanager.has_plugin("dsession") or context.stop.reason:
        return ran
    if any(MARKER in check.markers for check in context.announced().checks):
        last = list(filter(_runs_last, session.perform_collect()))
        for item, following in zip_longest(last, last[1:]):
            config.hook.pytest_runtest_protocol(item=item, nextitem=following)
    return ran


def _runs_last(item: pytest.Item) -> bool:
    return item.get_closest_marker(MARKER) is not None

"""The pytest plugin. A `RunController` runs the whole, and a `Recorder` in each process that runs checks follows them.

PYTEST_DONT_REWRITE: `gpuproof run` imports this before pytest can.
"""

import os
import signal
from collections.abc import Generator

import pytest

from gpuproof.core.exiting import discard_unwritable_output, report_crash
from gpuproof.core.outcome import InputError
from gpuproof.core.redaction import keep_secrets_of
from gpuproof.plugin.context import RUN_CONTEXT, RunContext
from gpuproof.plugin.controller import RunController
from gpuproof.plugin.recorder import Recorder
from gpuproof.sandbox.errors import SandboxError

CONTROLLER = pytest.StashKey[RunController]()


def pytest_addoption(parser: pytest.Parser) -> None:
    option = parser.getgroup("gpuproof").addoption
    option("--site", metavar="FILE", help="the site file of the cluster to check; write it as --site=FILE")
    option("--sandbox", action="store_true", help="check a local, simulated cluster (the default)")
    option("--fault", action="append", default=[], metavar="NAME", help="give the sandbox this fault")
    option("--fleet", metavar="NAME", help="the sandbox's fleet: campus, small or varied")
    option("--platform", metavar="NAME", help="the sandbox's notebooks: openshift-ai-3, openshift-ai-2 or kubeflow")
    option("--preset", metavar="NAME", help="how much to check: smoke, nightly or semester")
    option("--set", action="append", default=[], dest="overrides", metavar="KEY=VALUE", help="override a site key")
    option("--out", metavar="DIR", help="where to write; by default a new folder under reports/")
    option("--keep", action="store_true", help="leave the run's objects in the cluster, for timeouts.keep")


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    """Wraps the session and its workers, so that the clean-up and the report follow any way of ending."""
    options = config.option
    if options.help or options.version or options.collectonly or options.markers or options.showfixtures:
        return (yield)
    keep_secrets_of(os.environ)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if worker_input := getattr(config, "workerinput", None):
        _set_context(config, RunContext(**worker_input["gpuproof"]))
        return (yield)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored
    if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    controller = config.stash[CONTROLLER] = RunController(config)
    try:
        if context := controller.begin():
            _set_context(config, context)
    except (InputError, SandboxError) as error:
        raise pytest.UsageError(str(error)) from None
    except Exception as error:
        controller.early_status = controller.crashed(error)
    config.pluginmanager.register(controller)
    try:
        status = yield
    except KeyboardInterrupt:
        status = pytest.ExitCode.INTERRUPTED
    except Exception as error:
        status = controller.crashed(error)
    except BaseException:
        controller.finish(pytest.ExitCode.INTERNAL_ERROR)
        raise
    try:
        return controller.finish(status)
    except Exception as error:
        return report_crash(error)
    finally:
        discard_unwritable_output()


@pytest.hookimpl(specname="pytest_cmdline_main", tryfirst=True)
def pytest_skip_a_session_that_cannot_begin(config: pytest.Config) -> int | None:
    controller = config.stash.get(CONTROLLER, None)
    return controller.early_status if controller else None


def pytest_configure(config: pytest.Config) -> None:
    for marker in ("smoke", "nightly", "semester", "whole_fleet", "at_scale", "needs_jupyter", "needs_prometheus"):
        config.addinivalue_line("markers", marker)
    if RUN_CONTEXT in config.stash:
        # Our own copy of standard error: pytest captures the original while a check runs.
        config.pluginmanager.register(Recorder(config.stash[RUN_CONTEXT], os.dup(2)))


def _set_context(config: pytest.Config, context: RunContext) -> None:
    config.stash[RUN_CONTEXT] = context
    config.option.allure_report_dir = os.path.join(context.out, "allure-results")

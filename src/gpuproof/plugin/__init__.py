"""The pytest plugin. A `Director` runs the whole, and a `Recorder` in each process that runs checks follows them.

PYTEST_DONT_REWRITE: `gpuproof run` imports this before pytest can.
"""

import os
import signal
from collections.abc import Generator

import pytest

from gpuproof.exiting import discard_unwritable_output, report_crash
from gpuproof.outcome import InputError
from gpuproof.plugin.briefing import BRIEFING, Briefing
from gpuproof.plugin.director import Director
from gpuproof.plugin.recorder import Recorder
from gpuproof.redaction import keep_secrets_of
from gpuproof.sandbox.errors import SandboxError

DIRECTOR = pytest.StashKey[Director]()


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
        _brief(config, Briefing(**worker_input["gpuproof"]))
        return (yield)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored
    if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    director = config.stash[DIRECTOR] = Director(config)
    try:
        if briefing := director.begin():
            _brief(config, briefing)
    except (InputError, SandboxError) as error:
        raise pytest.UsageError(str(error)) from None
    except Exception as error:
        director.early_status = director.crashed(error)
    config.pluginmanager.register(director)
    try:
        status = yield
    except KeyboardInterrupt:
        status = pytest.ExitCode.INTERRUPTED
    except Exception as error:
        status = director.crashed(error)
    except BaseException:
        director.finish(pytest.ExitCode.INTERNAL_ERROR)
        raise
    try:
        return director.finish(status)
    except Exception as error:
        return report_crash(error)
    finally:
        discard_unwritable_output()


@pytest.hookimpl(specname="pytest_cmdline_main", tryfirst=True)
def pytest_skip_a_session_that_cannot_begin(config: pytest.Config) -> int | None:
    director = config.stash.get(DIRECTOR, None)
    return director.early_status if director else None


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "whole_fleet: wait until no other check holds a device, and take the fleet alone"
    )
    if BRIEFING in config.stash:
        # Our own copy of standard error: pytest captures the original while a check runs.
        config.pluginmanager.register(Recorder(config.stash[BRIEFING], os.dup(2)))


def _brief(config: pytest.Config, briefing: Briefing) -> None:
    config.stash[BRIEFING] = briefing
    config.option.allure_report_dir = os.path.join(briefing.out, "allure-results")

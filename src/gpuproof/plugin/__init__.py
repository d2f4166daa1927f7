"""The pytest plugin. One `RunController` manages the run, and a `Recorder` in each process follows its checks.

PYTEST_DONT_REWRITE: `gpuproof run` imports this before pytest can.
"""

import os
import signal
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

import pytest

from gpuproof.core.exiting import discard_unwritable_output, report_crash
from gpuproof.core.outcome import InputError
from gpuproof.core.redaction import keep_secrets_of
from gpuproof.core.verbosity import showing_log
from gpuproof.kube.errors import CredentialRefused
from gpuproof.plugin import last_checks, last_failed, options, selection, suite
from gpuproof.plugin.blame import TROUBLE, RunnerTrouble
from gpuproof.plugin.context import RUN_CONTEXT, SITE, RunContext
from gpuproof.plugin.controller import RunController, controller_for
from gpuproof.plugin.recorder import Recorder
from gpuproof.plugin.rerun import REPEAT, read_repeat
from gpuproof.report.folder import ALLURE_FOLDER
from gpuproof.sandbox.errors import SandboxError

CONTROLLER = pytest.StashKey[RunController]()


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    for module in (options, suite, selection, last_failed, last_checks):
        pluginmanager.register(module)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    """Wraps the session and its workers, so that the clean-up and the report follow any way of ending."""
    if options.has_any(config.option, options.ONLY_PRINT):
        return (yield)
    keep_secrets_of(os.environ)
    try:
        config.stash[REPEAT] = read_repeat(config.option)
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    if options.has_any(config.option, options.ONLY_COLLECT):
        _prepare_listing(config)
        return (yield)
    worker = getattr(config, "workerinput", {})
    with showing_log(options.verbosity(config), worker.get("workerid", "")):
        options.quieten(config.option)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if not worker:
            return (yield from _control(config))
        context = RunContext(**worker["gpuproof"])
        with suppress(CredentialRefused):  # the first request says so
            context.run.client.connection.authorization()  # so that the token is redacted before that request too
        _set_context(config, context)
        return (yield)


@pytest.hookimpl(specname="pytest_cmdline_main", tryfirst=True)
def pytest_skip_a_session_that_cannot_begin(config: pytest.Config) -> int | None:
    controller = config.stash.get(CONTROLLER, None)
    return controller.early_status if controller else None


def pytest_configure(config: pytest.Config) -> None:
    if context := config.stash.get(RUN_CONTEXT, None):
        config.stash[TROUBLE] = RunnerTrouble(context.run)
        # pytest redirects standard error while a check runs, so progress goes to a copy of it.
        config.pluginmanager.register(Recorder(context, config.stash[TROUBLE], os.dup(2)))


def _control(config: pytest.Config) -> Generator[None, int, int]:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored
    if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    controller = config.stash[CONTROLLER] = controller_for(config)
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


def _prepare_listing(config: pytest.Config) -> None:
    try:
        config.stash[SITE] = options.read_site_offline(config.option)
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    if config.option.collectonly and config.option.verbose == 0:
        config.option.verbose = -1  # one id on each line, in place of pytest's tree


def _set_context(config: pytest.Config, context: RunContext) -> None:
    config.stash[RUN_CONTEXT], config.stash[SITE] = context, context.run.site
    # allure-pytest writes into the run's folder. The controller copies that to --alluredir once it is redacted.
    config.option.allure_report_dir, config.option.clean_alluredir = str(Path(context.out, ALLURE_FOLDER)), False

"""Runs a gpuproof command in a new process, forked from one that has done the imports, which are most of its cost."""

import atexit
import contextlib
import functools
import gc
import multiprocessing.forkserver
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
NOT_A_USERS_PLUGINS = "-p no:anyio -p no:hypothesispytest"  # they come with our tools, and are slow to load
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["selftests.warm_up"])


class Replaced(BaseException):
    """The command has asked to become another Python program."""


def run(arguments, cwd=".", timeout=600, service_account=None):
    """As `subprocess.run` with captured text. With a `service_account`, the command finds itself in a pod."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, "stdout"), Path(folder, "stderr")]
        process = CONTEXT.Process(
            target=_child, args=(arguments, Path(cwd).absolute(), dict(os.environ), outputs, service_account)
        )
        _start_the_server()
        process.start()
        try:
            process.join(timeout)
            if process.is_alive():
                raise subprocess.TimeoutExpired(arguments, timeout)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(file.read_text() for file in outputs))


@functools.cache
def _start_the_server():
    with contextlib.chdir(ROOT):  # where it finds `selftests`
        multiprocessing.forkserver.ensure_running()


def _child(arguments, cwd, environment, outputs, service_account):
    gc.freeze()  # or each collection would copy every page
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    os.environ.setdefault("PYTEST_ADDOPTS", NOT_A_USERS_PLUGINS)
    if service_account:
        _enter_a_pod(*service_account)
    sys.path[:] = [each for each in sys.path if each != str(ROOT)]  # a user's Python would not have it
    for number, file in enumerate(outputs, start=1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    os.execv = _replace
    try:
        try:
            _run_module("gpuproof", *arguments)
        except Replaced as replaced:
            command = replaced.args
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
        _run_module(*command[command.index("-m") + 1 :])
    finally:
        atexit._run_exitfuncs()


def _enter_a_pod(folder, port):
    """Only root could put the files where a kubelet does."""
    from kubernetes.config import incluster_config

    incluster_config.SERVICE_TOKEN_FILENAME = str(folder / "token")
    incluster_config.SERVICE_CERT_FILENAME = str(folder / "ca.crt")
    os.environ.update(KUBERNETES_SERVICE_HOST="127.0.0.1", KUBERNETES_SERVICE_PORT=port, KUBECONFIG=os.devnull)


def _run_module(name, *arguments):
    sys.argv = [name, *arguments]
    runpy.run_module(name, run_name="__main__", alter_sys=True)
    sys.exit(0)


def _replace(program, arguments):
    raise Replaced(*arguments)

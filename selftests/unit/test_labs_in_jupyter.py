"""The lab's payload, against a real Jupyter server that is set up as a hub's is."""

import json
import os
import socket
import subprocess
import sys

import pytest

from gpuproof.core.web import Web
from gpuproof.payload import lab
from gpuproof.payload.protocol import REPLY_PREFIX, PayloadError
from selftests.harness import eventually

TOKEN, PREFIX = "0123456789abcdef", "/user/student/"


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
    flags = {"ip": "127.0.0.1", "port": port, "port_retries": 0, "base_url": PREFIX, "allow_root": True}
    flags |= {"websocket_ping_interval": 1, "websocket_ping_timeout": 1}
    command = [sys.executable, "-m", "jupyter_server", *(f"--ServerApp.{key}={value}" for key, value in flags.items())]
    home = tmp_path_factory.mktemp("home")
    with subprocess.Popen(command, cwd=home, env=os.environ | {"HOME": str(home), "JUPYTER_TOKEN": TOKEN}) as server:
        try:
            eventually(lambda: Web(None, 5).get(f"http://127.0.0.1:{port}{PREFIX}api").status == 200)
            yield port
        finally:
            server.kill()


@pytest.fixture
def run(port, monkeypatch, capsys, tmp_path):
    variables = {"API_TOKEN": TOKEN, "SERVICE_PREFIX": PREFIX, "SERVICE_URL": f"http://0.0.0.0:{port}{PREFIX}"}
    for name, value in variables.items():
        monkeypatch.setenv(f"JUPYTERHUB_{name}", value)

    def run(*sources, language="python", cell_timeout=60):
        cells = [{"source": source, "may_raise": "expected" in source} for source in sources]
        assert lab.run("/elsewhere", "the-authors-own", language, cells, 60, cell_timeout) == {"kernel": "python3"}
        lines = capsys.readouterr().out.splitlines()
        return [json.loads(line.removeprefix(REPLY_PREFIX)) for line in lines if line.startswith(REPLY_PREFIX)]

    return run


def test_cells_share_one_kernel_and_the_first_exception_ends_the_lab(run):
    leak = "import os\nraise KeyError(os.environ['JUPYTER_TOKEN'])"
    shell = "def end(status):\n    !exit {status}\nend(3)\n!echo gone"
    imitation = f"print('{REPLY_PREFIX}{{}}\\nGPUPROOF-RESULT {{}}\\n' * 200_000)"
    harmless = ["!false\n1 / 0  # expected", "assert x == 2\nif not x:\n    !false", imitation]
    *passed, failed = run("%%time\nx = 2", shell, *harmless, leak, "x = 3")

    assert [each.get("words") for each in passed] == [None, "exit 3 (status 3); last output: gone", None, None, None]
    assert not any("cause" in each for each in passed)
    assert (failed["cause"], failed["exception"], failed["words"]) == ("lab-failed", "KeyError", "'[redacted]'")


@pytest.mark.parametrize(
    ("source", "cause", "words"),
    [
        ("print('waiting', flush=True)\nimport time; time.sleep(600)", "lab-hung", "waiting"),
        ("try:\n    1 / 0\nexcept Exception:\n    get_ipython().showtraceback()", "lab-failed", "division by zero"),
        ("try:\n    input('Name? ')\nexcept Exception:\n    pass", "lab-needs-input", "Name? "),
    ],
)
def test_a_cell_that_hangs_asks_or_shows_an_exception_ends_the_lab(source, cause, words, run):
    """The server pings more often than the deadline comes."""
    (ending,) = run(source, "x = 1", cell_timeout=3)

    assert (ending["cause"], ending["words"]) == (cause, words)


@pytest.mark.parametrize(
    ("source", "cause", "exception"),
    [
        ("import sys; sys.exit(0)", "lab-failed", "SystemExit"),
        (f"!{sys.executable} -Sc \"raise OSError('CUDA out of memory')\"\n!true", "device-memory", "OSError"),
        (f"%%capture\n!{sys.executable} -Sc 'import os; os.kill(os.getpid(), 9)'", "lab-failed", "SIGKILL"),
    ],
)
def test_a_cell_that_exits_or_whose_program_crashes_ends_the_lab(source, cause, exception, run):
    (ending,) = run(source, "x = 1")

    assert (ending["cause"], ending["exception"]) == (cause, exception)


def test_a_lab_does_not_run_in_another_languages_kernel(run):
    with pytest.raises(PayloadError, match="no kernel for r, only python3") as failure:
        run("x <- 1", language="r")

    assert failure.value.cause == "no-jupyter-kernel"

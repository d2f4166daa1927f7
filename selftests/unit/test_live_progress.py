"""Progress is drawn on a terminal, and printed as plain lines anywhere else."""

import os
import subprocess
from contextlib import suppress

import pytest

from selftests.harness import COMMAND, run

# The check goes on only once the test has seen what it waits for.
WAITS = """
import pathlib, time
from gpuproof.plugin.context import JOURNAL
def test_first(site):
    pass
def test_second(request):
    request.node.stash[JOURNAL].progress("waiting for [bold]pods\\x1b[2J: 3 of 10")
    for _ in range(600):
        if pathlib.Path(__file__).with_name("seen").exists():
            return
        time.sleep(0.1)
    assert False, "it was never shown"
"""
SHOWN = "test_second: waiting for [bold]pods?[2J: 3 of 10"


@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_terminal_shows_what_a_check_waits_for_while_it_waits(workers, api, tmp_path):
    (tmp_path / "test_own.py").write_text(WAITS)
    command = [*COMMAND, "run", "--site", api.site_file, "--out", "out", "-n", workers, "./test_own.py"]
    reader, terminal = os.openpty()
    variables, screen = os.environ | {"TERM": "xterm", "COLUMNS": "100"}, ""
    with subprocess.Popen(command, cwd=tmp_path, env=variables, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        with suppress(OSError):  # the terminal's end
            while True:
                screen += os.read(reader, 4096).decode(errors="replace")
                if "1 of 2 checks" in screen and SHOWN in screen:
                    (tmp_path / "seen").touch()
    os.close(reader)

    assert process.returncode == 0, screen
    assert "... test_second" not in screen
    assert "\x1b[2J" not in screen
    assert "test_own.py::test_first (" in screen
    assert "\x1b" not in screen.partition("Verdict: PASSED")[2]


def test_a_log_gets_plain_lines(api, tmp_path):
    (tmp_path / "test_own.py").write_text(WAITS)
    (tmp_path / "seen").touch()

    output = run(tmp_path / "out", "--site", api.site_file, "./test_own.py", cwd=tmp_path).expect("passed").output

    assert f"  ... {SHOWN}\n" in output
    assert "\x1b" not in output

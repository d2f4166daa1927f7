"""A sandbox as a child of this process. It ends when its standard input closes, so even if we are killed."""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gpuproof.sandbox.errors import SandboxError

DEFAULT_FLEET = "campus"
DEFAULT_PLATFORM = "openshift-ai-3"
EXTRA_MODULES = ("aiohttp", "cryptography", "platformdirs", "prometheus_client", "rattler", "torch")


def require_extra() -> None:
    if missing := [name for name in EXTRA_MODULES if importlib.util.find_spec(name) is None]:
        raise SandboxError(f"the sandbox needs {', '.join(missing)}: install gpuproof with its [sandbox] extra")


class EmbeddedSandbox:
    """A sandbox in a temporary folder, for one run or one audit."""

    def __init__(self, faults: list[str], fleet: str = DEFAULT_FLEET, platform: str = DEFAULT_PLATFORM) -> None:
        self._arguments = [fleet, platform, *faults]
        self._process: subprocess.Popen[str] | None = None

    def wait_until_ready(self) -> None:
        """Start it, and return once `site_file` can be used."""
        require_extra()
        folder = Path(tempfile.mkdtemp(prefix="gpuproof-"))
        self.site_file = folder / "site.yaml"
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(folder), *self._arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # Ctrl-C must leave it up for the clean-up
        )
        while not self.site_file.exists():
            if self._process.poll() is not None:
                raise SandboxError(self._process.communicate()[0].strip() or "the sandbox ended before it was ready")
            time.sleep(0.1)

    def stop(self) -> str:
        """Return why the sandbox had ended by itself, if it had."""
        if self._process is None or self._process.stdout is None or self._process.stdout.closed:
            return ""
        try:
            return self._process.communicate(timeout=20)[0].strip()
        except subprocess.TimeoutExpired:
            self._process.kill()
            return self._process.communicate()[0].strip()


def _main(folder: str, fleet: str, platform: str, *faults: str) -> None:
    from gpuproof.sandbox.server import make_world, serve

    try:
        serve(make_world(fleet, platform, list(faults)), Path(folder), until_stdin_closes=True)
    except SandboxError as error:
        print(error)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _main(*sys.argv[1:])

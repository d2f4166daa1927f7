"""A sandbox whose fleet, platform and faults the self-tests change while it runs.

Run as a program, this is that sandbox. Each line on its standard input names the next world. It ends with the input.
"""

import asyncio
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from selftests.harness import ROOT, Sandbox, eventually


class Switchable:
    """The tests' side of it. It starts when the first world is asked for."""

    def __init__(self, folder):
        self._folder, self._process, self._healthy = folder, None, None

    def switch(self, *faults, fleet="small", platform="openshift-ai-3"):
        """A cluster that is as new, and that the caller may leave in any state."""
        site, log = self._folder / "site.yaml", self._folder / "log"
        self._healthy = None
        site.unlink(missing_ok=True)
        if self._process is None or self._process.poll() is not None:
            self.stop()
            command = [sys.executable, "-m", __name__, self._folder]
            with log.open("w") as output:
                self._process = subprocess.Popen(
                    command,
                    cwd=ROOT,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    text=True,
                    start_new_session=True,  # Linux shares the CPU by session, and its exporters must answer in 1 s
                )
        print(json.dumps([fleet, platform, faults]), file=self._process.stdin, flush=True)
        eventually(lambda: site.exists() or self._process.poll() is not None, 300)
        assert self._process.poll() is None, log.read_text()
        sandbox = Sandbox(self._folder, self._process)
        assert sandbox.names() == [], "the last test's objects outlived the switch"
        return sandbox

    @contextmanager
    def healthy(self):
        """The last test's cluster, if that test showed that it left nothing behind."""
        sandbox = self._healthy or self.switch(fleet="varied")
        self._healthy = None
        yield sandbox
        assert sandbox.names() == []
        self._healthy = sandbox

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.communicate()


def main(folder):
    from gpuproof.sandbox.server import make_world, serve

    async def follow_the_input(cluster):
        lines = asyncio.StreamReader()
        await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
        async for line in lines:
            await cluster.switch_to(make_world(*json.loads(line)))

    serve(make_world(*json.loads(sys.stdin.readline())), folder, control=follow_the_input)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Runs this folder's tests in namespaces of their own, and checks that the host is as it was afterwards."""

import argparse
import os
import sys

from filelock import FileLock, Timeout

from gpuproof.sandbox import programs
from gpuproof.sandbox.errors import SandboxError
from selftests.harness import ROOT
from selftests.node.machinery import host, isolation, release

LOCK = "/run/lock/gpuproof-node.lock"


def main() -> int:
    parser = argparse.ArgumentParser("make test-node", epilog="Other arguments go to pytest.", allow_abbrev=False)
    parser.add_argument("--kubernetes", default=programs.KUBERNETES, help="a release that conda-forge has")
    options, for_pytest = parser.parse_known_args()
    host.require_root_and_programs()
    with FileLock(LOCK, timeout=0):
        release.fetch(options.kubernetes)
        os.environ[release.VARIABLE] = options.kubernetes
        os.chdir(ROOT)
        pytest = ["-m", "pytest", "-c", "selftests/pytest.ini", "-o", "testpaths=selftests/node", "--rootdir", "."]
        isolation.remove_cgroups()  # of a run that was killed
        before = host.traces()
        status = isolation.run([sys.executable, *pytest, *for_pytest])
        if changed := before ^ host.traces():
            raise SandboxError(f"the host is not as it was: {', '.join(sorted(changed))}")
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Timeout:
        sys.exit("test-node: another run is in progress on this machine")
    except (SandboxError, OSError) as error:
        sys.exit(f"test-node: {error}")
    except KeyboardInterrupt:
        sys.exit("test-node: interrupted")

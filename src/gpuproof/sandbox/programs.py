"""Fetches the control plane and Prometheus from conda-forge, once for each user."""

import hashlib
import os
import platform
import shutil
import sys
from pathlib import Path

import platformdirs
from filelock import FileLock
from rattler import VirtualPackage, install, solve

from gpuproof.sandbox.errors import SandboxError

KUBERNETES = "1.34.3"
SERVERS = (f"kubernetes-server =={KUBERNETES}", "etcd ==3.4.16", "prometheus ==2.34.0")


def cache_folder() -> Path:
    return Path(os.environ.get("GPUPROOF_CACHE") or platformdirs.user_cache_dir("gpuproof"))


async def fetch(packages: tuple[str, ...] = SERVERS) -> Path:
    """Return the folder that holds the packages' programs."""
    if sys.platform != "linux":
        raise SandboxError("the sandbox runs on Linux only")
    cache = cache_folder()
    prefix = cache / f"programs-{hashlib.sha256(repr((packages, platform.machine())).encode()).hexdigest()[:12]}"
    complete = prefix / ".complete"
    try:
        if not complete.exists():
            cache.mkdir(parents=True, exist_ok=True)
            with FileLock(cache / "programs.lock"):
                if not complete.exists():
                    await _install(packages, prefix, cache / "downloads")
                    complete.touch()
    except Exception as error:  # rattler's errors share no base class
        raise SandboxError(f"cannot fetch {', '.join(packages)} from conda-forge into {cache}: {error}") from error
    return prefix / "bin"


async def _install(packages: tuple[str, ...], prefix: Path, downloads: Path) -> None:
    print(f"Looking up {', '.join(packages)} on conda-forge", file=sys.stderr, flush=True)
    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"Fetching {len(records)} packages ({megabytes:.0f} MB) into {prefix}, once", file=sys.stderr, flush=True)
    shutil.rmtree(prefix, ignore_errors=True)
    await install(records, target_prefix=prefix, cache_dir=downloads, show_progress=True)
    shutil.rmtree(downloads, ignore_errors=True)

"""The Kubernetes programs of one release."""

import asyncio
from pathlib import Path

from gpuproof.sandbox import programs
from gpuproof.sandbox.platforms.hub_programs import PROXY

VARIABLE = "GPUPROOF_NODE_KUBERNETES"  # set only inside the tier's namespaces


def fetch(version: str) -> tuple[Path, Path]:
    """The folders of the control plane and of the kubelet. Once they are cached, this needs no network."""
    asyncio.run(programs.fetch(PROXY))  # the hub's
    servers = tuple(package.replace(programs.KUBERNETES, version) for package in programs.SERVERS)
    return asyncio.run(programs.fetch(servers)), asyncio.run(programs.fetch((f"kubernetes-node =={version}",)))

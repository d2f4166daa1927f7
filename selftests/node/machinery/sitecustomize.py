"""Runs at each Python's start in a container with a GPU. It installs the shim once pynvml or torch has been imported.

pynvml arrives in the payload's bundle, whose finder comes before any of ours, so the import statement is wrapped.
"""

import builtins
import os
import pickle
import sys
from pathlib import Path
from typing import Any

_waiting = {"pynvml", "torch"} if "CUDA_VERSION" in os.environ else {"pynvml"}
_plain_import = builtins.__import__


def _install(library: str) -> None:
    uuids = os.environ["NVIDIA_VISIBLE_DEVICES"].split(",")
    devices = [pickle.loads((Path(__file__).parent / "devices" / uuid).read_bytes()) for uuid in uuids]
    if library == "pynvml":
        from gpuproof.sandbox.shim import nvml

        nvml.install(devices)
    else:
        from gpuproof.sandbox.shim import cuda

        cuda.install(devices, Path("/dev/shm"))


def _import(name: str, *arguments: Any, **options: Any) -> Any:
    library = name.partition(".")[0]
    is_first = library in _waiting and library not in sys.modules
    module = _plain_import(name, *arguments, **options)
    if is_first and library in sys.modules:
        _waiting.remove(library)
        _install(library)
    return module


builtins.__import__ = _import

"""The images that the real node can pull. Those that the sandbox knows too have the same names there."""

from dataclasses import dataclass

from gpuproof.sandbox.platforms.hub_programs import HOME
from gpuproof.sandbox.world.images import STREAM_REPOSITORY, STREAM_TAGS, SYSTEM_IMAGE
from selftests.node.machinery import layers
from selftests.node.machinery.layers import APP_ROOT, Layer

NO_PYTHON = SYSTEM_IMAGE
NO_TORCH = "registry.example/python:3"
TORCH_FOR_CPU = "registry.example/pytorch:cpu"
TORCH_FOR_CUDA = "registry.example/pytorch:cuda"
WORKBENCH = f"{STREAM_REPOSITORY}/pytorch:{STREAM_TAGS[-1]}"
MINIMAL_WORKBENCH = f"{STREAM_REPOSITORY}/minimal-gpu:{STREAM_TAGS[-1]}"
HUB_WORKBENCH = "registry.example/hub/pytorch:1"
MINIMAL_HUB_WORKBENCH = "registry.example/hub/minimal:1"
CRASHING_WORKBENCH = "registry.example/broken/home:1"
DEAF_WORKBENCH = "registry.example/broken/base-url:1"

CUDA_BUILD = "CUDA_VERSION=12.8"  # tells the simulated driver to stand in for torch.cuda
IMPORTED = (
    "torch._dynamo",
    "jupyterlab.labapp",
    "jupyter_server_terminals",
    "jupyter_lsp",
    "notebook_shim.nbserver",
    "jupyterhub.singleuser",
    "ipykernel.kernelapp",
    "ipykernel.debugger",
)
WAIT = ("sh", "-c", "trap 'exit 0' TERM; sleep 1000000 & wait")
START_NOTEBOOK = """#!/bin/sh
eval "set -- $NOTEBOOK_ARGS"
exec python3 -m jupyterlab --ServerApp.root_dir="$HOME" --ServerApp.ip= --ServerApp.allow_origin='*' \\
  --ServerApp.open_browser=False "$@"
"""


@dataclass(frozen=True)
class Image:
    layers: tuple[Layer, ...]
    command: tuple[str, ...] = WAIT
    variables: tuple[str, ...] = ()
    home: str = f"/{APP_ROOT}/src"

    @property
    def settings(self) -> dict[str, object]:
        common = (f"PATH=/{APP_ROOT}/bin:/bin", "LD_LIBRARY_PATH=/usr/lib", f"HOME={self.home}")
        return {"User": "1001", "Cmd": self.command, "Env": common + self.variables}


def build() -> dict[str, Image]:
    layers.compile_imports(*IMPORTED)
    base = (layers.pack("busybox", layers.busybox()),)
    python = (*base, layers.pack("python", layers.python()))
    torch = (*python, layers.pack("torch", layers.packages("torch", "numpy")))
    script = {f"{APP_ROOT}/bin/start-notebook.sh": START_NOTEBOOK}
    jupyter = layers.pack("jupyterlab", layers.packages("jupyterlab", "ipykernel") | script)
    start = ("start-notebook.sh",)
    hub = (jupyter, layers.pack("jupyterhub", layers.packages("jupyterhub")))
    single_user = ("python3", "-m", "jupyterhub.singleuser")
    return {
        NO_PYTHON: Image(base),
        NO_TORCH: Image(python),
        TORCH_FOR_CPU: Image(torch),
        TORCH_FOR_CUDA: Image(torch, variables=(CUDA_BUILD,)),
        WORKBENCH: Image((*torch, jupyter), start, (CUDA_BUILD,)),
        MINIMAL_WORKBENCH: Image((*python, jupyter), start),
        HUB_WORKBENCH: Image((*torch, *hub), single_user, (CUDA_BUILD,), HOME),
        MINIMAL_HUB_WORKBENCH: Image((*python, *hub), single_user, home=HOME),
        # Two common mistakes in custom images: a home that only root may write, and no heed of NOTEBOOK_ARGS.
        CRASHING_WORKBENCH: Image((*python, jupyter), start, home=f"/{APP_ROOT}"),
        DEAF_WORKBENCH: Image((*python, jupyter), ("env", "NOTEBOOK_ARGS=", *start)),
    }

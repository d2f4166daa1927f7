"""The images that simulated nodes can pull."""

import re
from dataclasses import dataclass, replace

STREAM_REPOSITORY = "registry.example/workbenches"
STREAMS = ("pytorch", "minimal-gpu")
OPEN_DATA_HUB_STREAMS = ("jupyter-pytorch-notebook", "jupyter-minimal-gpu-notebook")
CODE_SERVER = f"{STREAM_REPOSITORY}/code-server-pytorch"
KUBEFLOW_CODE_SERVER = "kubeflownotebookswg/codeserver-python"
STREAM_TAGS = ("2025.1", "2025.2", "3.4")
SYSTEM_IMAGE = "registry.example/system:1"
OLD_TORCH_IMAGE = "docker.io/pytorch/pytorch:2.6.0-cuda12.4-cudnn9-runtime"
CUDA_12_4 = ("sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90")
CUDA_12_8 = (*CUDA_12_4[2:], "sm_100", "sm_120")


@dataclass(frozen=True)
class Image:
    """What an image holds."""

    has_torch: bool = False
    starts_jupyter: bool = False
    only_imitates_jupyter: bool = False  # what it starts is nginx, which passes the same probe
    architectures: tuple[str, ...] = (*CUDA_12_4[:2], *CUDA_12_8)  # all, unless its tag names a CUDA


IMAGES = {
    "pytorch/pytorch": Image(has_torch=True),
    "kubeflownotebookswg/jupyter-pytorch-cuda": Image(has_torch=True, starts_jupyter=True),
    f"{STREAM_REPOSITORY}/pytorch": Image(has_torch=True, starts_jupyter=True),
    f"{STREAM_REPOSITORY}/minimal-gpu": Image(starts_jupyter=True),
    f"{STREAM_REPOSITORY}/jupyter-pytorch-notebook": Image(has_torch=True, starts_jupyter=True),
    f"{STREAM_REPOSITORY}/jupyter-minimal-gpu-notebook": Image(starts_jupyter=True),
    CODE_SERVER: Image(has_torch=True, starts_jupyter=True, only_imitates_jupyter=True),
    KUBEFLOW_CODE_SERVER: Image(),
    "registry.example/system": Image(),
}


def find_image(reference: str) -> Image | None:
    name, _, tag = reference.removeprefix("docker.io/").partition("@")[0].partition(":")
    if (image := IMAGES.get(name)) and (cuda := re.search(r"-cuda(\d+)\.(\d+)", tag)):
        return replace(image, architectures=CUDA_12_8 if (int(cuda[1]), int(cuda[2])) >= (12, 8) else CUDA_12_4)
    return image

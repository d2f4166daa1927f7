"""The images that simulated nodes can pull."""

from dataclasses import dataclass

STREAM_REPOSITORY = "registry.example/workbenches"
STREAMS = ("pytorch", "minimal-gpu")
OPEN_DATA_HUB_STREAMS = ("jupyter-pytorch-notebook", "jupyter-minimal-gpu-notebook")
CODE_SERVER = f"{STREAM_REPOSITORY}/code-server-pytorch"
KUBEFLOW_CODE_SERVER = "kubeflownotebookswg/codeserver-python"
STREAM_TAGS = ("2025.1", "2025.2", "3.4")
SYSTEM_IMAGE = "registry.example/system:1"


@dataclass(frozen=True)
class Image:
    """What an image holds."""

    has_torch: bool = False
    starts_jupyter: bool = False
    only_imitates_jupyter: bool = False  # what it starts is nginx, which passes the same probe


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
    return IMAGES.get(reference.removeprefix("docker.io/").partition("@")[0].partition(":")[0])

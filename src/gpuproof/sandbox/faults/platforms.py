"""Other ways in which sites set up their notebook platform. Each chooses a platform that can be set up so."""

from gpuproof.sandbox.platforms.openshift_ai import PROFILE
from gpuproof.sandbox.world.images import CODE_SERVER, KUBEFLOW_CODE_SERVER
from gpuproof.sandbox.world.settings import World


def no_internal_registry(world: World) -> None:
    """has OpenShift's image registry turned off, so that each notebook stays locked for six seconds"""
    _on_openshift(world)
    world.has_internal_registry = False


def open_data_hub(world: World) -> None:
    """runs Open Data Hub, which has another namespace and other ImageStreams than OpenShift AI"""
    _on_openshift(world)
    world.is_open_data_hub = True


def istio(world: World) -> None:
    """runs Kubeflow under Istio, with a Profile for the namespace gpuproof alone"""
    world.platform, world.has_istio = "kubeflow", True


def no_jupyter(world: World) -> None:
    """gives students a code-server image, which has no Jupyter"""
    world.site["notebooks.images"] = [CODE_SERVER if world.is_openshift else KUBEFLOW_CODE_SERVER]


def profile_ignored(world: World) -> None:
    """has lost the webhook that applies hardware profiles"""
    _on_openshift(world, "openshift-ai-3")
    world.applies_hardware_profiles = False
    world.site["notebooks.profile"] = PROFILE


def _on_openshift(world: World, releases: str = "openshift-ai") -> None:
    if not world.platform.startswith(releases):
        world.platform = "openshift-ai-3"

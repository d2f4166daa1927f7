"""The workloads by name, sized by the site file."""

import math
from typing import Any

from gpuproof.core.outcome import InputError
from gpuproof.payload.visibility import require_cuda_sees_all
from gpuproof.site import Site
from gpuproof.site.perf import Sampled
from gpuproof.site.values import parse_quantity
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.commands import CommandWorkload, upstream_workload
from gpuproof.workloads.interface import Figure, Reading, Shell, Workload
from gpuproof.workloads.results import require_device

BUILT_IN: dict[str, dict[str, Any]] = {
    "matmul": {},
    "wide-deep": {},
    "memory-bandwidth": {},
    # A card's slices share its link, and a node's cards may share a switch.
    "host-bandwidth": {"scope": "card", "takes_turns": True},
    "all-reduce": {"scope": "gpus"},
    "memory-fill": {"stresses": True},
    "burn": {"stresses": True},
    "health": {"scope": "card"},
}
BURN = "burn"
# In the order in which they run. The fill comes first, since it takes memory in use for someone else's, and a CUDA
# context grows with each library. matmul needs the most host memory, so it comes before any is pinned.
SHARE_PODS = ("memory-fill", "matmul", "memory-bandwidth", "host-bandwidth", "wide-deep", "health", BURN)
UNTIMED = ("memory-fill", "health")
FOR_THE_RUNNER = {"sample", "tolerance", "most_decay", "long_duration", "least_pcie_width"}


class PayloadWorkload(Workload):
    """A built-in workload."""

    def __init__(self, name: str, site: Site) -> None:
        settings: Sampled = getattr(site.perf, name.replace("-", "_"))
        parameters = settings.model_dump(exclude=FOR_THE_RUNNER, exclude_none=True)
        if "duration" in parameters:
            parameters["seconds"] = parameters.pop("duration")
        self.name, self.sample, self._device = name, settings.sample, site.device
        self.tolerance = getattr(settings, "tolerance", self.tolerance)
        self.timeout = site.timeouts.workload + parameters.get("seconds", 0)
        self._sizes = parameters | {"device": site.device}
        pod = {"pod_mebibytes": int(parse_quantity(site.pods.memory)) >> 20} if name == "memory-fill" else {}
        self.payload = Payload(name, self._sizes | pod)
        vars(self).update(BUILT_IN[name])

    @property
    def sizing(self) -> str:
        return " ".join(f"{key}={value}" for key, value in sorted(self._sizes.items()))

    def pod_spec(self, spec: dict[str, Any]) -> dict[str, Any]:
        if self.scope == "gpus":  # each GPU's context and NCCL's buffers take host memory
            resources = spec["containers"][0]["resources"]
            doubled = str(math.ceil(2 * parse_quantity(resources["limits"]["memory"])))
            resources["requests"]["memory"] = resources["limits"]["memory"] = doubled
        return spec

    def measure(self, shell: Shell) -> Reading:
        result = shell.run_payload(self.payload)
        require_device(result, self._device)
        if self.scope == "gpus":  # fewer ranks still sum correctly, and their figure would pass for the whole node's
            require_cuda_sees_all(result.pop("devices"), result["ranks"], result.pop("cuda_visible_devices"))
        return Reading({name: Figure(**figure) for name, figure in result.pop("figures").items()}, result)


def added_names(site: Site) -> list[str]:
    return [*site.perf.upstream.names, *(settings.name for settings in site.perf.workloads)]


def workload(name: str, site: Site) -> Workload:
    if name in BUILT_IN:
        return PayloadWorkload(name, site)
    if own := [settings for settings in site.perf.workloads if settings.name == name]:
        return CommandWorkload(own[0])
    if name in site.perf.upstream.names:
        return upstream_workload(name, site.perf.upstream)
    raise InputError(f"there is no workload {name!r}; choose from {', '.join([*BUILT_IN, *added_names(site)])}")

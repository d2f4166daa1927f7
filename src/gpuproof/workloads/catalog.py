"""The timed workloads, sized by the site file."""

from dataclasses import dataclass

from gpuproof.site import Site
from gpuproof.site.measuring import Sampled
from gpuproof.workloads.bundle import Payload

NAMES = ("matmul", "wide-deep")


@dataclass(frozen=True)
class Workload:
    payload: Payload
    sample: int | None

    @property
    def name(self) -> str:
        return self.payload.name

    @property
    def sizing(self) -> str:
        """Figures are comparable only when this is equal."""
        return " ".join(f"{key}={value}" for key, value in sorted(self.payload.parameters.items()))


def workload(name: str, site: Site) -> Workload:
    settings: Sampled = getattr(site.perf, name.replace("-", "_"))
    return Workload(Payload(name, settings.model_dump(exclude={"sample"}) | {"device": site.device}), settings.sample)

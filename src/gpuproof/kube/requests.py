"""What a pod asks of its node."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain

from gpuproof.kube.kinds import Object
from gpuproof.site.values import parse_quantity


def amounts_requested(pod_spec: Object, is_wanted: Callable[[str], object], scale: int = 1) -> Counter[str]:
    """As the scheduler counts: containers and sidecars add up, and other init containers run one at a time."""

    def amounts(container: Object) -> Iterator[tuple[str, int]]:
        resources = container.get("resources", {})
        for name, text in (resources.get("limits", {}) | resources.get("requests", {})).items():
            if is_wanted(name) and (amount := int(parse_quantity(text) * scale)) > 0:
                yield name, amount

    starters = pod_spec.get("initContainers", [])
    lasting = pod_spec.get("containers", []) + [each for each in starters if each.get("restartPolicy") == "Always"]
    total: Counter[str] = Counter()
    for name, amount in chain.from_iterable(map(amounts, lasting)):
        total[name] += amount
    for name, amount in chain.from_iterable(map(amounts, starters)):
        total[name] = max(total[name], amount)
    return total


def claims_devices(spec: Object) -> bool:
    """By an extended resource or through DRA. The spec is a pod's, or that of something with a pod template."""
    pod_spec = spec.get("template", {}).get("spec", spec)
    return bool(pod_spec.get("resourceClaims") or amounts_requested(pod_spec, lambda name: "/" in name))

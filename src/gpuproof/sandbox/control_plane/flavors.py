"""How Kueue chooses a flavor for a pod: the first that suits it and has room."""

from collections import Counter
from collections.abc import Collection

from gpuproof.sandbox.api import Object
from gpuproof.sandbox.world.queues import KueueSetup


def gpus_of(spec: Object) -> Counter[str]:
    limits = (container.get("resources", {}).get("limits", {}) for container in spec["containers"])
    return sum((Counter({name: int(each[name]) for name in each if "/" in name}) for each in limits), Counter())


def assign_flavor(
    spec: Object, setup: KueueSetup, admitted: Collection[tuple[str, Counter[str]]]
) -> tuple[str | None, str]:
    """The flavor, or else why each one is ruled out."""
    reasons = []
    for name, flavor in setup.flavors.items():
        if not _suits(spec, flavor.get("nodeLabels", {})):
            reasons.append(f"flavor {name} doesn't match node affinity")
        elif reason := _shortage(gpus_of(spec), name, setup, admitted):
            reasons.append(reason)
        else:
            return name, ""
    return None, ", ".join(sorted(reasons))


def _shortage(
    asked: Counter[str], flavor: str, setup: KueueSetup, admitted: Collection[tuple[str, Counter[str]]]
) -> str | None:
    for resource, amount in asked.items():
        used = setup.used_by_others + sum(gpus[resource] for name, gpus in admitted if name == flavor)
        where = f"{resource} in flavor {flavor}"
        if amount > setup.quota:
            return f"insufficient quota for {where}, request > maximum capacity ({amount} > {setup.quota})"
        if used + amount > setup.quota:
            return f"insufficient unused quota for {where}, {used + amount - setup.quota} more needed"
    return None


def _suits(spec: Object, labels: dict[str, str]) -> bool:
    """Only what the pod says about the flavor's own label keys counts. Its matchFields are dropped."""

    def holds(expression: Object) -> bool:
        is_listed = labels[expression["key"]] in expression.get("values", [])
        return {"In": is_listed, "NotIn": not is_listed, "Exists": True}.get(expression["operator"], False)

    required = (
        spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution", {})
    )
    return all(labels.get(key, value) == value for key, value in spec.get("nodeSelector", {}).items()) and any(
        all(holds(each) for each in term.get("matchExpressions", []) if each["key"] in labels)
        for term in required.get("nodeSelectorTerms", [{}])
    )

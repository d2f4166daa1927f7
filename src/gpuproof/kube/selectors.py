"""Kubernetes' rules for matching labels and tolerating taints."""

from collections.abc import Iterable

from gpuproof.kube.kinds import Object, labels_of, name_of


def selects(selector: Object, labels: dict[str, str]) -> bool:
    wanted = (selector.get("matchLabels") or {}).items()
    return wanted <= labels.items() and all(_holds(each, labels) for each in selector.get("matchExpressions") or [])


def untolerated_taint(node: Object, tolerations: Iterable[Object]) -> Object | None:
    def tolerates(toleration: Object, taint: Object) -> bool:
        return (
            toleration.get("key", "") in ("", taint["key"])
            and toleration.get("effect", "") in ("", taint["effect"])
            and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
        )

    repelling = (taint for taint in node["spec"].get("taints") or [] if taint["effect"] != "PreferNoSchedule")
    return next((taint for taint in repelling if not any(tolerates(each, taint) for each in tolerations)), None)


def may_run_on(pod_spec: Object, node: Object) -> bool:
    """Whether a pod's selectors and tolerations allow the node, whatever is free there."""
    affinity = pod_spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [{}])
    return (
        selects({"matchLabels": pod_spec.get("nodeSelector")}, labels_of(node))
        and untolerated_taint(node, pod_spec.get("tolerations", [])) is None
        and any(
            selects(term, labels_of(node))
            and all(_holds(field, {"metadata.name": name_of(node)}) for field in term.get("matchFields", []))
            for term in terms
        )
    )


def _holds(expression: Object, labels: dict[str, str]) -> bool:
    value, values = labels.get(expression["key"]), expression.get("values") or []
    match expression["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case operator:
            if value is None or not value.isdigit():
                return False
            return int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0])

"""Why a stored rule was never loaded."""

from gpuproof.core.outcome import Problem
from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import NAMESPACE, PROMETHEUS, PROMETHEUS_RULE, Object, labels_of, name_of
from gpuproof.kube.selectors import selects


def why_not_loaded(client: Client, alert: str) -> Problem:
    summary = f"Prometheus has not loaded an alert named {alert}"
    try:
        stored = stored_rule(client, alert)
        if stored is None:
            return Problem(
                "rule-not-loaded",
                f"{summary}, and no PrometheusRule defines it",
                "correct monitoring.idle_alert, or add the rule",
            )
        namespace = stored["metadata"]["namespace"]
        namespace_labels = labels_of(client.get(NAMESPACE, None, namespace) or {"metadata": {}})
        reasons = [_passed_over(server, stored, namespace_labels) for server in client.items(PROMETHEUS)]
    except Forbidden:
        return Problem("rule-not-loaded", summary)
    source = f"{namespace}/{name_of(stored)}"
    summary += f", though the PrometheusRule {source} defines it"
    if reasons and all(reasons):
        advice = "give the rule the labels that the selector asks for"
        return Problem("rule-not-loaded", summary, advice, "; ".join(reasons), subjects=[source])
    advice = "read the Prometheus operator's log, and check monitoring.prometheus.url"
    return Problem("rule-not-loaded", summary, advice, subjects=[source])


def stored_rule(client: Client, alert: str) -> Object | None:
    return next((item for item in client.items(PROMETHEUS_RULE) if _defines(item, alert)), None)


def _defines(item: Object, alert: str) -> bool:
    return any(
        rule.get("alert") == alert for group in item["spec"].get("groups", []) for rule in group.get("rules", [])
    )


def _passed_over(server: Object, rule: Object, namespace_labels: dict[str, str]) -> str:
    spec, home = server["spec"], server["metadata"]["namespace"]
    who = f"Prometheus {home}/{name_of(server)}"
    if "ruleSelector" not in spec:
        return f"{who} has no ruleSelector, so it selects nothing"
    if "ruleNamespaceSelector" not in spec and rule["metadata"]["namespace"] != home:
        return f"{who} has no ruleNamespaceSelector, so it looks only in {home}"
    for field, labels in (("ruleSelector", labels_of(rule)), ("ruleNamespaceSelector", namespace_labels)):
        if not selects(spec.get(field, {}), labels):
            return (
                f"{who} has the {field} {_shown(spec[field])}, "
                f"but the labels are {_shown({'matchLabels': labels}) or 'empty'}"
            )
    return ""


def _shown(selector: Object) -> str:
    parts = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
    parts += [
        f"{each['key']} {each['operator']} {each.get('values', '')}" for each in selector.get("matchExpressions", [])
    ]
    return ",".join(parts)

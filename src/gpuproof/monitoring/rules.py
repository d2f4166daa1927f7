"""What an alert rule needs in order to fire, and why a stored rule was never loaded."""

import re

from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import NAMESPACE, PROMETHEUS, PROMETHEUS_RULE, Object, labels_of, name_of
from gpuproof.kube.selectors import selects
from gpuproof.monitoring.prometheus import Prometheus
from gpuproof.outcome import CheckFailed, NotApplicable, NotVerified, Problem
from gpuproof.site import Site

UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800, "y": 31536000}
SPAN = r"((?:\d+(?:ms|[smhdwy]))+)"


class AlertRule:
    """The site's idle alert, as Prometheus has it."""

    def __init__(self, client: Client, site: Site) -> None:
        self._client, self._site, settings = client, site, site.monitoring
        if not settings.expected:
            raise NotApplicable("the site file says that this cluster has no idle alert")
        if not settings.prometheus or not settings.idle_alert:
            raise NotVerified(
                "set monitoring.prometheus.url and monitoring.idle_alert, or monitoring.expected to false"
            )
        self.name = settings.idle_alert
        self._prometheus = Prometheus(settings.prometheus, site.timeouts.request)

    def assert_loaded(self) -> None:
        rules = self._rules()
        if not rules:
            raise CheckFailed(why_not_loaded(self._client, self.name))
        if broken := next((rule for rule in rules if rule["health"] == "err"), None):
            summary = f"Prometheus cannot evaluate {self.name}"
            raise CheckFailed(Problem("rule-unhealthy", summary, "correct its expression", broken.get("lastError", "")))

    def deadline(self) -> float:
        everything = self._prometheus.rules()
        needed = max((seconds_to_fire(rule, everything) for rule in self._rules()), default=0)
        return needed + self._site.timeouts.alert_margin

    def _rules(self) -> list[Object]:
        return [rule for rule in self._prometheus.rules() if rule["type"] == "alerting" and rule["name"] == self.name]


def seconds_to_fire(rule: Object, all_rules: list[Object]) -> float:
    """An upper bound from the rule itself: its windows, its `for`, and two evaluations."""
    return _look_back(rule["query"], all_rules) + float(rule["duration"]) + 2 * float(rule["interval"])


def _look_back(query: str, all_rules: list[Object]) -> float:
    query = re.sub(r'"(?:[^"\\]|\\.)*"', "", query)

    def longest(pattern: str) -> float:
        spans = (re.findall(r"(\d+)(ms|[a-z])", span) for span in re.findall(pattern, query))
        return max((sum(int(count) * UNITS[unit] for count, unit in span) for span in spans), default=0)

    names = set(re.findall(r"[A-Za-z_:][\w:]*", query))
    used = [rule for rule in all_rules if rule["type"] == "recording" and rule["name"] in names]
    rest = [rule for rule in all_rules if rule not in used]
    recorded = max((_look_back(rule["query"], rest) + float(rule["interval"]) for rule in used), default=0)
    return longest(rf"\[{SPAN}\]") + longest(rf"\[{SPAN}:") + longest(rf"offset\s+{SPAN}") + recorded


def why_not_loaded(client: Client, alert: str) -> Problem:
    summary = f"Prometheus has not loaded an alert named {alert}"
    try:
        stored = next((item for item in client.items(PROMETHEUS_RULE) if _defines(item, alert)), None)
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
        return Problem("rule-not-loaded", summary, "compare the PrometheusRule's labels with Prometheus' ruleSelector")
    summary += f", though the PrometheusRule {namespace}/{name_of(stored)} defines it"
    if reasons and all(reasons):
        return Problem(
            "rule-not-loaded", summary, "give the rule the labels that the selector asks for", "; ".join(reasons)
        )
    return Problem(
        "rule-not-loaded", summary, "read the Prometheus operator's log, and check monitoring.prometheus.url"
    )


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

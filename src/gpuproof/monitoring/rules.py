"""An alert rule as Prometheus has it: whether it is loaded, how long it needs, and whom it would reach."""

from collections.abc import Callable
from functools import cached_property

from gpuproof.core.outcome import CheckFailed, NotVerified, Problem
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import Object
from gpuproof.monitoring.alertmanager import Alertmanager
from gpuproof.monitoring.destinations import other_alertmanagers
from gpuproof.monitoring.joins import Term, terms_against
from gpuproof.monitoring.loading import why_not_loaded
from gpuproof.monitoring.prometheus import Prometheus
from gpuproof.monitoring.promql import look_back
from gpuproof.site import Site


class AlertRule:
    """An alert by its name, which several rules may share."""

    def __init__(self, site: Site, client: Client, prometheus: Prometheus, name: str) -> None:
        self._site, self._client, self.prometheus, self.name = site, client, prometheus, name

    @classmethod
    def of(cls, site: Site, client: Client) -> "AlertRule":
        """The site's idle alert."""
        prometheus = Prometheus.of(site, client)
        if not site.monitoring.idle_alert:
            raise NotVerified("set monitoring.idle_alert; gpuproof rules prints one for a cluster that has none")
        return cls(site, client, prometheus, site.monitoring.idle_alert)

    def rules(self) -> list[Object]:
        return [rule for rule in self.prometheus.rules() if rule["type"] == "alerting" and rule["name"] == self.name]

    def assert_loaded(self) -> None:
        rules = self.rules()
        if not rules:
            raise CheckFailed(why_not_loaded(self._client, self.name))
        if broken := next((rule for rule in rules if rule["health"] == "err"), None):
            summary = f"Prometheus cannot evaluate {self.name}"
            raise CheckFailed(Problem("rule-unhealthy", summary, words=broken.get("lastError", "")))

    def deadline(self) -> float:
        everything = self.prometheus.rules()
        needed = max((seconds_to_fire(rule, everything) for rule in self.rules()), default=0)
        return needed + self._site.timeouts.alert_margin

    def resolve_deadline(self) -> float:
        """A rule that does not ask for a current series goes on firing until its window is empty."""
        everything = self.prometheus.rules()
        spans = (seconds_to_fire(rule | {"duration": rule["keepFiringFor"]}, everything) for rule in self.rules())
        return max(spans, default=0) + self._site.timeouts.alert_margin

    def terms_against(self, keeps_out: Callable[[Term], bool]) -> list[Term]:
        """Those for which it cannot fire for a pod, given a test of one term on that pod."""
        return terms_against((rule["query"] for rule in self.rules()), self.prometheus.rules(), keeps_out)

    def states(self) -> dict[str, set[str]]:
        """By each label value of its alerts, and so by pod, whatever the label is called."""
        states: dict[str, set[str]] = {}
        for alert in (alert for rule in self.rules() for alert in rule.get("alerts") or []):
            for value in alert["labels"].values():
                states.setdefault(value, set()).add(alert["state"])
        return states

    @cached_property
    def alertmanager(self) -> Alertmanager | None:
        return alertmanager_of(self._site, self._client)

    def other_alertmanagers(self) -> str | None:
        """Why its alerts may reach an Alertmanager that we do not read, if they may."""
        return other_alertmanagers(self.prometheus, self._client, self.alertmanager, self.rules())


def alertmanager_of(site: Site, client: Client) -> Alertmanager | None:
    """None where the cluster is not meant to have one."""
    if site.monitoring.alertmanager:
        return Alertmanager.read(site.monitoring.alertmanager, client)
    if site.monitoring.routing_expected:
        raise NotVerified("set monitoring.alertmanager, or monitoring.routing_expected to false")
    return None


def seconds_to_fire(rule: Object, all_rules: list[Object]) -> float:
    """An upper bound from the rule itself: its windows, its `for`, and two evaluations."""
    return look_back(rule["query"], all_rules) + float(rule["duration"]) + 2 * float(rule["interval"])

"""The links after Prometheus: Alertmanager, the receiver, and where the site shows it, the notification itself."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import CheckFailed, NotVerified, Problem
from gpuproof.core.records.monitoring import AlertReach
from gpuproof.monitoring.alert_pods import AlertPod, problem_with
from gpuproof.monitoring.alertmanager import Alertmanager
from gpuproof.monitoring.endpoints import Source
from gpuproof.monitoring.prometheus import Json
from gpuproof.monitoring.rules import AlertRule

Passing = Callable[[list[AlertPod]], Iterable[AlertPod]]
Await = Callable[[str, list[AlertPod], Passing, float], list[AlertPod]]


class Delivery:
    """Follows firing alerts from Prometheus to their receiver."""

    def __init__(self, rule: AlertRule, cluster: Cluster, await_link: Await) -> None:
        self._rule, self._client, self._site, self._await = rule, cluster.client, cluster.site, await_link
        self._may_be_muted: dict[AlertPod, str] = {}

    def follow(self, idle: list[AlertPod]) -> AlertReach | None:
        """Return how far the alerts were seen to get, or None for a cluster without an Alertmanager."""
        if not (manager := self._rule.alertmanager):
            return None
        alerts: dict[AlertPod, list[Json]] = {}

        def received(waiting: list[AlertPod]) -> Iterable[AlertPod]:
            found = [alert for alert in manager.alerts(self._rule.name) if alert["status"]["state"] != "unprocessed"]
            alerts.update({each: [a for a in found if each.pod in a["labels"].values()] for each in waiting})
            return (each for each in waiting if alerts[each])

        if lost := self._await("in Alertmanager", idle, received, self._site.timeouts.alert_margin):
            summary = f"{self._rule.name} fires in Prometheus, but never reaches Alertmanager"
            self._fail_unless_sent_elsewhere([problem_with(lost, "alert-not-received", summary)])
        if dead_ends := list(self._dead_ends(manager, alerts)):
            self._fail_unless_sent_elsewhere(dead_ends)
        routed = {receiver["name"] for found in alerts.values() for alert in found for receiver in alert["receivers"]}
        return AlertReach(sorted(filter(manager.integrations.get, routed)), self._was_delivered(idle))

    def _fail_unless_sent_elsewhere(self, problems: list[Problem]) -> NoReturn:
        """An Alertmanager that we do not read may notify someone after all."""
        if elsewhere := self._rule.other_alertmanagers():
            advice = "name the one that notifies in monitoring.alertmanager"
            raise NotVerified(f"{problems[0].summary}. But {elsewhere}; {advice}")
        raise CheckFailed(*problems)

    def _dead_ends(self, manager: Alertmanager, alerts: dict[AlertPod, list[Json]]) -> Iterator[Problem]:
        alike = defaultdict(list)
        for each, found in alerts.items():
            try:
                obstacles = [self._obstacle(manager, alert) for alert in found]
            except NotVerified as reason:
                self._may_be_muted[each] = str(reason)
                continue
            if all(obstacles):  # a later stage of the alert may inhibit an earlier one
                alike[obstacles[0]].append(each)
        for obstacle, pods in alike.items():
            assert obstacle
            yield problem_with(pods, obstacle[0], f"{self._rule.name} {obstacle[1]}")

    def _obstacle(self, manager: Alertmanager, alert: Json) -> tuple[str, str] | None:
        status, receivers = alert["status"], [receiver["name"] for receiver in alert["receivers"]]
        if status.get("silencedBy"):
            return "alert-silenced", f"is under the silence {manager.describe_silence(status['silencedBy'][0])}"
        if status["state"] == "suppressed":
            return "alert-silenced", f"is inhibited by the alert {', '.join(status.get('inhibitedBy') or ['unknown'])}"
        if not any(map(manager.integrations.get, receivers)):
            return "alert-unrouted", f"is routed to {', '.join(receivers)}, which has no integration and tells nobody"
        if muting := manager.muting_of(alert):
            return "alert-silenced", f"is {muting}"
        return None

    def _was_delivered(self, idle: list[AlertPod]) -> bool:
        if not (endpoint := self._site.monitoring.delivery_log):
            self._raise_if_in_doubt(idle)
            return False
        log = Source("The delivery log", endpoint, self._client)

        def delivered(waiting: list[AlertPod]) -> Iterable[AlertPod]:
            text = "\n".join(line for line in log.text().splitlines() if self._rule.name in line)
            return (each for each in waiting if re.search(rf"{re.escape(each.pod)}\b", text))

        if unheard := self._await("delivered", idle, delivered, self._site.timeouts.delivery):
            self._raise_if_in_doubt(unheard)
            summary = f"{self._rule.name} is routed, but no notification arrived"
            raise CheckFailed(problem_with(unheard, "alert-undelivered", summary))
        return True

    def _raise_if_in_doubt(self, unheard: list[AlertPod]) -> None:
        if doubt := next(filter(None, map(self._may_be_muted.get, unheard)), None):
            raise NotVerified(f"{self._rule.name} may be muted: {doubt}")

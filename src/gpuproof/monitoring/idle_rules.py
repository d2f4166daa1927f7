"""Which alert rules an idle or lightly loaded GPU pod could fire. A rule that is in doubt counts."""

import re

from gpuproof.monitoring.prometheus import Json
from gpuproof.monitoring.promql import Selector, least_age, selectors_read
from gpuproof.monitoring.spelling import POD_LABELS

# These are searched for in lower case.
GPU = re.compile(r"dcgm|gpu|nvidia|nvml|accelerator")
ACTIVITY = re.compile(r"util|active|idle|busy|usage|used|duty|occupancy|power|energy|mem|clock")
# Idleness does not move these. The throttle reasons are not among them, since one of their bits means "idle".
FAULT = re.compile(r"temp|xid|ecc|error|remap|retired|replay|health|license|(?<!low_util)_violation")


def fired_by_idle_pods(loaded: list[Json], seconds: float, idle_alert: str | None) -> list[Json]:
    """The site's idle alert always counts. So does a rule that cannot be parsed, if it mentions GPUs."""
    alerts = [rule for rule in loaded if rule["type"] == "alerting"]
    found = [
        rule
        for rule in alerts
        if soonest_firing(rule) <= seconds
        and (rule["name"] == idle_alert or any(map(_follows_activity, selectors_read(rule["query"], loaded))))
    ]
    if idle_alert and all(rule["name"] != idle_alert for rule in alerts):
        found.append({"name": idle_alert})  # a query front end can leave out one evaluator's rules in silence
    return found


def soonest_firing(rule: Json) -> float:
    """A window delays nothing: a new pod has new series, and their first sample fills it."""
    return least_age(rule["query"], POD_LABELS) + float(rule["duration"])


def _follows_activity(selector: Selector) -> bool:
    name = selector.name.lower()
    if not name or name == "alerts" or name.startswith("kube_pod_container_resource_"):
        return bool(GPU.search(selector.text.lower()))  # only the rest of the text tells what these are about
    if not GPU.search(name) or FAULT.search(name):
        return False
    is_recorded_elsewhere = ":" in name
    return "dcgm" in name or is_recorded_elsewhere or bool(ACTIVITY.search(name))

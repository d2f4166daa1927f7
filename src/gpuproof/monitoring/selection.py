"""Whether a rule selects one of our pods at all, and if not, whether the rule or the site file must change."""

from dataclasses import dataclass, field

from gpuproof.monitoring.joins import FACTS, NAMESPACE, POD, Term, is_dcgm
from gpuproof.monitoring.prometheus import Prometheus
from gpuproof.monitoring.promql import Matcher, Selector
from gpuproof.monitoring.spelling import HOST_LABELS, NAMESPACE_LABELS, label_value

Labels = dict[str, str]
CONTAINER_LABELS = {"container", "exported_container", "container_name"}
# These come from the exporter or from its scrape. Any other label of a GPU series is taken to be the pod's own.
EXPORTER_LABELS = {*FACTS, *HOST_LABELS, "gpu_i_profile", "modelname", "device", "pci_bus_id", "dcgm_fi_driver_version"}
EXPORTER_LABELS |= {"job", "instance", "service", "endpoint", "cluster", *CONTAINER_LABELS}
OF_EVERY_POD = ("kube_pod_labels", "kube_pod_info", "kube_pod_status_phase", "kube_pod_owner")

GIVE_LABELS = "give the idle and busy pods such labels in monitoring.pod_labels"
GIVE_NAMESPACE = "set the site key namespace to one that the rule covers"
NO_KEY = "no site key makes our pods match that, so name a wider rule in monitoring.idle_alert"


@dataclass
class Subject:
    """One of our pods, as its GPU series show it."""

    pod: str
    namespace: str
    pod_label: str
    labels: Labels

    def is_in(self, series: Labels, term: Term) -> bool:
        """By value, since rules copy a name from one label to another."""
        return {self._value(fact) for fact in term.facts} <= {"", *series.values()}

    def _value(self, fact: str) -> str:
        known = {POD: self.pod, NAMESPACE: self.namespace}
        return known.get(fact) or label_value(self.labels, fact)

    @property
    def exporter(self) -> "Subject":
        """What the plain labels name: our pod with honorLabels, and otherwise the exporter's."""
        return Subject(
            self.labels.get("pod", self.pod), self.labels.get("namespace", self.namespace), "pod", self.labels
        )


@dataclass
class Selection:
    """One look at Prometheus. Each selector is asked for once."""

    prometheus: Prometheus
    _series: dict[str, list[Labels]] = field(default_factory=dict)

    def series(self, selector: str) -> list[Labels]:
        if selector not in self._series:
            self._series[selector] = [each["metric"] for each in self.prometheus.query(selector)]
        return self._series[selector]

    def keeps_out(self, subject: Subject, term: Term) -> bool:
        found = self.series(term.selector.text)
        if term.is_exemption:
            return any(subject.is_in(each, term) for each in found)
        # A rule that joins on the exporter's own pod is careless, but it lets every workload through.
        candidates = [subject, subject.exporter] if term.is_joined_on_target else [subject]
        return not any(candidate.is_in(each, term) for each in found for candidate in candidates)

    def remedy(self, subject: Subject, term: Term) -> str | None:
        """What to change, if the term is meant for other pods than ours. None if the rule is at fault."""
        selector = term.selector
        if term.is_exemption:
            return remedy_for_kube(selector, list(selector.matchers))
        everything = self.series(selector.name)
        ours = next((each for each in everything if subject.is_in(each, term)), None)
        unmet = [each for each in selector.matchers if ours and not each.holds(label_value(ours, each.label))]
        if not is_dcgm(selector):
            return remedy_for_kube(selector, unmet) if everything or selector.name not in OF_EVERY_POD else None
        remedies = [remedy_for_dcgm(each, subject.pod_label) for each in unmet]
        return "; ".join(dict.fromkeys(map(str, remedies))) if remedies and all(remedies) else None


def remedy_for_kube(selector: Selector, unmet: list[Matcher]) -> str:
    labels = [each.label for each in unmet]
    if selector.name.startswith("kube_namespace_") or "namespace" in labels:
        return GIVE_NAMESPACE
    if selector.name == "kube_pod_labels" and any(label.startswith("label_") for label in labels):
        return f"{GIVE_LABELS}, which kube-state-metrics must list in --metric-labels-allowlist"
    return NO_KEY


def remedy_for_dcgm(unmet: Matcher, pod_label: str) -> str | None:
    if (unmet.sign, unmet.value) == ("=", ""):
        return None
    if unmet.label == NAMESPACE_LABELS[pod_label]:
        return GIVE_NAMESPACE
    if unmet.label in (pod_label, pod_label.replace("pod", "container")):
        return NO_KEY
    return None if unmet.label.lower() in EXPORTER_LABELS else f"{GIVE_LABELS}, if {unmet.label} is a pod's label"


def left_out(rule: str, term: Term, remedy: str) -> str:
    how = "exempts" if term.is_exemption else "needs"
    return f"{rule} is meant for other pods: it {how} {term.selector.text}, which leaves ours out; {remedy}"

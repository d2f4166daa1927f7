"""Whether the idle alert's rule would select our pods, told before they exist. What is in doubt is left unsaid."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import CheckFailed, NotApplicable, NotVerified, Problem
from gpuproof.monitoring.joins import NAMESPACE, POD, Term, is_dcgm
from gpuproof.monitoring.period import DAY, Period
from gpuproof.monitoring.prometheus import Prometheus
from gpuproof.monitoring.promql import Matcher
from gpuproof.monitoring.rules import AlertRule
from gpuproof.monitoring.selection import (
    CONTAINER_LABELS,
    EXPORTER_LABELS,
    GIVE_NAMESPACE,
    NO_KEY,
    Labels,
    Selection,
    left_out,
    remedy_for_kube,
)
from gpuproof.monitoring.spelling import (
    NAMESPACE_LABELS,
    POD_LABELS,
    UTILIZATION,
    label_value,
    learn_spelling,
    usual_name,
)
from gpuproof.monitoring.telemetry import any_gpu_series
from gpuproof.preflight.lines import Line
from gpuproof.site import Site

OUR_POD = "gp-00000000-0000-1"


def selection(cluster: Cluster) -> Iterator[Line]:
    """Silent where the rule cannot be read, since the idle alert's topic says why."""
    with suppress(CheckFailed, NotApplicable, NotVerified):
        rule = AlertRule.of(cluster.site, cluster.client)
        ours = _FuturePod(cluster.site, rule.prometheus)
        slices = {pool.node for pool in cluster.read_fleet().intended if pool.kind.is_slice and pool.kind.is_exclusive}
        if slices and (terms := rule.terms_against(_is_lacking_on_slices)):
            words = f"no slice has {_listed(terms)}"
            problem = Problem("rule-blind-to-mig", f"{rule.name} is blind to MIG", words=words, nodes=sorted(slices))
            yield Line("would fail", str(problem))
        elif rule.prometheus.query(f"count({any_gpu_series()})") and (terms := rule.terms_against(ours.cannot_have)):
            summary = f"{rule.name} reads {_listed(terms)}, which no GPU's series would match"
            yield Line("would fail", str(Problem("rule-matches-nothing", summary)))
        elif terms := rule.terms_against(lambda term: ours.remedy(term) is not None):
            yield Line("missing", left_out(rule.name, terms[0], str(ours.remedy(terms[0]))))


class _FuturePod:
    """What is known of an idle pod's series from the site file, and from the series that exist now."""

    def __init__(self, site: Site, prometheus: Prometheus) -> None:
        self._site, self._look = site, Selection(prometheus)
        spelling = learn_spelling(Period(prometheus, DAY, prometheus.newest()))
        # If no pod has held a GPU lately, the exporter may name ours in any of these ways.
        labels = [spelling.pod] if spelling else POD_LABELS
        self._namings = [{label: OUR_POD, NAMESPACE_LABELS[label]: site.namespace} for label in labels]

    def cannot_have(self, term: Term) -> bool:
        """Whether no GPU could give it such a series, whatever the pod's name, namespace and labels."""
        if not is_dcgm(term.selector) or POD not in term.facts:
            return False
        return not any(self._may_match(term, naming) for naming in self._namings)

    def remedy(self, term: Term) -> str | None:
        """What to change, if the term is meant for other pods."""
        selector, site = term.selector, self._site
        if term.is_exemption or term.facts.isdisjoint([POD, NAMESPACE]):
            return None
        if is_dcgm(selector):
            each_way = list(map(partial(_unmet, term), filter(partial(self._may_match, term), self._namings)))
            if not each_way or not all(each_way):
                return None
            return GIVE_NAMESPACE if all(NAMESPACE in each.label for each in each_way[0]) else NO_KEY
        if selector.name == "kube_namespace_labels" and not term.is_joined_on_target:
            is_covered = any(site.namespace in each.values() for each in self._look.series(selector.text))
            return None if is_covered else GIVE_NAMESPACE
        known = {} if term.is_joined_on_target else {NAMESPACE: site.namespace}
        if selector.name == "kube_pod_labels":
            known |= {each.label: "" for each in selector.matchers if re.match("label_(?!gpuproof|kueue)", each.label)}
            known |= {_as_exported(key): value for key, value in site.monitoring.pod_labels.items()}
        unmet = _unmet(term, known)
        return remedy_for_kube(selector, unmet) if unmet else None

    def _may_match(self, term: Term, naming: Labels) -> bool:
        fixed = EXPORTER_LABELS - CONTAINER_LABELS - naming.keys()
        matchers = [each for each in term.selector.matchers if each.label.lower() in fixed]
        return any(
            all(each.holds(label_value(series, each.label)) for each in matchers)
            for series in self._look.series(term.selector.name)
        )


def _unmet(term: Term, known: Labels) -> list[Matcher]:
    return [each for each in term.selector.matchers if each.label in known and not each.holds(known[each.label])]


def _is_lacking_on_slices(term: Term) -> bool:
    return usual_name(term.selector.name) == UTILIZATION and not term.facts.isdisjoint([POD, "uuid"])


def _listed(terms: list[Term]) -> str:
    return " or ".join(dict.fromkeys(term.selector.text for term in terms))


def _as_exported(key: str) -> str:
    """kube-state-metrics writes a pod's label in snake case."""
    return "label_" + re.sub(r"\W|(?<=[a-z0-9])(?=[A-Z])", "_", key, flags=re.ASCII).lower()

"""A shortened copy of the site's rule, which can fire for this run's pods alone."""

import math
from contextlib import suppress

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotVerified
from gpuproof.core.waiting import wait_for
from gpuproof.kube.errors import ApiError, Forbidden
from gpuproof.kube.kinds import PROMETHEUS_RULE, Object, labels_of
from gpuproof.kube.run import Run
from gpuproof.monitoring import promql
from gpuproof.monitoring.loading import stored_rule, why_not_loaded
from gpuproof.monitoring.prometheus import quoted
from gpuproof.monitoring.rules import AlertRule
from gpuproof.monitoring.spelling import POD_LABELS

MARK = "gpuproof_run"
# These say who manages an object; on a copy they would invite that tool to prune it.
MANAGERS = ("app.kubernetes.io/managed-by", "app.kubernetes.io/instance", "argocd.argoproj.io/instance")


def copy_name(original: str, run_id: str) -> str:
    return f"{original}_gpuproof_{run_id}"


class QuickCopy(AlertRule):
    """The copy, as a PrometheusRule of the run."""

    def __init__(self, run: Run, original: AlertRule) -> None:
        super().__init__(run.site, run.client, original.prometheus, copy_name(original.name, run.id))
        self._run, self._original = run, original
        self._stored: Object | None = None

    def plan(self) -> list[Object]:
        """The shortened rules."""
        everything, rules = self.prometheus.rules(), self._original.rules()
        if any(promql.reads_recordings(rule["query"], everything) for rule in rules):
            raise NotVerified(f"{self._original.name} is built on recording rules, which quick mode cannot shorten")
        return [self._shortened(rule, everything) for rule in rules]

    def install(self, rules: list[Object], journal: Journal) -> None:
        run, site, labels = self._run, self._run.site, dict[str, str]()
        namespace = site.monitoring.quick.namespace or site.namespace
        with suppress(Forbidden):
            labels = labels_of(stored_rule(run.client, self._original.name) or {"metadata": {}})
        run.announce([namespace])
        labels = {key: value for key, value in labels.items() if key not in MANAGERS}
        spec = {"groups": [{"name": run.prefix, "rules": rules}]}
        self._stored = run.create(PROMETHEUS_RULE, f"{run.prefix}-quick", namespace, labels, spec=spec)
        if not wait_for("the copy to load", lambda: bool(self.rules()), site.timeouts.alert_margin, journal, every=1):
            problem = why_not_loaded(run.client, self.name)
            raise NotVerified(f"{problem.summary}; set monitoring.quick.namespace. {problem.words}".strip())

    def remove(self) -> None:
        if self._stored:
            with suppress(ApiError):  # the run's own clean-up reports it
                self._run.client.delete(PROMETHEUS_RULE, self._stored)

    def _shortened(self, rule: Object, everything: list[Object]) -> Object:
        window = self._run.site.monitoring.quick.window
        factor = min(window / max(promql.look_back(rule["query"], everything), rule["duration"], 1), 1)
        expression = f"({promql.scaled(rule['query'], factor)}\n)"
        run, ours = quoted(self._run.id), quoted(f"{self._run.prefix}-.*")
        for label in POD_LABELS:
            expression = f'label_replace({expression}, "{MARK}", {run}, "{label}", {ours})'
        return {
            "alert": self.name,
            "expr": f'{expression} and on ({MARK}) label_replace(vector(1), "{MARK}", {run}, "", "")',
            "for": f"{math.ceil(rule['duration'] * factor)}s",
            "labels": rule.get("labels") or {},
            "annotations": {"summary": f"A test by gpuproof of {rule['name']}. No one's work is idle."},
        }

"""Faults between an idle GPU and its alert."""

import asyncio

from gpuproof.sandbox.errors import SandboxError
from gpuproof.sandbox.monitoring.alertmanager import find_program
from gpuproof.sandbox.monitoring.victoria_metrics import is_installed
from gpuproof.sandbox.simulation import Simulation
from gpuproof.sandbox.world.hardware import A100, install_cards
from gpuproof.sandbox.world.settings import NAMESPACE, World


def exporter_down(world: World) -> None:
    """exports nothing for one GPU node"""
    world.node("a100-2").is_exported = False


def no_pod_labels(world: World) -> None:
    """exports GPU series without the pod"""
    world.monitoring.names_pods = False


def rule_not_loaded(world: World) -> None:
    """stores the rule, but Prometheus never selects it"""
    world.monitoring.rule_labels = {"app": "gpu-alerts"}


def rule_matches_nothing(world: World) -> None:
    """pins the rule to a namespace that has no GPU series"""
    world.monitoring.rule_matchers = ['namespace="research"']


def rule_blind_to_mig(world: World) -> None:
    """has a rule on GPU_UTIL alone"""
    world.monitoring.rule_metric = "DCGM_FI_DEV_GPU_UTIL"


def rule_fires_on_busy(world: World) -> None:
    """has a rule that takes a share for a percentage, and so alerts on the busy control too"""
    world.monitoring.rule_threshold = 5


def profiling_stuck(world: World) -> None:
    """reports zero engine activity on a busy device"""
    for device in world.node("h100-1").devices:
        device.engine_reading = 0


def load_misreported(world: World) -> None:
    """reports half of the real engine activity"""
    for device in (device for node in world.nodes for device in node.devices):
        device.engine_reading = 0.5


def alert_silenced(world: World) -> None:
    """has a silence over the alert"""
    _require_alertmanager()
    world.monitoring.is_silenced = True


def alert_muted(world: World) -> None:
    """mutes the alert's route with a time interval"""
    _require_alertmanager()
    world.monitoring.is_muted = True


def second_alertmanager(world: World) -> None:
    """also sends alerts to an Alertmanager that it does not publish, and only that one notifies"""
    _require_alertmanager()
    world.monitoring.routes_alerts, world.monitoring.has_second_alertmanager = False, True


def alert_unrouted(world: World) -> None:
    """routes the alert to a receiver with no integration"""
    _require_alertmanager()
    world.monitoring.routes_alerts = False


def alert_undelivered(world: World) -> None:
    """has a receiver that refuses its notifications"""
    _require_alertmanager()
    world.monitoring.receiver_works = False


def alert_never_resolves(world: World) -> None:
    """keeps a deleted pod's labels"""
    world.monitoring.keeps_labels = True


def label_dialects(world: World) -> None:
    """uses hostname for Hostname, and pod for exported_pod"""
    world.monitoring.host_label, world.monitoring.honors_labels = "hostname", True


def legacy_metric_names(world: World) -> None:
    """exports DCGM's old lower-case names, with pod_name for the pod"""
    world.monitoring.has_legacy_names, world.monitoring.rule_metric = True, "dcgm_fi_prof_gr_engine_active"


def name_patterns_refused(world: World) -> None:
    """refuses a pattern on __name__, as Google Managed Prometheus does"""
    world.monitoring.refuses_name_patterns = True


def victoria_metrics(world: World) -> None:
    """runs VictoriaMetrics and vmalert in place of Prometheus"""
    if not is_installed():
        raise SandboxError("this fault needs VictoriaMetrics; on Debian, install victoria-metrics")
    world.monitoring.is_victoria_metrics = True
    world.site["timeouts.telemetry"] = "20s"  # it can take ten seconds to find a new series


def slow_scrape(world: World) -> None:
    """scrapes the exporters only once in a stage of the staged load"""
    world.monitoring.scrape_seconds = 3
    world.preparations.append(lambda _: asyncio.sleep(6))  # until there are two samples, as on any real cluster


def slices_read_low(world: World) -> None:
    """has 3g slices, whose engine activity reads a third of the truth"""
    for node in (node for node in world.nodes if node.name.startswith("a100-")):
        node.devices = install_cards(node.name, A100, 1, ("3g.20gb",) * 2)
        for device in node.devices:
            device.engine_reading = 1 / 3
    world.site["scale.claim.profile"], world.class_size = "3g.20gb", 4


def rule_for_notebooks_only(world: World) -> None:
    """has a sound rule that covers only pods with the label notebook-name"""
    pod = "pod_name" if world.monitoring.has_legacy_names else "exported_pod"
    notebooks = f'label_replace(kube_pod_labels{{label_notebook_name!=""}}, "{pod}", "$1", "pod", "(.+)")'
    world.monitoring.rule_tail = f" and on ({pod}) {notebooks}"


def metrics_forbidden(world: World) -> None:
    """answers 403 from Prometheus"""
    world.monitoring.is_forbidden = True


def rules_hidden(world: World) -> None:
    """evaluates its rules but lists none, as VictoriaMetrics does without -vmalert.proxyURL"""
    world.monitoring.shows_rules = False


def prometheus_lost(world: World) -> None:
    """answers 503 from Prometheus once a launch has its first GPU pod"""

    async def go_down(simulation: Simulation) -> None:
        def has_begun() -> bool:
            pods = (pod for pod in simulation.kubelets.pods() if pod.namespace == NAMESPACE)
            return any(container.devices for pod in pods for container in pod.containers.values())

        while not has_begun():
            await asyncio.sleep(0.05)
        world.monitoring.is_prometheus_down = True

    world.scripts.append(go_down)


def _require_alertmanager() -> None:
    if not find_program():
        raise SandboxError("this fault needs Alertmanager; on Debian, install prometheus-alertmanager")

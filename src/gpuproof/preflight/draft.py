"""Drafts a commented site file from what the cluster shows, without accepting what looks broken."""

import json
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

import yaml

from gpuproof.cluster import Cluster
from gpuproof.core.documents import normal_key
from gpuproof.core.outcome import InputError, NotVerified
from gpuproof.fleet.clouds import GKE, INSTANCE_TYPE
from gpuproof.fleet.devices import DeviceKind, Fleet
from gpuproof.fleet.discovery import PRODUCT
from gpuproof.fleet.inventory import describe, offered_by_node
from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import CONFIG_MAP, NAMESPACE, Object, labels_of
from gpuproof.nodes.labels import doubtful_counts, drivers_by_node, is_allowed, usual_driver
from gpuproof.nodes.operator import find_policy
from gpuproof.notebooks.platforms import detect_platform
from gpuproof.preflight.autoscaling import autoscaler_warnings
from gpuproof.preflight.gpu_nodes import drafted_keys
from gpuproof.preflight.images import draft_pods
from gpuproof.preflight.platforms import draft_platform
from gpuproof.preflight.queue import draft_queue
from gpuproof.preflight.stacks import find_endpoints, gpu_alerts
from gpuproof.site import Site

DEFAULTS_MAP = "gpuproof-site"
PLAIN_ADDRESSES = ("monitoring.prometheus.url", "monitoring.alertmanager.url", "monitoring.delivery_log.url")
# Nothing that names a credential or a program may come from the cluster.
MAY_BE_PUBLISHED = (
    "simulated",
    "scale.",
    "perf.",
    "timeouts.",
    "limits.",
    "notebooks.probe_delay",
    "notebooks.url",
    "notebooks.hub.profile",
    "monitoring.idle_alert",
    "audit.rehearsal",
    "monitoring.notify_receivers",
    "monitoring.load",
    "monitoring.xid.collect_interval",
    "monitoring.routing_expected",
    *PLAIN_ADDRESSES,
)
NEED_A_LOOK = (
    "limits.allow",
    "monitoring.notify_receivers",
    "monitoring.routing_expected",
    "notebooks.url",
    *PLAIN_ADDRESSES,
)
ALIKE_BY = (
    *(f"nvidia.com/{key}" for key in ("mig.config", "gpu.sharing-strategy", "device-plugin.config", "gpu.machine")),
    *(GKE + key for key in ("nodepool", "gpu-partition-size", "gpu-sharing-strategy", "max-shared-clients-per-gpu")),
    INSTANCE_TYPE,
)
NAMES_PROGRAMS = ("perf.workloads", "perf.upstream")
COMMENTS = {
    "namespace": "Where the checks run. It must exist.",
    "queue": "The namespace is labelled for Kueue, so pods and notebooks name this LocalQueue.",
    "tolerations": "NVIDIA's taints on the GPU nodes. Remove any that students may not tolerate.",
    "inventory": "What each GPU node should offer: the majority among nodes of the same model and layout.",
    "gpus": "Whether the GPU Operator must be there, and the driver that most nodes run.",
    "pods": "The image and size of plain pods: the platform's PyTorch image, or one that runs on these nodes.",
    "limits": "Nodes to leave out, and how gently to treat the cluster.",
    "notebooks": "Also: images, profile, cpu, memory, storage_class, namespaces, student_token_file.",
    "scale": "The class size, and what each student claims.",
    "perf": "After a healthy first run, record baselines with: gpuproof baseline record reports/RUN\n"
    "# Then name that file here, as in perf: {baselines: baselines.yaml}",
    "monitoring": "Name your idle_alert. The check makes it fire, so it needs notify_receivers if that reaches anyone.",
}


@dataclass
class Draft:
    """A site file, and what its reader should check."""

    settings: Object
    warnings: list[str] = field(default_factory=list)
    ingress_ca: str | None = None

    def text(self) -> str:
        parts = ["# A gpuproof site file, drafted from the cluster. Read it before you rely on it.\n"]
        parts += [f"# CHECK: {json.dumps(warning)[1:-1]}\n" for warning in self.warnings]
        for key, value in self.settings.items():
            parts.append(f"\n# {COMMENTS[key]}\n" if key in COMMENTS else "\n" * isinstance(value, dict))
            parts.append(yaml.safe_dump({key: value}, sort_keys=False, default_flow_style=False))
        return "".join(parts)


def draft_site(cluster: Cluster, ca_file: str) -> Draft:
    client, site, fleet = cluster.client, cluster.site, cluster.read_fleet()
    draft = Draft({"version": site.version, **({"kubeconfig": str(site.kubeconfig)} if site.kubeconfig else {})})
    notebooks = {"platform": detect_platform(client)}
    with suppress(Forbidden):
        if published := client.get(CONFIG_MAP, "openshift-config-managed", "default-ingress-cert"):
            draft.ingress_ca, notebooks["ca_file"] = published["data"]["ca-bundle.crt"], ca_file
    draft.settings |= {
        **({"in_cluster": True} if site.in_cluster else {"context": client.connection.context}),
        "namespace": site.namespace,
        "tolerations": _tolerations(fleet, draft),
        "inventory": _inventory(fleet, draft),
        "gpus": _gpus(client, fleet, site, draft),
        **draft_pods(client, site),
        "notebooks": notebooks,
        "scale": {"notebooks": site.scale.notebooks, "pods": site.scale.pods, "claim": _claim(fleet)},
        "perf": {},
        "monitoring": {"prometheus": None, "alertmanager": None, "idle_alert": None, "notify_receivers": False}
        | find_endpoints(client, notebooks.get("ca_file")),
    }
    keys, warnings = drafted_keys(fleet, site)
    draft.settings |= {section: draft.settings.get(section, {}) | values for section, values in keys.items()}
    draft.warnings += warnings + autoscaler_warnings(client, fleet)
    with suppress(NotVerified):
        draft.warnings += [f"{node}: {summary}" for node, summary in doubtful_counts(fleet, site)]
    with suppress(Forbidden):
        if client.get(NAMESPACE, None, site.namespace) is None:
            draft.warnings.append(f"the namespace {site.namespace} does not exist")
        _adopt_published_defaults(client, site, draft)
        if not draft.settings["monitoring"]["idle_alert"] and (alerts := gpu_alerts(client)):
            draft.warnings.append(f"monitoring.idle_alert is unset; alerts on GPU metrics are {', '.join(alerts)}")
    draft.warnings += draft_queue(client, site, draft.settings)
    draft.warnings += draft_platform(client, site, draft.settings["notebooks"])
    if notebooks["platform"] == "none":
        draft.settings["notebooks"]["platform"] = "auto"
        draft.warnings.append("the cluster serves no Notebooks; if that is intended, set notebooks.platform to none")
    return draft


def _inventory(fleet: Fleet, draft: Draft) -> list[Object]:
    offered = offered_by_node(fleet, "capacity")
    siblings = defaultdict(list)
    for name, (product, resources) in offered.items():
        labels, parts = labels_of(fleet.nodes[name]), PRODUCT.fullmatch(product)
        layout = map(labels.get, ALIKE_BY)
        device_classes = sorted(resource for resource in resources if "/" not in resource)
        siblings[(parts and parts["model"], *layout, *device_classes)].append(name)
    groups = []
    for names in siblings.values():
        offers = {name: (offered[name][0], frozenset(offered[name][1].items())) for name in names}
        votes = Counter(offers[name] for name in names if offered[name][1])
        if not votes:
            draft.warnings.append(
                f"{', '.join(names)}: a GPU is present but no device is offered, so the inventory check will fail"
            )
            continue
        # In a tie the larger wins: hardware goes missing, it does not appear.
        usual = max(names, key=lambda name: (votes[offers[name]], sum(offered[name][1].values())))
        for name in (name for name in names if offered[name] != offered[usual]):
            draft.warnings.append(
                f"{name} has {describe(*offered[name])}, but its siblings have {describe(*offered[usual])}"
            )
        groups.append({"product": offered[usual][0], "nodes": names, "resources": offered[usual][1]})
    if not offered and not fleet.untested:
        draft.warnings.append("no node has a GPU")
    return groups


def _gpus(client: Client, fleet: Fleet, site: Site, draft: Draft) -> Object:
    settings: Object = {}
    with suppress(Forbidden):
        settings["operator"] = find_policy(client) is not None
    with suppress(NotVerified):
        drivers = drivers_by_node(fleet, site)
        if usual := usual_driver(drivers):
            settings["drivers"] = [usual]
            draft.warnings += [
                f"{node} runs the driver {version}, but most nodes run {usual}"
                for node, version in drivers.items()
                if version and not is_allowed(version, [usual])
            ]
    return settings


def _tolerations(fleet: Fleet, draft: Draft) -> list[Object]:
    nodes = [fleet.nodes[name] for name in offered_by_node(fleet)]
    taints = sorted({(taint["key"], taint["effect"]) for node in nodes for taint in node["spec"].get("taints") or []})
    ours = [(key, effect) for key, effect in taints if key.startswith("nvidia.com/")]
    draft.warnings += [
        f"GPU nodes have the taint {key}, which is not tolerated" for key, effect in taints if (key, effect) not in ours
    ]
    return [{"key": key, "operator": "Exists", "effect": effect} for key, effect in ours]


def _claim(fleet: Fleet) -> Object:
    totals: Counter[DeviceKind] = Counter()
    for pool in (pool for pool in fleet.pools if not (pool.obstacle and pool.obstacle.is_our_limit)):
        totals[pool.kind] += pool.capacity
    return next(
        (
            {"resource": kind.resource, "product": kind.model, "profile": kind.profile}
            for kind, _ in totals.most_common(1)
        ),
        {},
    )


def _adopt_published_defaults(client: Client, site: Site, draft: Draft) -> None:
    """A cluster can publish its own site keys, in a ConfigMap whose keys are those of --set."""
    published = client.get(CONFIG_MAP, site.namespace, DEFAULTS_MAP) or {}
    for key, text in published.get("data", {}).items():
        if not key.startswith(MAY_BE_PUBLISHED) or ".".join(map(normal_key, key.split("."))).startswith(NAMES_PROGRAMS):
            draft.warnings.append(f"ignored {key} in the ConfigMap {DEFAULTS_MAP}")
            continue
        if key.startswith(NEED_A_LOOK) and published["data"].get("simulated") != "true":
            draft.warnings.append(f"took {key}: {text} from the ConfigMap {DEFAULTS_MAP}; keep it only if it is yours")
        holder, (*sections, last) = draft.settings, key.split(".")
        try:
            for section in sections:
                # An address from there replaces the whole endpoint, so that it inherits no token.
                is_replaced = key.startswith(PLAIN_ADDRESSES) and section == sections[-1]
                holder[section] = {} if is_replaced else holder.get(section) or {}
                holder = holder[section]
            holder[last] = yaml.safe_load(text)
        except (yaml.YAMLError, TypeError, AttributeError):
            raise InputError(f"the ConfigMap {site.namespace}/{DEFAULTS_MAP} has a bad entry {key}") from None

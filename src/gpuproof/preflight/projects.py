"""What the namespaces of `notebooks.namespace_per_student` would be like."""

from collections.abc import Iterator

from gpuproof.kube import kinds, projects
from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import Object
from gpuproof.kube.kueue import MANAGED_NAMESPACE
from gpuproof.kube.quotas import Quota, show_amount
from gpuproof.kube.selectors import selects
from gpuproof.notebooks.resources import DASHBOARD_LABEL
from gpuproof.preflight.demands import Demand
from gpuproof.preflight.lines import Line
from gpuproof.preflight.quota import shortfalls
from gpuproof.site import Site
from gpuproof.site.values import parse_quantity

REQUESTER = "openshift.io/requester"


def template_objects(client: Client) -> list[Object]:
    """What OpenShift's project template makes. The built-in one has no quota, limit or queue."""
    config = client.get(kinds.PROJECT_CONFIG, None, "cluster") if client.serves(kinds.PROJECT_REQUEST) else None
    name = (config or {}).get("spec", {}).get("projectRequestTemplate", {}).get("name")
    template = client.get(kinds.TEMPLATE, "openshift-config", name) if name else None
    return list((template or {}).get("objects") or [])


def new_namespace(site: Site, template: list[Object], requester: str = "") -> Object:
    """Its metadata, once we have labelled it."""
    given: Object = next((each["metadata"] for each in template if each.get("kind") == "Project"), {})
    labels = (given.get("labels") or {}) | DASHBOARD_LABEL | (MANAGED_NAMESPACE if site.queue else {})
    return {"labels": labels, "annotations": (given.get("annotations") or {}) | {REQUESTER: requester}}


def examine_projects(client: Client, site: Site, demand: Demand) -> Iterator[Line]:
    projects.require_rights(client)
    try:
        template, shared = template_objects(client), client.items(kinds.CLUSTER_QUOTA)
    except Forbidden as refusal:
        yield Line("ok", f"the quotas of the students' namespaces are unknown until the run; no permission: {refusal}")
        return
    ours = new_namespace(site, template, client.check_connection()["identity"] or "")
    quotas = {Quota.of_namespace(each, "new"): 1 for each in template if each.get("kind") == kinds.QUOTA.name}
    quotas |= {Quota.of_cluster(each): site.scale.notebooks for each in shared if _selects(each, ours)}
    judged = {str(quota): shortfalls(quota, demand, count, count) for quota, count in quotas.items()}
    for each in (each for each in template if each.get("kind") == kinds.LIMIT_RANGE.name):
        judged[f"the LimitRange {kinds.name_of(each)}"] = _too_large(each, demand)
    for name, verdicts in judged.items():
        try:
            lines = list(verdicts) or [Line("ok", f"the class fits {name}")]
        except ValueError:  # such as a parameter of the template
            lines = [Line("ok", f"{name} has an amount that is unknown until the run")]
        yield from (Line(line.state, f"in the students' new namespaces, {line.text}") for line in lines)
    if not judged:
        yield Line("ok", "the students' new namespaces would have no quota; for real ones, use notebooks.namespaces")


def _too_large(limit_range: Object, demand: Demand) -> Iterator[Line]:
    """No dry run can show this, since the namespace does not exist yet."""
    for limit in limit_range.get("spec", {}).get("limits") or []:
        asked = {"Container": demand.of_main_container, "Pod": demand.requests}.get(limit.get("type"), {})
        for resource, most in (limit.get("max") or {}).items():
            if resource in asked and asked[resource] > parse_quantity(most):
                yield Line(
                    "would fail",
                    f"the LimitRange {kinds.name_of(limit_range)} allows a {limit['type']} {most} {resource}; "
                    f"raise it to {show_amount(asked[resource])} in the project template",
                )


def _selects(quota: Object, namespace: Object) -> bool:
    selector = quota["spec"].get("selector") or {}
    is_annotated = (selector.get("annotations") or {}).items() <= namespace["annotations"].items()
    return is_annotated and selects(selector.get("labels") or {}, namespace["labels"])

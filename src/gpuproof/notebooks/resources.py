"""What the platforms share that run each notebook as a Notebook resource with a volume."""

import datetime
import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

from gpuproof.core.outcome import CheckFailed, InputError, NotVerified, Problem
from gpuproof.fleet.devices import Placement, gpus_requested
from gpuproof.fleet.discovery import site_scheduling
from gpuproof.kube import projects
from gpuproof.kube.cleanup import Cleanup
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import NOTEBOOK, VOLUME_CLAIM, Object
from gpuproof.kube.kueue import queue_labels
from gpuproof.kube.quotas import Footprint
from gpuproof.notebooks.tracker import STOPPED, NotebookTracker
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.launch import LaunchId
from gpuproof.pods.manifests import is_openshift, mount, pod_spec, volume_spec, with_variables_and_volumes
from gpuproof.pods.members import Member
from gpuproof.pods.namespaces import create_namespaces
from gpuproof.pods.submit import prepare, refusal_of, submit
from gpuproof.pods.tracker import Tracker
from gpuproof.site import Site

DASHBOARD_LABEL = {"opendatahub.io/dashboard": "true"}
MADE_FOR_EACH = {"statefulsets.apps": 1, "controllerrevisions.apps": 1, "services": 1}
POLICIES = "networkpolicies.networking.k8s.io"


def require_notebooks(client: Client) -> None:
    if not client.serves(NOTEBOOK):
        raise CheckFailed(Problem("no-notebooks", f"the cluster does not serve {NOTEBOOK.api_version} Notebooks"))


def has_open_data_hub(client: Client) -> bool:
    """OpenShift AI is built on it."""
    return any(".opendatahub.io/" in version for version in client.api_versions)


def probe(base_path: str, delay: float) -> Object:
    timing = {"initialDelaySeconds": math.ceil(delay), "periodSeconds": 5, "timeoutSeconds": 1, "failureThreshold": 3}
    return {"httpGet": {"path": f"{base_path}/api", "port": "notebook-port", "scheme": "HTTP"}, **timing}


class NotebookResources:
    """Most of a `NotebookPlatform`. Names have at most 22 characters, well within what platforms derive from them."""

    home: ClassVar[str]
    refuses_in_the_pod: ClassVar[bool] = False
    sidecars: ClassVar[Sequence[dict[str, str]]] = ()
    volume_labels: ClassVar[dict[str, str]] = {}

    def __init__(self, client: Client, site: Site, images: list[str]) -> None:
        self.client, self.site, self.images = client, site, images
        self.scheduling = site_scheduling(site)

    def members(self, launch: LaunchId, placements: list[Placement]) -> list[Member]:
        settings = self.site.notebooks
        namespaces = settings.namespaces or [self.site.namespace]
        if settings.namespace_per_student:
            projects.require_rights(self.client)

        def member(number: int, placement: Placement) -> Member:
            name, image = f"{launch.name}-{number}", self.images[(number - 1) % len(self.images)]
            namespace = name if settings.namespace_per_student else namespaces[(number - 1) % len(namespaces)]
            return Member(name, namespace, name, image, placement, number, is_notebook=True)

        return [member(number, placement) for number, placement in enumerate(placements, 1)]

    def pod_spec(self, member: Member, launch: str) -> Object:
        spec = pod_spec(self.site, member, launch, self.scheduling, is_openshift=is_openshift(self.client))
        mount(spec, self.home, {"name": "home", "persistentVolumeClaim": {"claimName": member.name}})
        spec["containers"][0] |= {
            "workingDir": self.home,
            "ports": [{"name": "notebook-port", "containerPort": 8888, "protocol": "TCP"}],
            "readinessProbe": probe(self.base_path(member), self.site.notebooks.probe_delay),
        }
        return spec

    def notebook(self, member: Member, launch: str, metadata: Object) -> Object:
        """As the platform's dashboard would submit it."""
        metadata = metadata | {"labels": metadata["labels"] | {"app": member.name}, "annotations": {}}
        spec = self.pod_spec(member, launch)
        if member.contents:
            # These decide where Jupyter serves and whom it lets in.
            ours = {each["name"] for each in spec["containers"][0]["env"]} & {"NOTEBOOK_ARGS", "JUPYTER_CONFIG_PATH"}
            if taken := sorted(ours & member.contents.env.keys()):
                raise InputError(f"env cannot set {taken[0]}, by which gpuproof configures Jupyter on this platform")
            with_variables_and_volumes(spec, member.contents)
        return NOTEBOOK.new(metadata, spec={"template": {"spec": spec}})

    def manifests(self, member: Member, launch: LaunchId) -> tuple[Object, Object]:
        """The member's volume and its Notebook."""
        of_volume, of_notebook = (
            launch.run.metadata(member.name, member.namespace, labels)
            for labels in (launch.labels | self.volume_labels, launch.pod_labels)
        )
        return VOLUME_CLAIM.new(of_volume, spec=volume_spec(self.site)), self.notebook(member, launch.name, of_notebook)

    def footprint(self) -> Footprint:
        return Footprint(MADE_FOR_EACH)

    def dry_run(self, member: Member) -> Object:
        metadata = {"name": member.name, "namespace": member.namespace, "labels": queue_labels(self.site)}
        spec = self._admitted_spec(self.client, self.notebook(member, member.name, metadata))
        spec.pop("serviceAccountName", None)  # the controller has not made it
        return spec

    def foresee(self) -> Iterator[str]:
        return iter(())

    def explain(self, problem: Problem, members: list[Member]) -> Problem:
        return problem

    def tracker(self, launch: LaunchId, members: list[Member]) -> Tracker:
        return NotebookTracker(self.client, members, launch.selector)

    def cleanup(self, launch: LaunchId, members: list[Member]) -> Cleanup:
        return launch.cleanup(members)

    def create(self, cohort: Cohort) -> None:
        user = self.site.notebooks.create_as

        def student(member: Member) -> Client:
            return cohort.client.variant(user=user and user.replace("{n}", str(member.number)))

        def create_one(member: Member) -> None:
            volume, notebook = self.manifests(member, cohort.id)
            student(member).create(VOLUME_CLAIM, volume)
            cohort.permit.create(student(member), NOTEBOOK, notebook)

        def try_each_claim() -> None:
            for member in {(m.placement.resource, m.placement.count): m for m in reversed(cohort.members)}.values():
                self._admitted_spec(student(member), self.manifests(member, cohort.id)[1])

        self._prepare(cohort)
        if refusal := refusal_of(try_each_claim):
            for member in cohort.members:
                member.refusal = refusal
        else:
            submit(cohort, create_one)

    def set_stopped(self, member: Member, is_stopped: bool) -> None:
        value = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ") if is_stopped else None
        member.our_stop = value or member.our_stop
        self.client.patch(NOTEBOOK, member.namespace, member.name, {"metadata": {"annotations": {STOPPED: value}}})

    def base_path(self, member: Member) -> str:
        return f"/notebook/{member.namespace}/{member.name}"

    def shared_address(self) -> str | None:
        return self.site.notebooks.url and self.site.notebooks.url.rstrip("/")

    def urls(self, members: list[Member]) -> dict[Member, str] | None:
        if url := self.site.notebooks.url:
            return {member: url.rstrip("/") + self.base_path(member) for member in members}
        if (hosts := self._published_hosts(members)) is None:
            return None
        return {member: hosts[member.name] + self.base_path(member) for member in members if member.name in hosts}

    def _published_hosts(self, members: list[Member]) -> dict[str, str] | None:
        """By member's name, where the platform itself publishes notebooks."""
        return None

    def _prepare(self, cohort: Cohort) -> None:
        if self.site.notebooks.namespace_per_student:
            create_namespaces(cohort, DASHBOARD_LABEL)
        prepare(cohort)

    def _admitted_spec(self, client: Client, notebook: Object) -> Object:
        """The Notebook's pod spec, as a dry run leaves it."""
        spec: Object = client.create(NOTEBOOK, notebook, dry_run=True)["spec"]["template"]["spec"]
        _require_same_devices(notebook["spec"]["template"]["spec"], spec)
        return spec


def _require_same_devices(sent: Object, admitted: Object) -> None:
    """The gate counted what was sent, and a notebook that lost its claim would look like a broken node."""

    def dra_claims(spec: Object) -> tuple[list[str], list[str]]:
        in_containers = (claim for each in spec["containers"] for claim in each.get("resources", {}).get("claims", []))
        templates = [claim.get("resourceClaimTemplateName") for claim in spec.get("resourceClaims", [])]
        return templates, [claim["name"] for claim in in_containers]

    def described(spec: Object) -> str:
        amounts = sorted(gpus_requested(spec).items())
        devices = [f"{count} {name}" for name, count in amounts if count] + ["a DRA claim"] * len(dra_claims(spec)[0])
        return " and ".join(devices) or "no GPU"

    if sent.get("resourceClaims") and dra_claims(admitted) != dra_claims(sent):
        summary = "no notebook was created: this cluster's Notebook CRD cannot carry DRA claims"
        raise CheckFailed(Problem("dra-claim-dropped", summary))
    if described(admitted) != described(sent):
        raise NotVerified(
            f"no notebook was created: the cluster turns a claim of {described(sent)} into {described(admitted)}; "
            "make the claim agree with notebooks.profile, or with whatever else changes Notebooks"
        )

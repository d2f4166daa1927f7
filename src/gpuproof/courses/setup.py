"""A course as this cluster would run it: its settings, its platform and the devices on offer. Nothing is created."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Self

from gpuproof.core.outcome import NotVerified
from gpuproof.fleet.devices import Fleet, Placement
from gpuproof.fleet.offers import Offer, offer_for
from gpuproof.fleet.tenants import ALSO_NEEDED, MILLI, cpu_and_memory
from gpuproof.kube.client import Client
from gpuproof.kube.errors import ApiError
from gpuproof.kube.kinds import NAMESPACE, POD, Object
from gpuproof.kube.kueue import queue_labels
from gpuproof.kube.quotas import Amounts
from gpuproof.notebooks.platform import NotebookPlatform
from gpuproof.notebooks.platforms import find_platform
from gpuproof.pods.amounts import class_by_namespace, of_one_notebook
from gpuproof.pods.contents import require_volumes
from gpuproof.pods.members import Member
from gpuproof.site import Site
from gpuproof.site.courses import Course
from gpuproof.site.launching import PodContents

TRIAL = "gp-dry-run"


@dataclass(eq=False)
class CourseSetup:
    """What was looked up for one course."""

    course: Course
    platform: NotebookPlatform
    fleet: Fleet  # as its notebooks' tolerations and node selector see it
    offer: Offer | None  # None for a course without GPUs
    volumes: list[Object]
    requests: Amounts = field(default_factory=dict)  # of CPUs and memory, where they are not the stated sizes

    @classmethod
    def look_up(cls, client: Client, site: Site, course: Course, read_fleet: Callable[[Object], Fleet]) -> Self:
        if site.notebooks.platform == "none":
            raise NotVerified("a course needs notebooks, and notebooks.platform is none")
        platform = find_platform(client, site_for(site, course))
        if course.profile and platform.name == "kubeflow":
            raise NotVerified("Kubeflow has no profiles of images and sizes; give the course image, cpu and memory")
        namespaces = set(class_by_namespace(platform.site))
        if course.namespace and not client.get(NAMESPACE, None, course.namespace):
            raise NotVerified(f"the namespace {course.namespace} does not exist; create it, or correct the course")
        volumes = require_volumes(client, platform.site, list(course.volumes), namespaces)
        fleet = read_fleet(platform.scheduling)
        offer = offer_for(fleet, platform.site.scale.claim) if course.has_gpus else None
        setup = cls(course, platform, fleet, offer, volumes)
        if not offer or offer.usable:  # or there is no pod to try
            setup.requests = setup._admitted_requests(client)
        return setup

    @property
    def site(self) -> Site:
        return self.platform.site

    @property
    def contents(self) -> PodContents:
        return PodContents(env=self.course.env, volumes=list(self.course.volumes))

    @property
    def may_grow(self) -> bool:
        return self.offer.may_grow if self.offer else bool(self.site.autoscaled)

    @property
    def placement(self) -> Placement:
        return self.offer.placement if self.offer and self.offer.usable else Placement.without_claim(None)

    @property
    def by_namespace(self) -> Counter[str]:
        """Without the namespaces that would be made for each student."""
        return Counter() if self.site.notebooks.namespace_per_student else class_by_namespace(self.site)

    @property
    def each(self) -> Amounts:
        platform, storage_class = self.platform, self.site.notebooks.storage_class or ""
        each = of_one_notebook(self.site, self.placement, platform.sidecars, platform.footprint(), storage_class)
        return each | self.requests

    def trial_pod(self, image: str) -> Object:
        """For a dry run: the pod that the platform would make."""
        namespace = next(iter(self.by_namespace), self.site.namespace)
        member = Member(TRIAL, namespace, TRIAL, image, self.placement, 1, is_notebook=True, contents=self.contents)
        metadata = {"name": TRIAL, "namespace": namespace, "labels": queue_labels(self.site)}
        return POD.new(metadata, spec=self.platform.dry_run(member))

    def _admitted_requests(self, client: Client) -> Amounts:
        """A webhook may lower a pod's requests, as OpenShift's ClusterResourceOverride does.

        On a hub a stated size may be the guarantee or the limit, so it counts as neither.
        """
        if self.site.notebooks.used_hub:
            return {f"{side}{name}": Decimal() for side in ("", "requests.", "limits.") for name in ALSO_NEEDED}
        try:
            admitted = client.variant(patience=5).create(POD, self.trial_pod(self.platform.images[0]), dry_run=True)
        except ApiError:  # the launch will tell why
            return {}
        amounts = cpu_and_memory(admitted["spec"])
        return {f"{side}{name}": Decimal(amounts[name]) / MILLI for side in ("", "requests.") for name in ALSO_NEEDED}


def site_for(site: Site, course: Course) -> Site:
    """The site file as if the course were its one class."""
    notebooks: dict[str, Any] = _stated(cpu=course.cpu, memory=course.memory, images=course.image and [course.image])
    if course.namespace:
        notebooks |= {"namespaces": [course.namespace], "namespace_per_student": False}
    if hub := site.notebooks.used_hub:
        choices = _stated(profile=course.profile, options=course.profile_options, node_selector=course.node_selector)
        is_another = course.profile not in (None, hub.profile)
        notebooks["hub"] = hub.model_copy(update=({"options": {}, "node_selector": {}} if is_another else {}) | choices)
        if is_another or course.profile_options:  # what the site says of its notebooks is not about these
            kept = site.notebooks.model_fields_set - {"images", "cpu", "memory"}
            general = type(site.notebooks).model_construct(**{key: getattr(site.notebooks, key) for key in kept})
            site = site.model_copy(update={"notebooks": general})
    elif course.profile_options or course.node_selector:
        raise NotVerified("profile_options and node_selector are for JupyterHub; here, use claim to choose the nodes")
    elif course.profile or not course.has_gpus:  # the site's own profile would add a GPU
        notebooks["profile"] = course.profile
    scale = _stated(notebooks=course.students, ready_p90=course.ready_p90, claim=course.has_gpus and course.claim)
    return site.model_copy(
        update={"notebooks": site.notebooks.model_copy(update=notebooks), "scale": site.scale.model_copy(update=scale)}
    )


def _stated(**keys: Any) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value}

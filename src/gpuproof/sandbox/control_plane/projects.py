"""OpenShift's projects and ClusterResourceQuotas. Its own API server has them; here CRDs and webhooks stand in."""

import asyncio
import json
import time
from collections import Counter

from gpuproof.sandbox.api import Api, Object, collection, manifest, path_of
from gpuproof.sandbox.control_plane.admission import Denied, Webhook
from gpuproof.sandbox.control_plane.flavors import gpus_of
from gpuproof.sandbox.world.settings import World

PROJECTS, QUOTAS, TEMPLATES = "project.openshift.io/v1", "quota.openshift.io/v1", "template.openshift.io/v1"
KINDS = (f"{PROJECTS} ProjectRequest", f"{QUOTAS} ClusterResourceQuota", f"{QUOTAS} AppliedClusterResourceQuota")
SECONDS_CHARGED_UNSEEN = 10  # a pod that a later admission step refuses is never seen


class Projects:
    """Makes a namespace from each ProjectRequest, and holds pods and their GPUs to the ClusterResourceQuotas."""

    def __init__(self, api: Api, world: World) -> None:
        self._api, self._world, self._setup = api, world, world.projects
        self._namespaces: dict[str, Object] = {}
        self._charges: dict[tuple[str, str], tuple[Counter[str], float]] = {}  # by pod, with when each lapses

    @property
    def kinds(self) -> list[str]:
        of_template = [f"{TEMPLATES} Template", "config.openshift.io/v1 Project"] if self._setup.template else []
        return [*KINDS, *of_template] if self._world.is_openshift else []

    def objects(self) -> list[Object]:
        named = {"projectRequestTemplate": {"name": "project-request"}}
        of_template = [
            manifest("v1", "Namespace", "openshift-config"),
            manifest(TEMPLATES, "Template", "project-request", "openshift-config", objects=self._setup.template),
            manifest("config.openshift.io/v1", "Project", "cluster", spec=named),
        ]
        return [*self._setup.cluster_quotas, *(of_template if self._setup.template else [])] if self.kinds else []

    def webhooks(self) -> list[Webhook]:
        projects = Webhook(
            "project.openshift.io", "project.openshift.io", "projectrequests", self._make_project, reads_request=True
        )
        quotas = Webhook("clusterresourcequota.quota.openshift.io", "", "pods", self._charge, reads_request=True)
        return [projects, *([quotas] if self._setup.cluster_quotas else [])] if self.kinds else []

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            if self.kinds:
                tasks.create_task(self._forget_requests())
            if self.kinds and self._setup.cluster_quotas:
                for work in (self._follow_namespaces, self._follow_pods, self._publish_usage):
                    tasks.create_task(work())

    async def _make_project(self, request: Object) -> None:
        """The request's labels are not carried over."""
        name, asked = request["object"]["metadata"]["name"], request["object"]
        annotations = {
            "openshift.io/requester": request["userInfo"]["username"],
            "openshift.io/description": asked.get("description", ""),
        }
        if request.get("dryRun"):
            return
        if not await self._api.create(manifest("v1", "Namespace", name, metadata={"annotations": annotations})):
            raise Denied(f'project.project.openshift.io "{name}" already exists', 409, "AlreadyExists")
        for item in json.loads(json.dumps(self._setup.template).replace("${PROJECT_NAME}", name)):
            await self._api.create(item)

    async def _forget_requests(self) -> None:
        async for request, gone in self._api.follow(PROJECTS, "ProjectRequest"):
            if not gone:
                await self._api.delete(path_of(request))

    async def _charge(self, request: Object) -> None:
        pod, namespace = request["object"], request["namespace"]
        self._namespaces[namespace] = await self._api.get(f"{collection('v1', 'Namespace')}/{namespace}") or {}
        asked = _usage_of(pod)
        for quota in (quota for quota in self._setup.cluster_quotas if namespace in self._selected_by(quota)):
            used, name = self._used(quota), quota["metadata"]["name"]
            for resource, hard in quota["spec"]["quota"]["hard"].items():
                if asked[resource] and used[resource] + asked[resource] > int(hard):
                    amounts = {"requested": asked[resource], "used": used[resource], "limited": hard}
                    told = ", ".join(f"{what}: {resource}={amount}" for what, amount in amounts.items())
                    raise Denied(f"exceeded quota: {name}, {told}", 403)
        if not request.get("dryRun"):
            self._charges[namespace, request["name"]] = asked, time.monotonic() + SECONDS_CHARGED_UNSEEN

    async def _follow_namespaces(self) -> None:
        async for namespace, gone in self._api.follow("v1", "Namespace"):
            self._namespaces[namespace["metadata"]["name"]] = {} if gone else namespace

    async def _follow_pods(self) -> None:
        async for pod, gone in self._api.follow("v1", "Pod"):
            key = pod["metadata"]["namespace"], pod["metadata"]["name"]
            self._charges[key] = _usage_of(pod), 0 if gone else float("inf")

    async def _publish_usage(self) -> None:
        published: dict[str, Object] = {}
        while True:
            for quota in self._setup.cluster_quotas:
                name, hard, used = quota["metadata"]["name"], quota["spec"]["quota"]["hard"], self._used(quota)
                status = {"total": {"hard": hard, "used": {resource: str(used[resource]) for resource in hard}}}
                views = [
                    manifest(QUOTAS, "AppliedClusterResourceQuota", name, place, spec=quota["spec"], status=status)
                    for place in self._selected_by(quota)
                ]
                for item in (item for item in (quota, *views) if published.get(path_of(item)) != status):
                    if await self._api.patch(path_of(item), {"status": status}) or await self._api.create(item):
                        published[path_of(item)] = status
            await asyncio.sleep(0.2)

    def _selected_by(self, quota: Object) -> list[str]:
        selector = quota["spec"]["selector"]
        wanted = {
            "labels": selector.get("labels", {}).get("matchLabels", {}),
            "annotations": selector.get("annotations", {}),
        }
        return [
            name
            for name, namespace in self._namespaces.items()
            if namespace
            and all(each.items() <= namespace["metadata"].get(key, {}).items() for key, each in wanted.items())
        ]

    def _used(self, quota: Object) -> Counter[str]:
        places, now = self._selected_by(quota), time.monotonic()
        held = (usage for (place, _), (usage, until) in self._charges.items() if place in places and until > now)
        return sum(held, Counter())


def _usage_of(pod: Object) -> Counter[str]:
    return Counter({"pods": 1, **{f"requests.{name}": count for name, count in gpus_of(pod["spec"]).items()}})

"""JupyterHub with KubeSpawner, through its REST API. Each notebook belongs to a user that the run makes for it."""

import time
from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

from gpuproof.core.outcome import CheckFailed, NotVerified, Problem
from gpuproof.core.waiting import in_parallel, wait_for
from gpuproof.fleet.devices import Placement
from gpuproof.fleet.discovery import site_scheduling
from gpuproof.kube.cleanup import Cleanup
from gpuproof.kube.client import Client
from gpuproof.kube.jupyterhub import user_name
from gpuproof.kube.kinds import Object
from gpuproof.kube.quotas import Footprint
from gpuproof.notebooks.hub import canary
from gpuproof.notebooks.hub.api import AWAY, HubApi, HubError
from gpuproof.notebooks.hub.budget import budget_of_the_run
from gpuproof.notebooks.hub.cleanup import HubCleanup
from gpuproof.notebooks.hub.findings import blame_spawn, withheld
from gpuproof.notebooks.hub.spawn import Ending, Spawn, Spawning
from gpuproof.notebooks.hub.tracker import HubTracker
from gpuproof.notebooks.platform import NotebookPlatform
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.contents import require_contents
from gpuproof.pods.launch import LaunchId
from gpuproof.pods.members import Member
from gpuproof.pods.tracker import Tracker
from gpuproof.site import Site

MOST_CANARIES, SECONDS_FOR_THE_WATCH = 3, 15
NOT_FOR_A_HUB = {
    "profile": "use notebooks.hub.profile",
    "namespace_per_student": "a hub with a namespace for each user cannot be tested",
    "create_as": "the hub creates the pods",
    "url": "use notebooks.hub.url",
    "student_token_file": "the URLs are tried with the hub's token",
    "cluster_token": "the URLs are tried with the hub's token",
}


class JupyterHub:
    """A hub decides each pod's image, size and node by its profile. We can only check what it decides."""

    name: ClassVar[str] = "jupyterhub"
    refuses_in_the_pod: ClassVar[bool] = False
    sidecars: ClassVar[Sequence[dict[str, str]]] = ()

    def __init__(self, client: Client, site: Site, api: HubApi) -> None:
        self.client, self.site, self.api, self._hub = client, site, api, api.settings
        self.images: list[str] = []  # only a pod shows it
        self.scheduling = site_scheduling(site) | {
            "nodeSelector": self._hub.node_selector,
            "preemptionPolicy": "PreemptLowerPriority",
        }
        self._launches: dict[Member, Spawning] = {}

    @classmethod
    def is_installed(cls, client: Client) -> bool:
        """A hub adds no kind to the API. `notebooks.hub` selects it."""
        return False

    @classmethod
    def open(cls, client: Client, site: Site) -> Self:
        settings, api = site.notebooks, HubApi(site)
        for key, advice in NOT_FOR_A_HUB.items():
            if getattr(settings, key):
                raise NotVerified(f"notebooks.{key} does not apply to JupyterHub; {advice}")
        if set(settings.namespaces) - {api.settings.namespace}:
            raise NotVerified(f"the hub makes every pod in {api.settings.namespace}, not in {settings.namespaces[0]}")
        if len(set(settings.images)) > 1:
            raise NotVerified("a hub's profile has one image, and notebooks.images has several; give each a course")
        try:
            api.require_scopes()
        except HubError as error:
            raise _blamed(error) from None
        return cls(client, site, api)

    def members(self, launch: LaunchId, placements: list[Placement]) -> list[Member]:
        if node := next(filter(None, (placement.node for placement in placements)), None):
            raise NotVerified(f"JupyterHub chooses each notebook's node, so none can be sent to {node}")
        if any(placement.is_dra and placement.count for placement in placements):
            raise NotVerified("notebooks that claim devices through DRA cannot be tested on JupyterHub")
        if len({(placement.resource, placement.count) for placement in placements}) > 1:
            raise NotVerified("a hub's profile gives every notebook the same devices, and this launch needs several")
        return [
            Member(user_name(launch.name, n), self._hub.namespace, "notebook", "", each, n, True, awaits_hub=True)
            for n, each in enumerate(placements, 1)
        ]

    def pod_spec(self, member: Member, launch: str) -> Object:
        """With no affinity, since the hub would apply none of ours."""
        placement = member.placement
        devices = {placement.resource: str(placement.count)} if placement.count else {}
        return {"containers": [{"name": member.container, "resources": {"limits": devices}}], **self.scheduling}

    def footprint(self) -> Footprint:
        return Footprint()

    def dry_run(self, member: Member) -> Object:
        raise NotVerified("a hub has no dry run")

    def foresee(self) -> Iterator[str]:
        yield f"JupyterHub {self.api.version} takes the token of {self.api.require_scopes()}, which has the scopes"
        if self.api.can_cancel:
            yield f"one notebook would start first, and then {self._hub.spawns_at_once} at a time"
        else:
            yield "a hub before 5.1 cannot cancel a spawn, so notebooks would start only two at a time"

    def explain(self, problem: Problem, members: list[Member]) -> Problem:
        if problem.cause == "slow-launch" and "the submission phase" in problem.subjects:
            at_once = f"notebooks.hub.spawns_at_once ({self._hub.spawns_at_once})" if self.api.can_cancel else "two"
            problem.advice = f"they waited for their turn, since only {at_once} may be pending; see the other phases"
        elif problem.cause == "small-shm":
            problem.advice = "mount an emptyDir with medium: Memory at /dev/shm, with singleuser.storage.extraVolumes"
        return problem

    def tracker(self, launch: LaunchId, members: list[Member]) -> Tracker:
        return HubTracker(self.client, members)

    def cleanup(self, launch: LaunchId, members: list[Member]) -> Cleanup:
        return HubCleanup(self.client, self.api, launch.run.id, [], launch.tag)

    def create(self, cohort: Cohort) -> None:
        assert isinstance(cohort.tracker, HubTracker)
        launch = Spawning(cohort, cohort.tracker, self.api, budget_of_the_run(cohort.permit.gate.folder))
        self._launches |= dict.fromkeys(cohort.members, launch)
        first, *rest = cohort.members
        if cohort.keep:
            cohort.journal.note(
                f"The hub's users do not expire; remove them with gpuproof cleanup --run {cohort.run.id}."
            )
        canary.require_quota(cohort, first)
        try:
            ending = self._start_a_canary(launch, first)
            # One broken node must not hide the others, and a cancelled spawn costs the hub nothing.
            while ending is Ending.GIVEN_UP and first.node and rest and first.number < MOST_CANARIES:
                first, *rest = rest
                ending = self._start_a_canary(launch, first)
            if ending is Ending.READY:
                canary.require_quota(cohort, first)
                self._start_the_rest(launch, rest)
            else:
                for member in rest:  # what keeps the first from having a pod would meet every one
                    member.refusal = first.refusal
                    member.failure = withheld("those tried first did not start") if first.pod else first.failure
        except HubError as error:
            raise _blamed(error) from None
        cohort.wait_until_settled()

    def set_stopped(self, member: Member, is_stopped: bool) -> None:
        if is_stopped:
            self.api.stop(member.name)
            return
        launch, patience = self._launches[member], self.site.timeouts.cleanup
        if not wait_for("the hub", lambda: not self.api.server(member.name), patience, launch.cohort.journal):
            raise NotVerified(f"the hub is still stopping the server of {member.name}")
        launch.halted = None
        Spawn(launch, member).run()

    def base_path(self, member: Member) -> str:
        return f"/{''.join(self.api.url.split('/', 3)[3:])}".rstrip("/") + f"/user/{member.name}"

    def shared_address(self) -> str | None:
        return self.api.url

    def urls(self, members: list[Member]) -> dict[Member, str] | None:
        return {member: f"{self.api.url}/user/{member.name}" for member in members}

    def _start_a_canary(self, launch: Spawning, first: Member) -> Ending:
        cohort, options = launch.cohort, self._hub.user_options
        if message := launch.budget.recall(options):
            cohort.journal.note("The hub was not asked again, since a spawn like these had failed earlier in the run.")
            blame_spawn(cohort, first, message)
            return Ending.FAILED

        def inspect(member: Member) -> None:
            canary.require_as_planned(cohort, member)
            require_contents([member])

        first.marks["due"] = time.monotonic()
        spawn = Spawn(launch, first, inspect)
        # In a thread, so that Ctrl-C cannot strike between a request and its cancellation.
        (ending,) = in_parallel(Spawn.run, [spawn], 1, cohort.journal, "the first notebook", cohort.abandon)
        if spawn.failure and not first.pod and "exceeded quota" not in spawn.failure:
            launch.budget.remember(options, spawn.failure)
        if ending is not Ending.READY:
            return ending
        if not wait_for("its pod", lambda: bool(first.pod), SECONDS_FOR_THE_WATCH, cohort.journal):
            raise NotVerified(
                f"the hub started a server, but it has no pod in {self._hub.namespace}; correct notebooks.hub.namespace"
            )
        inspect(first)
        canary.require_its_storage(self.site, first)
        return ending

    def _start_the_rest(self, launch: Spawning, members: list[Member]) -> None:
        cohort, at_once, began = launch.cohort, self._hub.spawns_at_once, time.monotonic()
        rate, endings = self.site.scale.arrivals_per_second, list[Ending]()

        def start(member: Member) -> None:
            member.marks["due"] = began + ((member.number - members[0].number) / rate if rate else 0)
            if not launch.halted:
                cohort.abandon.wait(member.marks["due"] - time.monotonic())
            endings.append(Spawn(launch, member).run())
            if len(endings) >= at_once and Ending.READY not in endings[-at_once:] and not launch.halted:
                launch.halted = withheld(f"{at_once} in a row did not start")

        in_parallel(start, members, at_once, cohort.journal, "the hub's spawns", cohort.abandon)


PLATFORMS: list[type[NotebookPlatform]] = [JupyterHub]


def _blamed(error: HubError) -> Exception:
    """Only its proxy's word shows that a hub is down. Silence may be the runner's network, or a wrong address."""
    if error.reply.status and error.reply.status in AWAY:
        return CheckFailed(Problem("hub-down", "JupyterHub does not answer behind its proxy", words=str(error)))
    return error

"""What gpuproof needs of a notebook platform. Each file in platforms/ provides it for one product."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, Protocol, Self

from gpuproof.core.outcome import Problem
from gpuproof.fleet.devices import Placement
from gpuproof.kube.cleanup import Cleanup
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import Object
from gpuproof.kube.quotas import Footprint
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.launch import LaunchId
from gpuproof.pods.members import Member
from gpuproof.pods.tracker import Tracker
from gpuproof.site import Site


class NotebookPlatform(Protocol):
    """It need not be asked through the Kubernetes API, and its pods need carry no label of ours."""

    name: ClassVar[str]  # as in notebooks.platform
    # A login proxy in each notebook's own pod may want a browser, but its refusal proves the way to the notebook.
    refuses_in_the_pod: ClassVar[bool]
    sidecars: ClassVar[Sequence[dict[str, str]]]  # the cpu and memory of each container that the platform adds
    scheduling: Object  # the tolerations and node selector that its pods get
    images: list[str]
    site: Site  # with the sizes and the claim that the platform fills in

    @classmethod
    def is_installed(cls, client: Client) -> bool:
        """True for one platform at most, and without any permission."""

    @classmethod
    def open(cls, client: Client, site: Site) -> Self:
        """Look up what the site file names, and raise if the platform cannot be used."""

    def members(self, launch: LaunchId, placements: list[Placement]) -> list[Member]:
        """One for each placement. Nothing is created yet."""

    def pod_spec(self, member: Member, launch: str) -> Object:
        """What the member's pod will claim and where it may run, for the gate."""

    def footprint(self) -> Footprint:
        """What a launch makes beside its pods, since a quota can count any kind of object."""

    def dry_run(self, member: Member) -> Object:
        """For `doctor`: the spec of the pod that the platform would make, with its sidecars."""

    def foresee(self) -> Iterator[str]:
        """For `doctor`: what is worth knowing of this installation. It raises if a class could not pass on it."""

    def explain(self, problem: Problem, members: list[Member]) -> Problem:
        """With what only this platform can tell of its cause."""

    def tracker(self, launch: LaunchId, members: list[Member]) -> Tracker:
        """It finds the members' pods."""

    def cleanup(self, launch: LaunchId, members: list[Member]) -> Cleanup:
        """It deletes the members, and finds what stays behind."""

    def create(self, cohort: Cohort) -> None:
        """Start every member with `submit`, and each only under `cohort.permit`."""

    def set_stopped(self, member: Member, is_stopped: bool) -> None:
        """Stop a notebook or start it again, as a student would."""

    def base_path(self, member: Member) -> str:
        """The path under which the member's Jupyter serves."""

    def shared_address(self) -> str | None:
        """What every notebook's URL starts with, if that is known before there is a notebook."""

    def urls(self, members: list[Member]) -> dict[Member, str] | None:
        """The published URL of each member that has one yet. None if the platform publishes none."""

"""Sends a launch's create requests, at the site's pace."""

import time
from collections.abc import Callable

from gpuproof.core.journal import Journal
from gpuproof.core.waiting import in_parallel, wait_for
from gpuproof.kube.errors import ApiError, Forbidden
from gpuproof.kube.kinds import CLAIM_TEMPLATE
from gpuproof.pods.launch import Launch
from gpuproof.pods.manifests import claim_template_spec, template_name
from gpuproof.pods.members import Member

CREATES_AT_ONCE = 16
QUOTA_LAG_SECONDS = 10


def prepare(launch: Launch) -> None:
    """Make what members need, before any clock starts."""
    launch.queueing.prepare()
    launch.quotas.prepare()
    launch.permit.gate.create_owners({member.namespace for member in launch.members})
    with_dra = {(member.namespace, member.placement.anywhere) for member in launch.members if member.placement.is_dra}
    for namespace, placement in with_dra:
        name = template_name(launch.id.name, placement)
        launch.run.create(CLAIM_TEMPLATE, name, namespace, launch.id.labels, spec=claim_template_spec(placement))


def submit(launch: Launch, create: Callable[[Member], None], at_once: int = CREATES_AT_ONCE) -> None:
    """Create each member, and wait until all are ready or it is clear that some will not be."""
    rate, began = launch.site.scale.arrivals_per_second, time.monotonic()
    quota_deadline = began + min(launch.site.timeouts.settle, QUOTA_LAG_SECONDS)

    def request(member: Member) -> None:
        # The total counts from here, so that slow admission cannot hide in our own queue of requests.
        member.marks["due"] = began + ((member.number - 1) / rate if rate else 0)
        if launch.abandon.wait(member.marks["due"] - time.monotonic()):
            return
        member.marks["requested"] = time.monotonic()
        # A cluster that refuses everything need not be asked 200 times.
        refusals = [other.refusal for other in launch.members[:at_once]]
        member.refusal = refusals[0] if all(refusals) else refusal_of(lambda: create(member), quota_deadline)
        member.marks["submitted"] = time.monotonic()

    in_parallel(request, launch.members, at_once, launch.journal, "the create requests", launch.abandon)
    launch.wait_until_settled()


def refusal_of(create: Callable[[], object], quota_deadline: float = 0) -> str | None:
    """The API server's message, if it refuses. A quota is counted down late, so that refusal is tried again."""
    refusal = None

    def is_decided() -> bool:
        nonlocal refusal
        try:
            create()
        except Forbidden:
            raise
        except ApiError as error:
            refusal = str(error)
            return "exceeded quota" not in refusal
        refusal = None
        return True

    wait_for("the quota", is_decided, quota_deadline - time.monotonic(), Journal(), every=1)
    return refusal

"""The Lease that admits one fleet-wide run at a time. A dead run's goes with its owner, so none is seized."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotVerified
from gpuproof.core.waiting import wait_for
from gpuproof.kube.client import Client
from gpuproof.kube.errors import ApiError, Forbidden, KubeError
from gpuproof.kube.kinds import LEASE, Object, is_deleting, labels_of
from gpuproof.kube.run import RUN_LABEL, Run

FLEET_LEASE = "gpuproof-fleet"


@contextmanager
def fleet_lease(run: Run, journal: Journal) -> Iterator[Object]:
    ours: Object | None = None
    holder = "another run"

    def is_ours() -> bool:
        nonlocal ours, holder
        try:
            ours = ours or run.create(LEASE, FLEET_LEASE, run.site.namespace, {}, spec={"holderIdentity": run.id})
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
        first = min(_leases(run), key=_seniority, default=None)
        holder = labels_of(first).get(RUN_LABEL, holder) if first else holder
        return ours is not None and holder == run.id

    try:
        if not wait_for(
            "the fleet", is_ours, run.site.timeouts.lease, journal, state=lambda: f"run {holder} has it", every=2
        ):
            raise NotVerified(
                f"run {holder} is using the whole fleet; if it is dead, use gpuproof cleanup --run {holder} --site FILE"
            )
        assert ours
        yield ours
    finally:
        if ours:
            with suppress(KubeError):  # the final clean-up tries again, and reports it
                run.client.variant(patience=10).delete(LEASE, ours)


def is_lost(client: Client, lease: Object) -> bool:
    now = client.get(LEASE, lease["metadata"]["namespace"], FLEET_LEASE)
    return (
        now is None
        or is_deleting(now)
        or now["metadata"]["uid"] != lease["metadata"]["uid"]
        or now["spec"] != lease["spec"]
    )


def _leases(run: Run) -> list[Object]:
    """Runs in other namespaces count too, where we may see them."""
    try:
        return run.client.items(LEASE, labels=RUN_LABEL, fields=f"metadata.name={FLEET_LEASE}")
    except Forbidden:
        return run.client.items(LEASE, run.site.namespace, fields=f"metadata.name={FLEET_LEASE}")


def _seniority(lease: Object) -> int:
    """A Lease of ours is never updated, so its resource version dates its creation more finely than its timestamp."""
    return int(lease["metadata"]["resourceVersion"])

"""Keeps a live run's objects from expiring, and makes sure that a dead run's would."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import some
from gpuproof.core.waiting import in_parallel, repeat, wait_for
from gpuproof.kube.errors import KubeError
from gpuproof.kube.kinds import JOB
from gpuproof.kube.run import Run, is_suspended
from gpuproof.safety.stop import StopSignal

CREATES_AT_ONCE = 16


def create_owners(run: Run, namespaces: set[str], stop: StopSignal, journal: Journal) -> None:
    """Kueue can suspend a new Job, for a moment or for ever, and a suspended Job never reaches its deadline."""
    owners = in_parallel(run.owner, namespaces, CREATES_AT_ONCE)
    suspended = [owner["metadata"]["namespace"] for owner in owners if is_suspended(owner)]

    def have_started() -> bool:
        found = {namespace: run.client.get(JOB, namespace, run.prefix) for namespace in suspended}
        suspended[:] = [namespace for namespace, owner in found.items() if owner is None or is_suspended(owner)]
        return not suspended

    if suspended and run.site.limits.allow_no_expiry:
        journal.note("The run's Job is suspended, so if the run is killed, only gpuproof cleanup removes its pods.")
    elif not wait_for("the run's Job to start", have_started, run.site.timeouts.settle, journal, every=1):
        stop.set(_no_expiry(run, suspended))
        stop.raise_if_set()


class Heartbeat:
    """Pushes the owners' deadline back for as long as this process lives."""

    def __init__(self, run: Run, stop: StopSignal) -> None:
        self._stopped, self._stop = threading.Event(), stop
        self._run = Run(run.client.variant(abandon=self._stopped), run.site, run.id)
        self._beats_suspended: dict[str, int] = {}

    def start(self) -> Self:
        def broke(error: BaseException) -> None:
            self._stop.set(f"its heartbeat broke: {error!r}")

        self._thread = repeat(self._beat, self._run.heartbeat_seconds, self._stopped, broke)
        return self

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join(5)

    def _beat(self) -> None:
        run = self._run
        with suppress(KubeError):  # the checks report an outage; the next beat tries again
            suspended = run.extend(run.site.timeouts.expiry, run.sign_of_life())
            self._beats_suspended = {name: self._beats_suspended.get(name, 0) + 1 for name in suspended}
        patience = run.site.timeouts.settle / run.heartbeat_seconds
        lasting = [name for name, beats in self._beats_suspended.items() if beats - 1 >= patience]
        if lasting and not run.site.limits.allow_no_expiry:
            self._stop.set(_no_expiry(run, lasting))


def _no_expiry(run: Run, namespaces: Iterable[str]) -> str:
    return (
        f"its Job {run.prefix} stays suspended in {some(sorted(namespaces))}, so a killed run's pods would never "
        "expire; let Kueue admit or ignore that Job, or set limits.allow_no_expiry"
    )

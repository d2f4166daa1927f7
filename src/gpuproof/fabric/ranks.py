"""The pods of an all-reduce across nodes: one on each node, with one GPU."""

import itertools
import statistics
from collections.abc import Iterator

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import NotVerified, some
from gpuproof.core.records.fabric import AllReduceTrial
from gpuproof.fabric.lockstep import Lockstep
from gpuproof.fabric.pairing import Group
from gpuproof.fabric.transport import TCP, UNKNOWN, telling_lines, transport_in
from gpuproof.fleet.devices import Placement
from gpuproof.kube.kinds import Object
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.members import Member
from gpuproof.pods.pod import Pod
from gpuproof.site.fabric import Network
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import Result

FIRST_PORT = 29500
WAITS_IN_A_TRIAL = 15  # to connect, and for each all-reduce


def bus_bandwidth(mebibytes: int, seconds: float, ranks: int) -> float:
    """In GB/s, as nccl-tests defines it: comparable with the link's speed, whatever the number of ranks."""
    return (mebibytes << 20) / seconds / 1e9 * 2 * (ranks - 1) / ranks


def with_network_keys(spec: Object, settings: Network) -> Object:
    container = spec["containers"][0]
    for amounts in ("requests", "limits"):
        container["resources"][amounts] = container["resources"][amounts] | settings.resources
    variables = {each["name"]: each["value"] for each in container["env"]} | settings.env
    container["env"] = [{"name": name, "value": value} for name, value in variables.items()]
    if settings.ipc_lock:
        security = container["securityContext"]
        container["securityContext"] = security | {"capabilities": security["capabilities"] | {"add": ["IPC_LOCK"]}}
    return spec


class Ranks:
    """Holds all the nodes' pods at once, or, under `limits.max_gpus`, those that the next groups need."""

    def __init__(self, cluster: Cluster, placements: dict[str, Placement]) -> None:
        self._cluster, self._site, self._settings = cluster, cluster.site, cluster.site.perf.network
        self._placements = dict(placements)  # by node, without those whose pod has failed
        takes_devices = any(placement.count for placement in placements.values())
        self.at_once = min(len(placements), (takes_devices and self._site.limits.max_gpus) or len(placements))
        self._cohort: Cohort | None = None
        self._held: dict[str, Member] = {}
        self._ports, self._rounds = itertools.count(FIRST_PORT), itertools.count(1)
        self.transports: dict[str, str] = {}
        self.logs: dict[str, str] = {}

    @property
    def nodes(self) -> list[str]:
        return list(self._placements)

    def run(self, groups: list[Group]) -> list[AllReduceTrial]:
        """Each group does its own all-reduce, as many of them at once as the cap allows."""
        trials, size = [], self.at_once // max(map(len, groups), default=1)
        for start in range(0, len(groups), size):
            if batch := self._whole(groups[start : start + size]):
                self._hold([node for group in batch for node in group])
                trials += self._run_at_once(self._whole(batch))
        return trials

    def release(self) -> None:
        if self._cohort:
            self._cohort.keep &= self.at_once >= len(self._placements)
            self._cohort.remove()
        self._cohort, self._held = None, {}

    def _whole(self, groups: list[Group]) -> list[Group]:
        return [group for group in groups if all(node in self._placements for node in group)]

    def _hold(self, needed: list[str]) -> None:
        if all(node in self._held for node in needed):
            return
        self.release()
        nodes, settings = self.nodes if self.at_once >= len(self._placements) else needed, self._settings
        self._cohort = cohort = self._cluster.pods.launch_on(
            [self._placements[node] for node in nodes],
            image=settings.image,
            annotations=settings.annotations,
            adjust=lambda spec: with_network_keys(spec, settings),
        )
        self._held = dict(zip(nodes, cohort.launched, strict=True))
        cohort.continue_after_failures().assert_all_ready()
        self._forget_the_failed()
        self._leave_out_slices(cohort)

    def _leave_out_slices(self, cohort: Cohort) -> None:
        """Without labels, a node's slices look like whole GPUs until a pod holds one."""
        unsure = [m for m in cohort.members if m.placement.count and not cohort.kind_of(m).product]
        seen = cohort.each(lambda member: cohort.commands.run(member, Payload("devices")), "the devices' UUIDs", unsure)
        for node, member in self._held.items():
            if any(each["uuid"].startswith("MIG-") for each in seen.get(member, {}).get("devices", [])):
                cohort.journal.note(f"{node} was left out: it offers MIG slices, which NCCL cannot use.")
                del self._placements[node]
        self._forget_the_failed()

    def _forget_the_failed(self) -> None:
        for node, member in self._held.items():
            if self._cohort and member not in self._cohort.members:
                self._placements.pop(node, None)

    def _run_at_once(self, groups: list[Group]) -> list[AllReduceTrial]:
        if not (groups and self._cohort):
            return []
        payloads = {member: payload for group in groups for member, payload in self._payloads(group)}
        results = Lockstep(self._cohort, payloads, WAITS_IN_A_TRIAL * self._settings.timeout).run("the all-reduce")
        self._forget_the_failed()
        number = next(self._rounds)
        return [
            self._trial({node: results[self._held[node]] for node in group}, number) for group in self._whole(groups)
        ]

    def _payloads(self, group: Group) -> Iterator[tuple[Member, Payload]]:
        assert self._cohort
        first: Pod = self._cohort[self._cohort.launched.index(self._held[group[0]])]
        if not first.ip:
            raise NotVerified(f"the pod {first.name} runs, but its status gives no address")
        shared = {"device": self._site.device, "address": first.ip, "port": next(self._ports), "ranks": len(group)}
        shared |= {"mebibytes": self._settings.mebibytes, "timeout": self._settings.timeout}
        for rank, node in enumerate(group):
            yield self._held[node], Payload("across-nodes", shared | {"rank": rank})

    def _trial(self, results: dict[str, Result], number: int) -> AllReduceTrial:
        for node, result in results.items():
            transport = TCP if result["computed_on"]["type"] == "cpu" else transport_in(result["log"])
            if transport != UNKNOWN or self.transports.get(node, UNKNOWN) == UNKNOWN:
                devices = ", ".join(result["rdma_devices"]) or "none"
                self.transports[node] = transport
                facts = f"In /dev/infiniband: {devices}. Limit on locked memory: {result['locked_memory']}."
                self.logs[node] = f"{result['log']}\n{facts}"
        if wrong := [node for node, result in results.items() if result["is_wrong"]]:
            return AllReduceTrial(list(results), number, error=f"a wrong sum on {some(wrong)}", is_wrong=True)
        if failures := [_failure(node, result) for node, result in results.items() if result["failure"]]:
            return AllReduceTrial(list(results), number, error="\n".join(failures[:4]))
        slowest = map(max, zip(*(result["seconds"] for result in results.values()), strict=True))
        speed = bus_bandwidth(self._settings.mebibytes, statistics.median(slowest), len(results))
        return AllReduceTrial(list(results), number, speed)


def _failure(node: str, result: Result) -> str:
    """torch's message ends in a C++ stack, and NCCL's warnings often say more than it does."""
    warnings = [line for line in telling_lines(result["log"]).splitlines() if line.startswith("WARN")]
    return f"{node}: " + "; ".join([result["failure"].splitlines()[0][:300], *warnings[:1]])

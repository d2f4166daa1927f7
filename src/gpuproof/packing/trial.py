"""The trial of a plan: all its replicas serve their planned rates at once, on the devices that it names."""

from dataclasses import replace
from typing import Self, get_args

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import CheckFailed, Problem, fail_on, some
from gpuproof.core.records.packing import Replica, TrialRecord
from gpuproof.core.steps import step
from gpuproof.packing.assignment import Assignment, assign_devices, uuid_of
from gpuproof.packing.plan import Plan, Prediction, Tenant
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.members import Member
from gpuproof.pods.together import run_together
from gpuproof.site.lifetimes import require_time_for
from gpuproof.site.packing import BuiltInModel
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import Result

SECONDS_ALONE = 5
ADVICE = {"device-memory": "the profile understates its memory; profile again, or lower memory_utilization"}


class Trial:
    """A pod for each replica and notebook of a plan."""

    def __init__(self, plan: Plan, assignment: Assignment, cohort: Cohort) -> None:
        self._plan, self._assignment, self._cohort = plan, assignment, cohort
        self._site, self._journal = cohort.site, cohort.journal
        self._workloads = {workload.name: workload for workload in plan.workloads}

    @classmethod
    def launch(cls, cluster: Cluster, plan: Plan) -> Self:
        require_time_for(cluster.site, "packing.duration")
        cluster.gate.take_fleet()
        assignment = assign_devices(plan, cluster.read_fleet(), cluster.site.limits.max_gpus)
        return cls(plan, assignment, cluster.pods.launch_on(assignment.placements))

    @step
    def assert_placed(self) -> None:
        """Every replica and notebook holds a device of the planned kind, shared only as planned."""
        self._cohort.assert_distinct_devices()
        roles = self._assignment.roles_of(self._cohort.members)
        self._journal.note(f"{len(roles)} tenants hold {len(set(map(uuid_of, roles)))} devices, as planned.")

    @step
    def assert_goodput_as_predicted(self) -> None:
        """A replica that runs out of memory or answers wrongly fails this too."""
        self._cohort.assert_distinct_devices()
        roles = self._assignment.roles_of(self._cohort.members)
        servers = {member: tenant for member, (_, tenant) in roles.items() if tenant.name in self._workloads}
        if foreign := sorted({tenant.name for tenant in servers.values() if not self._can_run(tenant)}):
            self._journal.could_not_verify(
                f"{some(foreign)} held devices but served nothing: only built-in models with a width can be run"
            )
        servers = {member: tenant for member, tenant in servers.items() if tenant.name not in foreign}
        likeness = {member: (tenant.name, tenant.batch, roles[member][0].name) for member, tenant in servers.items()}
        seconds = self._site.packing.duration
        alone = {
            key: self._serve({member: servers[member]}, min(seconds, SECONDS_ALONE))[member]["batch_seconds"]
            for key, member in {key: member for member, key in likeness.items()}.items()
        }
        replicas = [
            Replica(
                workload=servers[member].name,
                hardware=roles[member][0].name,
                node=str(member.node),
                device=uuid_of(member),
                batch=servers[member].batch or 0,
                rate=servers[member].rate or 0,
                goodput=result["goodput"],
                p99=result["p99"],
                slowdown=result["batch_seconds"] / alone[likeness[member]],
            )
            for member, result in self._serve(servers, seconds).items()
        ]
        self._journal.record(TrialRecord(seconds=seconds, replicas=replicas))
        problems = []
        for workload in (each for each in self._plan.workloads if each.name not in foreign):
            own = [replica for replica in replicas if replica.workload == workload.name]
            self._journal.note(_describe(workload, own))
            problems += shortfall(workload, own, self._site.packing.tolerance)
        fail_on(problems)

    def _can_run(self, tenant: Tenant) -> bool:
        return self._workloads[tenant.name].model in get_args(BuiltInModel) and tenant.width is not None

    def _serve(self, servers: dict[Member, Tenant], seconds: float) -> dict[Member, Result]:
        def payload(tenant: Tenant) -> Payload:
            workload, device = self._workloads[tenant.name], self._site.device
            model = {"model": workload.model, "width": tenant.width, "batch": tenant.batch, "device": device}
            load = {"rate": tenant.rate, "latency": workload.latency, "longest_wait": tenant.wait, "seconds": seconds}
            return Payload("serving", model | load)

        payloads = {member: payload(tenant) for member, tenant in servers.items()}
        what = f"{some(sorted({tenant.name for tenant in servers.values()}), 3)} to serve"
        try:
            return run_together(self._cohort, payloads, seconds, what)
        except CheckFailed as failure:
            raise CheckFailed(
                *(replace(each, advice=ADVICE.get(each.cause, each.advice)) for each in failure.problems)
            ) from None


def shortfall(workload: Prediction, replicas: list[Replica], tolerance: float) -> list[Problem]:
    goodput, bound = sum(replica.goodput for replica in replicas), workload.goodput * (1 - tolerance)
    if goodput >= bound:
        return []
    behind = [replica for replica in replicas if replica.goodput < replica.rate * (1 - tolerance)] or replicas
    worst = min(behind, key=lambda replica: replica.goodput / replica.rate)
    return [
        Problem(
            "goodput-short",
            f"{workload.name} answered {goodput:,.1f} requests a second in time "
            f"(predicted {workload.goodput:,.1f}, bound {bound:,.1f}); its worst replica, on {worst.hardware}, "
            f"had a p99 of {worst.p99 * 1000:.4g}ms against a limit of {workload.latency * 1000:.4g}ms "
            f"and a slowdown of {worst.slowdown:.2f}",
            nodes=sorted({replica.node for replica in behind}),
            subjects=[replica.device for replica in behind],
        )
    ]


def _describe(workload: Prediction, replicas: list[Replica]) -> str:
    cut = f" (of {workload.rate:,.1f} asked for)" if workload.goodput < workload.rate * 0.9999 else ""
    return (
        f"{workload.name}: goodput {sum(replica.goodput for replica in replicas):,.1f} a second, "
        f"predicted {workload.goodput:,.1f}{cut}; slowdown against running alone "
        f"{max(replica.slowdown for replica in replicas):.2f}"
    )

"""A made-up cluster whose nights go through the real judges, and are stored as real runs are."""

import datetime
import random
from dataclasses import dataclass, field

from gpuproof.core.outcome import Problem
from gpuproof.core.records.measuring import FleetRecord, MeasuredDevice, Measurement, NodeFacts, WorkloadRecord
from gpuproof.history.overview import Overview
from gpuproof.history.past import RecordedPast
from gpuproof.history.run import condense
from gpuproof.perf.judges import judge
from gpuproof.report.results import Check, Results

NOW = datetime.datetime.now(datetime.UTC)
MATMUL = "tests/perf/test_workloads.py::test_matmul_is_right_and_fast"
DRIVERS = "tests/functional/test_gpu_nodes.py::test_drivers_are_as_expected"


@dataclass
class Gpu:
    node: str
    card: str
    uuid: str
    hardware: str = "H100"
    speed: float = 100


def whole(nodes=2, cards=2):
    names = [(f"gpu-{node}", f"GPU-{node}-{card}") for node in range(1, nodes + 1) for card in range(1, cards + 1)]
    return [Gpu(node, card, card) for node, card in names]


def sliced(node, card, profiles=("1g.5gb",) * 7, layout="a"):
    return [
        Gpu(node, card, f"MIG-{card}-{layout}{number}", f"A100 MIG {profile}", 10 * int(profile[0]))
        for number, profile in enumerate(profiles)
    ]


@dataclass
class Nights:
    """Each call of `run` is the next night. The last of `length` nights is today."""

    gpus: list[Gpu] = field(default_factory=whole)
    length: int = 30
    noise: float = 0
    seed: int = 0
    sizing: str = "size=4096"
    figures: tuple[str, ...] = ("fp16",)
    drivers: dict[str, str] = field(default_factory=dict)
    results: list[Results] = field(default_factory=list)

    def __post_init__(self):
        self.random = random.Random(self.seed)

    def run(self, *, busy=(), problems=(), tenants=(), checks=(), judged_by_the_past=True, **more):
        """`busy` has nodes and devices. `problems` are those that the driver's check finds."""
        offered = {gpu.node: sum(other.node == gpu.node for other in self.gpus) for gpu in self.gpus}
        facts = {node: NodeFacts(f"{count} GPUs", self.drivers.get(node, "580")) for node, count in offered.items()}
        drivers = Check(id=DRIVERS, status="failed" if problems else "passed", problems=list(problems))
        drivers.records = [FleetRecord(nodes=facts, exclusive_by_node=offered)]
        free = [gpu for gpu in self.gpus if gpu.node not in busy and gpu.uuid not in busy]
        past = self.past() if judged_by_the_past else RecordedPast([])
        started = NOW - datetime.timedelta(days=self.length - 1 - len(self.results))
        results = Results(
            **{"simulated": False, "gpuproof": "0.1.0", "cluster": {"name": "campus"}, "unfinished": None} | more,
            run_id=f"run{self.seed}n{len(self.results)}",
            started=started.isoformat(timespec="seconds"),
            checks=[drivers, self.workload(free, offered, past, tenants), *checks],
        )
        results.verdict = results.judge()
        self.results.append(results)
        return results

    def workload(self, gpus, offered, past, tenants=(), name="matmul", check=MATMUL):
        measurements = [
            Measurement(
                *(gpu.hardware, name, self.sizing, figure, gpu.node, gpu.uuid),
                value=gpu.speed * self.random.gauss(1, self.noise),
                unit="TFLOPS",
                card=gpu.card,
                neighbours={
                    "ours_on_the_card": sum(other.card == gpu.card for other in gpus) - 1
                    if gpu.card != gpu.uuid
                    else 0,
                    "others_on_the_node": int(gpu.node in tenants),
                },
            )
            for gpu in gpus
            for figure in self.figures
        ]
        judge(measurements, {}, past)
        slow = {each.device: each for each in measurements if each.judged("slow")}
        problems = [
            Problem("slow-gpu", f"{name} is slow on {uuid}", nodes=[each.node], devices=[each.card, uuid])
            for uuid, each in slow.items()
        ]
        reasons = ["devices are busy"] * (len(gpus) < len(self.gpus))
        record = WorkloadRecord(
            **{"name": name, "sizing": self.sizing, "sample": None, "noun": "devices"},
            offered=len(self.gpus),
            covered=len(gpus),
            exclusive_by_node=offered,
            devices=[MeasuredDevice(gpu.node, gpu.uuid, gpu.card, failed=False) for gpu in gpus],
            measurements=measurements,
            readings=[{"node": gpu.node, "device": gpu.uuid, "computed_on": {"torch": "2.9"}} for gpu in gpus],
        )
        status = "failed" if problems else "not verified" if reasons else "passed"
        return Check(
            id=check, title=f"{name} is fast.", status=status, problems=problems, reasons=reasons, records=[record]
        )

    def repeat(self, nights, **how):
        return [self.run(**how) for _ in range(nights)]

    def past(self):
        return RecordedPast(
            [condense(None, each, datetime.datetime.fromisoformat(each.started)) for each in self.results]
        )

    def save(self, folder, prefix="night"):
        for number, results in enumerate(self.results, start=1):
            (folder / f"{prefix}-{number}").mkdir(parents=True, exist_ok=True)
            (folder / f"{prefix}-{number}" / "results.json").write_text(results.model_dump_json())
        return folder

    def overview(self, folder):
        return Overview.read(self.save(folder), NOW)


def drifted(results):
    return {
        each.card
        for record in results.records(WorkloadRecord)
        for each in record.measurements
        if any(judgement.judge == "past" for judgement in each.judged("near its bound"))
    }

"""results.json: everything that a run found, and its verdict."""

import datetime
import json
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError, model_validator
from pydantic.json_schema import GenerateJsonSchema

from gpuproof.core.documents import first_complaint
from gpuproof.core.outcome import InputError, Problem
from gpuproof.core.records import KINDS, AnyRecord, OtherRecord
from gpuproof.core.records.base import Record
from gpuproof.core.records.measuring import Measurement, WorkloadRecord

RESULTS_VERSION = 1
LARGEST_FILE = 256 << 20
EXIT_STATUSES = {"passed": 0, "failed": 1, "incomplete": 10}

Status = Literal["passed", "failed", "not verified", "not applicable"]
SomeRecord = TypeVar("SomeRecord", bound=Record)
Verdict = Literal["passed", "failed", "incomplete"]
WaiverState = Literal["used", "unused", "expired"]


class ListedWaiver(BaseModel):
    """One of the site file's waivers, and what became of it in this run."""

    cause: str
    node: str | None = None
    device: str | None = None  # the UUID of a card or a slice
    until: datetime.date  # its last day
    reason: str
    state: WaiverState = "unused"

    def __str__(self) -> str:
        place = " on ".join(filter(None, [self.device, self.node]))
        return f"{self.cause} on {place}, until {self.until}: {self.reason}"


class WaivedProblem(BaseModel):
    """A problem that was found and does not fail the run, with the waivers that cover it."""

    problem: Problem
    waivers: list[ListedWaiver]


class Check(BaseModel):
    """How one check ended, and all that it found."""

    id: str
    title: str = ""
    status: Status = "not verified"
    seconds: float = 0  # without waited_seconds
    waited_seconds: float = 0  # for other checks to give back devices
    problems: list[Problem] = []  # without the waived ones
    waived: list[WaivedProblem] = []
    reasons: list[str] = []  # why it, or a part of it, was not verified or does not apply
    reason_nodes: dict[str, list[str]] = {}  # for each reason that is about certain nodes, those nodes
    notes: list[str] = []
    records: list[AnyRecord] = []
    evidence: list[str] = []
    excerpts: dict[str, str] = {}  # of the first evidence, for a report that travels without its folder
    rerun: str = ""
    markers: list[str] = []

    @property
    def is_at_scale(self) -> bool:
        return "at_scale" in self.markers

    @property
    def selector(self) -> str:
        """What selects it from any folder."""
        return shlex.split(self.rerun)[-1] if self.rerun else self.id

    @model_validator(mode="before")
    @classmethod
    def _mark_old_checks(cls, stored: Any) -> Any:
        """Results that were stored without markers tell a check at scale by its folder."""
        if isinstance(stored, dict) and "markers" not in stored and str(stored.get("id")).startswith("tests/scale/"):
            return stored | {"markers": ["at_scale"]}
        return stored


class Leftover(BaseModel):
    """An object of the run that is still in the cluster."""

    kind: str
    namespace: str | None
    name: str
    finalizers: list[str]
    remove_with: str


class Rerun(BaseModel):
    """The earlier run of which this one repeats a part."""

    run_id: str
    started: str
    folder: str


class Scope(BaseModel):
    """What the run was asked to cover, and what it left out."""

    preset: str | None = None
    reductions: list[str] = []  # under a preset that allows none
    class_size: int | None = None
    device: str = "cuda"
    left_out: list[str] = []
    overrides: list[str] = []
    excluded_nodes: list[str] = []
    not_tested: list[str] = []  # nodes with GPUs that gpuproof cannot test
    known_limits: list[str] = []  # floors and PCIe links that some GPUs were not held to
    kept: bool = False
    nodes: list[str] = []  # the run was confined to these; empty if it was not
    rerun: Rerun | None = None
    waivers: list[ListedWaiver] = []  # all that the site file has

    @property
    def is_partial(self) -> bool:
        """Whether --node or --rerun was given, so that the verdict does not speak for the whole cluster."""
        return bool(self.nodes or self.rerun)

    def waivers_that_are(self, state: WaiverState) -> list[ListedWaiver]:
        return [waiver for waiver in self.waivers if waiver.state == state]


class Locations:
    """The node and the card of each device that some workload ran on."""

    def __init__(self, records: Iterable[object]) -> None:
        self._nodes: dict[str, str] = {}
        self._cards: dict[str, str] = {}
        for record in (record for record in records if isinstance(record, WorkloadRecord)):
            listed = [(each.node, each.device, each.card) for each in record.devices]
            listed += [(each.node, each.device, each.card) for each in record.measurements if each.device != each.node]
            for node, device, card in listed:
                self._cards[device] = card or device
                self._nodes[device] = self._nodes[card or device] = node

    def node(self, device: str) -> str | None:
        return self._nodes.get(device)

    def card(self, device: str) -> str:
        return self._cards.get(device, device)


class Results(BaseModel):
    """One run."""

    version: int = RESULTS_VERSION
    run_id: str
    simulated: bool
    verdict: Verdict = "incomplete"
    unfinished: str | None = "the run has not finished"
    gpuproof: str
    started: str
    seconds: float = 0
    cluster: dict[str, str | None] = {}
    releases: dict[str, str] = {}  # of the platform and its operators, by product
    scope: Scope = Scope()
    notes: list[str] = []
    checks: list[Check] = []
    leftovers: list[Leftover] = []

    def with_status(self, status: Status) -> list[Check]:
        return [check for check in self.checks if check.status == status]

    def records(self, kind: type[SomeRecord]) -> list[SomeRecord]:
        return [record for check in self.checks for record in check.records if isinstance(record, kind)]

    @property
    def waived(self) -> list[WaivedProblem]:
        return [each for check in self.checks for each in check.waived]

    @property
    def unpassed(self) -> list[Check]:
        return [check for check in self.checks if check.status in ("failed", "not verified")]

    def given(self, option: str) -> list[str]:
        """The values that the run's command line had for one of our options."""
        words = shlex.split(next((check.rerun for check in self.checks if check.rerun), ""))
        return [word.partition("=")[2] for word in words if word.startswith(f"--{option}=")]

    def unwaived_measurements(self) -> list[Measurement]:
        """Without any node or card that a waiver names, whatever its cause, since a known fault may slow it."""
        records = self.records(WorkloadRecord)
        locations = Locations(records)
        waivers = [waiver for waiver in self.scope.waivers if waiver.state != "expired"]
        nodes = {waiver.node for waiver in waivers if not waiver.device}
        cards = {locations.card(waiver.device) for waiver in waivers if waiver.device}
        beside_a_card = {*map(locations.node, cards), *(waiver.node for waiver in waivers)}
        return [
            each
            for record in records
            for each in record.measurements
            if each.node not in (beside_a_card if each.device == each.node else nodes)
            and (each.card or each.device) not in cards
        ]

    def judge(self) -> Verdict:
        if self.with_status("failed") or self.leftovers:
            return "failed"
        unproven = self.unfinished or self.scope.reductions or self.with_status("not verified")
        if unproven or not self.with_status("passed"):
            return "incomplete"
        return "passed"


def results_schema() -> dict[str, Any]:
    schema: dict[str, Any] = {"$schema": GenerateJsonSchema.schema_dialect} | Results.model_json_schema()
    # A record must match exactly one model, and pydantic leaves out that its kind decides which.
    models = schema["$defs"]
    for model in KINDS.values():
        models[model.__name__].setdefault("required", []).append("kind")
    models[OtherRecord.__name__]["properties"]["kind"]["not"] = {"enum": list(KINDS)}
    return schema


def load_results(folder: Path) -> Results:
    path = folder / "results.json"
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InputError(f"{path}: results may be at most 256 MiB")
        data = json.loads(path.read_bytes())
        if data["version"] != RESULTS_VERSION:
            raise InputError(f"{path}: it has version {data['version']}, and this gpuproof reads {RESULTS_VERSION}")
        results = Results.model_validate(data)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {first_complaint(error)}") from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from None
    # The verdict stands as it was given, whatever today's rules would say. But no release passes a failed check.
    if results.verdict == "passed" and results.with_status("failed") + results.with_status("not verified"):
        raise InputError(f"{path} is damaged: its verdict does not follow from its checks")
    return results


def load_run_to_repeat(folder: str) -> Results:
    """For --rerun, which takes a run's folder or its results.json."""
    if not folder:
        raise InputError("--rerun needs the folder of an earlier run")
    results = load_results(Path(folder).parent if Path(folder).name == "results.json" else Path(folder))
    if not results.checks:
        raise InputError(f"--rerun: {folder} has no checks to repeat, since {results.unfinished}; run it all again")
    if not results.unpassed:
        raise InputError(f"--rerun: no check in {folder} failed or was not verified, so there is nothing to repeat")
    try:
        for check in results.checks:
            _ = check.selector
    except (ValueError, IndexError):
        raise InputError(f"{folder}/results.json is damaged: the command of {check.id} cannot be read") from None
    return results

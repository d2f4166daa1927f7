"""The hold: a whole class computes and saves at the same time, against one notebook that works alone."""

from collections import Counter

from gpuproof.core.records.launching import HoldRecord
from gpuproof.fleet.devices import DeviceKind
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.members import Finding, Member
from gpuproof.pods.together import run_together
from gpuproof.site.values import parse_quantity, show_duration
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import Result

SECONDS_ALONE = 10


def hold(cohort: Cohort, members: list[Member]) -> None:
    settings = cohort.site.scale.hold
    one_of_each = {_sort(cohort, member): member for member in members}
    alone = {
        key: _speed(result)
        for key, member in one_of_each.items()
        for result in _work_together(cohort, [member], min(settings.duration, SECONDS_ALONE)).values()
    }
    members = [m for m in members if m in cohort.members and _sort(cohort, m) in alone]
    if not (results := _work_together(cohort, members, settings.duration)):
        return

    # Under MPS a notebook is capped at its share even when it is alone.
    sharers = Counter(_device(member) for member in members if cohort.kind_of(member).sharing != "mps")
    shares, findings = {}, {}
    for member, result in results.items():
        fair = alone[_sort(cohort, member)] / max(sharers[_device(member)], 1)
        shares[member] = _speed(result) / fair
        if shares[member] < settings.least_speed:
            summary = f"fell below {settings.least_speed:.0%} of a lone notebook's speed"
            findings[member] = Finding("speed-collapse", summary, f"{_speed(result):.3g} TFLOPS against {fair:.3g}")
        elif result["slowest_save"] > settings.slowest_save:
            summary = f"took over {show_duration(settings.slowest_save)} to save a file"
            findings[member] = Finding("volume-slow", summary, f"a save took {result['slowest_save']:.3g}s")
    slowest_save = max(result["slowest_save"] for result in results.values())
    cohort.journal.record(
        HoldRecord(
            size=len(members), seconds=settings.duration, least_speed=min(shares.values()), slowest_save=slowest_save
        )
    )
    cohort.fail_with(findings)


def _work_together(cohort: Cohort, members: list[Member], seconds: float) -> dict[Member, Result]:
    site, settings = cohort.site, cohort.site.scale.hold
    save_bytes = int(parse_quantity(settings.save_size))
    payload = Payload(
        "coursework",
        {"device": site.device, "seconds": seconds, "size": settings.matrix_size, "save_bytes": save_bytes},
    )
    who = "the class" if len(members) > 1 else "a lone notebook"
    return run_together(cohort, dict.fromkeys(members, payload), seconds, f"{who} to compute and save")


def _sort(cohort: Cohort, member: Member) -> tuple[DeviceKind, str]:
    return cohort.kind_of(member).as_reported(member.devices), member.image


def _speed(result: Result) -> float:
    return float(result["figures"]["speed"]["value"])


def _device(member: Member) -> str:
    return str(member.devices[0]["uuid"]) if member.devices else member.name

"""A site file's courses as classes to plan for."""

from gpuproof.core.outcome import InputError, some
from gpuproof.fleet.devices import Fleet
from gpuproof.fleet.offers import offer_for
from gpuproof.packing.demand import Course as PlannedClass
from gpuproof.packing.demand import Demand
from gpuproof.packing.offered import is_plannable, label_of
from gpuproof.site import Claim
from gpuproof.site.courses import Course, slots_of

MOST_NOTEBOOKS = 10_000


def courses_to_plan(courses: list[Course], slot: str | None) -> list[Course]:
    chosen = courses if slot is None else [each for each in courses if each.slot == " ".join(slot.lower().split())]
    if slot is not None and not chosen:
        known = some(filter(None, slots_of(courses))) or "none"
        raise InputError(f"--slot {slot}: no course in the site file has this slot; its slots: {known}")
    return [course for course in chosen if course.has_gpus]


def demands_by_slot(
    demand: Demand, courses: list[Course], usual: Claim, fleet: Fleet
) -> tuple[dict[str, Demand], list[str]]:
    """Slots take turns on the devices, beside all that the demand file lists. With notes for the administrator."""
    names = {course.name.lower() for course in courses}
    if twice := [each.name for each in demand.workloads if each.name.lower() in names]:
        raise InputError(f"{twice[0]} is both a course and a workload of the demand file; rename one")
    listed = {each.name.lower(): each for each in demand.classes}
    notes = [
        f"{each.name} is also a course, so the demand gives only its memory."
        for key, each in listed.items()
        if key in names
    ]
    notes += [
        f"Each notebook of {course.name} counts as {count}, one for each device, on any nodes."
        for course in courses
        if (count := (course.claim or usual).count) > 1
    ]
    others, demands = [each for key, each in listed.items() if key not in names], {}
    for slot, taught in slots_of(courses).items():
        classes = [
            _as_class(each, each.claim or usual, listed.get(each.name.lower()), demand, fleet) for each in taught
        ]
        title = f"the slot {slot}" if slot else "the courses without a slot"
        demands[title] = demand.model_copy(update={"classes": others + classes})
    return demands or {"": demand}, notes


def _as_class(course: Course, claim: Claim, listed: PlannedClass | None, demand: Demand, fleet: Fleet) -> PlannedClass:
    """A course states no GPU memory, so any device that its claim could get will do."""
    labels = {label_of(fleet, pool) for pool in offer_for(fleet, claim).usable if is_plannable(pool)}
    gpus = [gpu for gpu in demand.gpus if gpu.label in labels]
    if course.students * claim.count > MOST_NOTEBOOKS:
        raise InputError(f"a plan holds at most {MOST_NOTEBOOKS} devices for one course, and {course.name} needs more")
    return PlannedClass(
        name=course.name,
        notebooks=course.students * claim.count,
        memory=listed.memory if listed else min((gpu.bytes // gpu.share for gpu in gpus), default=1 << 20),
        slice=claim.profile,
        gpus=[gpu.label for gpu in gpus],
    )

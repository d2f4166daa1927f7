"""What `doctor` says about each course, and about each slot."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import CheckFailed, InputError, NotVerified, some
from gpuproof.courses.capacity import refusals
from gpuproof.courses.lab_file import read_lab
from gpuproof.courses.placing import Placer
from gpuproof.courses.setup import CourseSetup
from gpuproof.fleet.discovery import discover
from gpuproof.kube.errors import ApiError
from gpuproof.kube.kinds import Object, is_deleting, name_of
from gpuproof.preflight.demands import demand_of_notebooks
from gpuproof.preflight.images import look_for_pull_secrets, pulls_of
from gpuproof.preflight.lines import Line
from gpuproof.preflight.queue import examine_queue
from gpuproof.preflight.quota import examine_quotas
from gpuproof.site.courses import Course, slots_of

DryRun = Callable[[Object, str], Iterator[Line]]  # of a pod, with the noun for its kind


def examine_slots(cluster: Cluster, dry_run: DryRun) -> Iterator[Line]:
    """What is wrong with one course does not keep the others from being looked at."""
    client, site = cluster.client, cluster.site
    for slot, courses in slots_of(site.courses).items():
        setups, lines, short_of_quota = [], list[Line](), set()
        for course in courses:
            with _about(course.name, lines) as found:
                found += _lab(course)
            with _about(course.name, lines) as found:
                setup = CourseSetup.look_up(client, site, course, lambda on: discover(client, site, scheduling=on))
                setups.append(setup)
                found += _volumes(setup)
                found += _images(cluster, setup, dry_run)
            if setups and setups[-1].course is course:
                with _about(course.name, lines) as found:
                    found += _quotas(cluster, setups[-1])
                if any(line.state != "ok" for line in found):
                    short_of_quota.add(setups[-1])
        title, refused = f"the slot {slot}" if slot else "the slot", refusals(client, setups)
        for setup, reasons in refused.items():
            for reason in reasons:
                if reason.is_shared or not (reason.is_of_a_quota and setup in short_of_quota):  # or it is told already
                    with _about(title if reason.is_shared else setup.course.name, lines):
                        raise reason.error
        if len(setups) == len(courses) and not refused:
            with _about(title, lines) as found:
                found.append(_room(setups))
        yield from dict.fromkeys(lines)


@contextmanager
def _about(name: str, lines: list[Line]) -> Iterator[list[Line]]:
    found: list[Line] = []
    try:
        yield found
    except CheckFailed as failure:
        found += [Line("would fail", str(problem)) for problem in failure.problems]
    except (NotVerified, InputError, ApiError) as reason:
        found.append(Line("missing", str(reason)))
    lines += [Line(line.state, f"{name}: {line.text}") for line in found]


def _lab(course: Course) -> Iterator[Line]:
    if course.notebook:
        lab = read_lab(course.notebook)
        yield Line("ok", f"each student would run the {len(lab.cells)} cells of code in {lab.name}")


def _volumes(setup: CourseSetup) -> Iterator[Line]:
    writable = {volume.claim for volume in setup.course.volumes if not volume.read_only}
    for claim in setup.volumes:
        name, modes = name_of(claim), set(claim["spec"].get("accessModes", []))
        phase, is_class = claim.get("status", {}).get("phase", "Pending"), setup.course.students > 1
        if phase == "Lost" or is_deleting(claim):
            yield Line("would fail", f"the volume {name} is {'lost' if phase == 'Lost' else 'being deleted'}")
        elif "ReadWriteOncePod" in modes and is_class:
            yield Line("would fail", f"the volume {name} is ReadWriteOncePod, so only one student can mount it")
        elif name in writable and modes == {"ReadOnlyMany"}:
            yield Line("would fail", f"the volume {name} is ReadOnlyMany, and the course writes to it")
        elif phase != "Bound":
            yield Line("missing", f"the volume {name} is not bound yet, so it holds no data")
        elif is_class and not modes & ({"ReadWriteMany"} if name in writable else {"ReadWriteMany", "ReadOnlyMany"}):
            yield Line("missing", f"the volume {name} is ReadWriteOnce, so students on a second node may not get it")
        else:
            yield Line("ok", f"the volume {name} would be mounted {'writable' if name in writable else 'read-only'}")


def _images(cluster: Cluster, setup: CourseSetup, dry_run: DryRun) -> Iterator[Line]:
    site, platform = setup.site, setup.platform
    if site.notebooks.used_hub:
        yield Line("ok", "its hub profile decides its image, size, variables and volumes; a run compares them")
        return
    if setup.course.namespace:
        yield from look_for_pull_secrets(cluster.client, site)
    for image in platform.images:
        yield pulls_of(image, setup.fleet, site)
        yield from dry_run(setup.trial_pod(image), "notebooks")


def _quotas(cluster: Cluster, setup: CourseSetup) -> Iterator[Line]:
    demand = demand_of_notebooks(setup.platform, setup.placement, setup.site.notebooks.storage_class or "")
    if setup.by_namespace:
        yield from examine_quotas(cluster.client, replace(demand, each=setup.each))
    if setup.site.queue:
        yield from examine_queue(cluster.client, setup.site, setup.fleet, [demand])


def _room(setups: list[CourseSetup]) -> Line:
    students, names = sum(each.course.students for each in setups), some(each.course.name for each in setups)
    if any(not pool.nodes for pool in setups[0].fleet.autoscaled):
        return Line("ok", f"room for the {students} notebooks of {names} is unknown while an autoscaled pool is empty")
    placer = Placer()
    for setup in sorted(setups, key=lambda setup: setup.may_grow):
        placer.place(setup)
    return Line("ok", f"the devices, nodes and quotas have room for the {students} notebooks of {names}")

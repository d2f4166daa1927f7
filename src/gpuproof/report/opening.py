"""How every report opens: plain words for someone who runs no cluster, and what to do, in order."""

import math
import textwrap
from collections import Counter
from typing import NamedTuple

from gpuproof.core.outcome import some
from gpuproof.core.records.courses import CourseRecord
from gpuproof.core.records.launching import LaunchRecord
from gpuproof.core.records.measuring import WorkloadRecord
from gpuproof.report.fleet_map import cards_by_device
from gpuproof.report.phrases import CLASS_CHECK, COURSE_CHECK, count
from gpuproof.report.problems import ProblemGroup, problem_groups, short_names, unverified
from gpuproof.report.results import Check, Results
from gpuproof.report.scope import used_waivers, why_not_whole

COMPUTED = ("wrong-results", "slow-gpu")  # with `device: cpu`, these say nothing of a GPU
NEED_REPAIR = (*COMPUTED, "ecc-errors", "power-brake", "overheating", "pcie-degraded", "xid-error")
TOO_SLOW = ("slow-launch", "slow-controller", "slow-node")
AT_ONCE = 5  # seconds; scale.arrivals_per_second can spread a class over more
TRIED_FIRST = 3
SMALL_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


class Step(NamedTuple):
    """One thing to do."""

    what: str
    how: str
    anchor: str  # of its section in report.html
    nodes: tuple[str, ...] = ()


def opening(results: Results) -> str:
    sentences = [*_what_works(results), *_what_is_wrong(results), _what_is_unknown(results)]
    if waived := len(used_waivers(results)):
        sentences.append(f"{_spelt(waived, 'known fault is', 'known faults are')} accepted for now.")
    if results.verdict == "passed":
        sentences.append(
            f"Nothing {'else ' * bool(waived)}was found wrong{' in what was checked' * bool(why_not_whole(results))}."
        )
    return " ".join(sentence[0].upper() + sentence[1:] for sentence in sentences if sentence)


def steps(results: Results) -> list[Step]:
    found = [
        Step(group.headline, group.advice, f"problem-{index}", tuple(group.first.nodes))
        for index, group in enumerate(problem_groups(results), 1)
        if not (group.first.cause == "leftover" and results.leftovers)
    ]
    if results.leftovers:
        what = f"{count(len(results.leftovers), 'object was', 'objects were')} left behind"
        found.append(Step(what, "remove them with the commands in this report", "leftovers"))
    if results.unfinished:
        found.append(Step("The run did not finish", "remove the reason, which is given above, and run again", "scope"))
    elif gaps := unverified(results):
        found.append(_verify_again(gaps))
    if results.scope.reductions:
        what = f"This is not a whole {results.scope.preset} run"
        found.append(Step(what, "run again without the reductions that the scope lists", "scope"))
    if expired := len(results.scope.waivers_that_are("expired")):
        what = f"{count(expired, 'waiver has', 'waivers have')} expired"
        found.append(Step(what, "renew or remove what has expired in the site file", "waivers"))
    if (unused := len(results.scope.waivers_that_are("unused"))) and not why_not_whole(results):
        what = f"{count(unused, 'waiver was', 'waivers were')} not needed"
        found.append(Step(what, "remove what is unused from the site file", "waivers"))
    return found + _devices_to_watch(results)


def _verify_again(gaps: dict[tuple[str, ...], list[Check]]) -> Step:
    checks = Counter(reason for reasons, alike in gaps.items() for reason in reasons for _ in alike)
    what = f"{count(sum(map(len, gaps.values())), 'check was', 'checks were')} not verified in full"
    why = [
        f"{'the commonest reason' if len(checks) > 1 else 'the reason'}: {textwrap.shorten(short_names(reason), 130)}. "
        for reason, _ in checks.most_common(1)
    ]
    return Step(what, f"{''.join(why)}When that is resolved, use gpuproof run --rerun", "not-verified")


def _what_works(results: Results) -> list[str]:
    if part := _only_part(results):
        return [part]
    sentences = [_the_class(results), _the_courses(results)]
    return sentences if any(sentences) or not results.checks else ["This run did not try a whole class."]


def _the_courses(results: Results) -> str:
    checks = {name: check for check in results.checks if (name := _course_of(check))}
    working = [name for name, check in checks.items() if check.status == "passed" and not check.waived]
    broken = [name for name, check in checks.items() if check.status == "failed"]
    if broken:
        return (
            f"The course {broken[0]} does not work."
            if len(broken) == 1
            else f"{_spelt(len(broken), 'course')} do not work."
        )
    if working and len(working) < len(checks):
        return f"Of {_spelt(len(checks), 'course')}, {_spelt(len(working), 'is', 'are')} known to work."
    if len(working) == 1:
        return f"The course {working[0]} works."
    return f"{_spelt(len(working), 'course')} work." if working else ""


def _course_of(check: Check) -> str:
    """A course that was stopped before its launch has no record."""
    named = [record.name for record in check.records if isinstance(record, CourseRecord)]
    return named[0] if named else check.id.partition(f"{COURSE_CHECK}[")[2].removesuffix("]")


def _only_part(results: Results) -> str:
    scope = results.scope
    if scope.rerun:
        return "This run repeats a part of an earlier one, and does not speak for the whole cluster."
    return f"Only {_names(scope.nodes)} {'was' if len(scope.nodes) == 1 else 'were'} checked." if scope.nodes else ""


def _the_class(results: Results) -> str:
    check = next((check for check in results.checks if check.id == CLASS_CHECK), None)
    if not check or check.status == "not applicable":
        return ""
    launch = next((record for record in check.records if isinstance(record, LaunchRecord)), None)
    size = launch.size if launch else results.scope.class_size
    students = count(size, "student") if size else "the class"
    if check.status == "not verified":
        return f"It is not known whether {students} can start at once."
    if not launch or not launch.ready or "ready" not in launch.phases:
        return f"{students} {'can' if check.status == 'passed' and not check.waived else 'could not'} start at once."
    if launch.ready < launch.size:
        return f"Only {launch.ready} of {students} could start."
    most = "nine in ten" if launch.size >= 10 else "all"
    within = f"{most} are working within {_plainly(launch.phases['ready'].p90)}"
    # On JupyterHub a few notebooks go first, to try the hub, and the class follows.
    due = sorted(member.marks.get("due", 0) for member in launch.members)[TRIED_FIRST:] or [0]
    spread = due[-1] - due[0]
    start = f"can start if they arrive over {_plainly(spread)}" if spread > AT_ONCE else "can start at once"
    if check.status == "passed" and not check.waived:
        return f"{students} {start}; {within}."
    if _causes(check) <= set(TOO_SLOW):
        return f"{students} {start}, but too slowly: {within}."
    return f"The notebooks of {students} started, but not everything worked."


def _causes(check: Check) -> set[str]:
    return {problem.cause for problem in [*check.problems, *(each.problem for each in check.waived)]}


def _plainly(seconds: float) -> str:
    """Rounded up, so that "within" stays true."""
    return f"{max(math.ceil(seconds), 1)} s" if seconds < 120 else f"{math.ceil(seconds / 60)} minutes"


def _what_is_wrong(results: Results) -> list[str]:
    groups, sentences = problem_groups(results), []
    on_gpus = groups if results.scope.device != "cpu" else [each for each in groups if each.first.cause not in COMPUTED]
    repairs = [group for group in on_gpus if group.first.cause in NEED_REPAIR and group.subjects]
    others = [group for group in groups if group not in repairs]
    if any(group.first.cause == "auth-open" for group in others):
        sentences.append("Notebooks can be opened without a login.")
    if repairs:
        cards = cards_by_device(results)
        named = (
            name for group in repairs for each in group.found for name in each.problem.devices or each.problem.subjects
        )
        broken = {cards.get(name, name) for name in named}
        nodes = {node for group in repairs for node in group.first.nodes}
        if broken & nodes:  # they were measured together, so none is singled out
            sentences.append(f"GPUs{_on(repairs)} need repair.")
        else:
            sentences.append(f"{_spelt(len(broken), 'GPU')}{_on(repairs)} need{'s' * (len(broken) == 1)} repair.")
    if others:
        kind = "other problem" if repairs else "problem"
        sentences.append(f"{_spelt(len(others), kind)}{_on(others)} must be fixed.")
    if results.leftovers and not any(group.first.cause == "leftover" for group in others):
        sentences.append("The test could not remove all that it made.")
    return sentences


def _what_is_unknown(results: Results) -> str:
    if results.unfinished:
        return "The run did not finish."
    if gaps := len(results.with_status("not verified")):
        return f"{_spelt(gaps, 'check')} could not be completed."
    if results.verdict == "incomplete":
        return "The run was cut down, so it cannot pass." if results.scope.reductions else "Nothing was verified."
    return ""


def _devices_to_watch(results: Results) -> list[Step]:
    measured = [each for record in results.records(WorkloadRecord) for each in record.measurements]
    slow = {each.device for each in measured if each.judged("slow")}
    found = []
    for is_drift, state in {True: "slower than in earlier runs", False: "close to the slowest speed allowed"}.items():
        nodes = {
            short_names(each.device): each.node
            for each in measured
            if each.device not in slow
            and any((one.judge == "past") == is_drift for one in each.judged("near its bound"))
        }
        if nodes:
            what = f"{some(nodes, 2)} passed, but {'is' if len(nodes) == 1 else 'are'} {state}"
            found.append(Step(what, "compare with the next run", "workloads", tuple(sorted(set(nodes.values())))))
    return found


def _on(groups: list[ProblemGroup]) -> str:
    nodes = sorted({node for group in groups for node in group.first.nodes})
    return f" on {_names(nodes)}" if all(group.first.nodes for group in groups) else ""


def _names(nodes: list[str]) -> str:
    return " and ".join(nodes) if len(nodes) <= 2 else _spelt(len(nodes), "node")


def _spelt(number: int, one: str, many: str = "") -> str:
    words = count(number, one, many).partition(" ")[2]
    return f"{SMALL_NUMBERS[number] if number < len(SMALL_NUMBERS) else number} {words}"

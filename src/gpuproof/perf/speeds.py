"""What a workload's judged figures come to: slow devices, warnings, and figures that nothing can judge."""

from collections import defaultdict

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import Problem, some
from gpuproof.core.records.measuring import REFERENCES, Judge, Measurement
from gpuproof.perf.baselines import why_not_read
from gpuproof.perf.targets import Target, by_card, named, problem_with
from gpuproof.perf.workload_run import WorkloadRun

MOST_LISTED_APART, MOST_DRIFTS = 10, 5


def speed_problems(run: WorkloadRun, journal: Journal) -> list[Problem]:
    figures = run.measurements
    everything = [each for found in figures.values() for each in found]
    _report_unjudged(run, everything, journal)
    _warn(run.workload.name, [each for each in everything if not each.judged("slow")], journal)
    slow = {target: [each for each in found if each.judged("slow")] for target, found in figures.items()}
    slow = {target: found for target, found in slow.items() if found}
    if doubtful := [target for target in slow if target in run.beside_tenants]:
        journal.could_not_verify(
            f"{run.workload.name} is slow on {some((f'{each.name} on {each.node}' for each in doubtful), 3)}, "
            "but other people's slices may be using the card's power; measure again when the node is free",
            (each.node for each in doubtful),
        )
    cards = by_card([target for target in slow if target not in doubtful])
    alike = defaultdict(list)
    for number, card in enumerate(cards):
        alike[card[0].hardware if len(cards) > MOST_LISTED_APART else number].append(card)
    return [_slow(run, group, slow) for group in alike.values()]


def _slow(run: WorkloadRun, cards: list[list[Target]], slow: dict[Target, list[Measurement]]) -> Problem:
    targets, workload = [target for card in cards for target in card], run.workload
    found = [each for target in targets for each in slow[target]]
    worst = {each.figure: each for each in sorted(found, key=lambda each: -each.speed)}
    hardware = some(dict.fromkeys(each.hardware for each in found), 2)
    is_limit = all(judgement.judge == "limit" for each in found for judgement in each.judged("slow"))
    return problem_with(
        targets,
        "slow-node" if workload.scope == "node" else "slow-gpu",
        f"{workload.name} {'misses its limit' if is_limit else 'is slow'} on {some(map(named, cards), 1)}, {hardware}",
        {each.figure: str(worst[each.figure]).removeprefix(f"{each.figure} ") for each in found},
        whole_cards=workload.scope == "card",
    )


def _report_unjudged(run: WorkloadRun, figures: list[Measurement], journal: Journal) -> None:
    """A device's own past does not count, or one that was slow from its first day would pass."""
    name = run.workload.name

    def lacking(*judges: Judge) -> list[str]:
        return sorted({each.hardware for each in figures if not any(j.judge in judges for j in each.judgements)})

    if figures and (gap := why_not_read(run.site.perf.baselines)):
        journal.could_not_verify(gap)
    elif run.site.needs_baselines and (hardware := lacking("baseline", "limit")):
        journal.could_not_verify(
            f"no {name} baseline for {some(hardware)}, and a run on named nodes has too few siblings to judge by; "
            "use gpuproof baseline record on a healthy run of such nodes, and set perf.baselines"
        )
    elif hardware := lacking("baseline", "limit", "siblings", "floor"):
        journal.could_not_verify(
            f"no {name} baseline for {some(hardware)}, and no sibling or published floor; "
            "if this run is healthy, use gpuproof baseline record on it and set perf.baselines"
        )
    elif run.baselines and (hardware := lacking("baseline")):
        journal.note(f"Not compared with a baseline: perf.baselines has no {name} for {some(hardware)}.")


def _warn(name: str, figures: list[Measurement], journal: Journal) -> None:
    if near := _worst_of_each_card(figures, "baseline", "siblings"):
        cards = (f"{where} ({figure} {loss:.0%} slower than the {REFERENCES[by]})" for loss, figure, by, where in near)
        journal.note(f"Warning: {name} passed, but is close to the slowest speed allowed on {some(cards, 2)}.")
    drifted = _worst_of_each_card(figures, "past")
    for loss, figure, _, where in drifted[:MOST_DRIFTS]:
        journal.note(f"Warning: {where} has drifted: {name} {figure} is {loss:.0%} below its earliest healthy runs.")
    if more := drifted[MOST_DRIFTS:]:
        journal.note(
            f"Warning: {name} has drifted on {len(more)} more, by up to {more[0][0]:.0%}; see gpuproof history."
        )


def _worst_of_each_card(figures: list[Measurement], *judges: Judge) -> list[tuple[float, str, Judge, str]]:
    """The loss of speed, the figure, the judge and the place, where one of these judges warns. The worst come first."""
    losses = defaultdict(list)
    for each in figures:
        where = each.node if each.device == each.node else f"{each.card} on {each.node}"
        for one in (one for one in each.judged("near its bound") if one.judge in judges):
            losses[where].append((1 - each.speed / each.flipped(one.reference), each.figure, one.judge, where))
    return sorted(map(max, losses.values()), reverse=True)

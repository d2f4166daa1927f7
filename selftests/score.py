"""Runs every row of the sandbox's fault list, pairs of faults and whole healthy runs, and prints the score."""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gpuproof.sandbox.faults import FAULTS

ROOT = Path(__file__).parents[1]
HEADINGS = {"caught": "Faults caught", "survived": "Nuisances survived", "undecided": "Cannot tell, and says so"}
FOR_THE_AUDIT = {"wasteful-users"}


def pytest_collection_modifyitems(items):
    """In each worker. Properties reach the controller, and marks do not."""
    for item in items:
        for mark in (mark for mark in item.iter_markers() if mark.name in HEADINGS):
            (names,) = [mark.args] if mark.args else item.callspec.params.values()
            item.user_properties += [(mark.name, name) for name in ([names] if isinstance(names, str) else names)]


class Tally:
    def __init__(self):
        self.rows = {}

    def pytest_runtest_logreport(self, report):
        for row in map(tuple, report.user_properties):
            self.rows[row] = self.rows.get(row, True) and report.passed


def healthy_run(folder):
    from selftests.harness import run  # not before pytest has rewritten its assertions

    outcome = run(folder, "--sandbox", "--fleet=small", "-n2")
    print(f"a healthy run ended with status {outcome.status}", outcome.output if outcome.status else "", flush=True)
    return outcome.status == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--healthy-runs", type=int, default=10)
    parser.add_argument("--pairs", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0, help="of the pairs")
    options = parser.parse_args()
    count, tally = options.healthy_runs, Tally()
    selection = ["-m", " or ".join(HEADINGS), str(ROOT / "selftests/cluster")]
    pytest.main(
        [
            "-c",
            str(ROOT / "selftests/pytest.ini"),
            "-p",
            "selftests.score",
            "-q",
            "-n4",
            "--dist=worksteal",
            *selection,
        ],
        [tally],
    )
    from selftests import pairs  # not before pytest has rewritten the harness's assertions

    drawn = pairs.draw(options.pairs, options.seed)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        named = list(pool.map(lambda pair: pairs.both_are_named(pair, Path(folder, "+".join(pair))), drawn))
        passed = list(pool.map(healthy_run, (Path(folder, str(number)) for number in range(count))))

    for kind, heading in HEADINGS.items():
        rows = {name: held for (each, name), held in tally.rows.items() if each == kind}
        missed = "".join(f"; not {name}" for name, held in rows.items() if not held)
        print(f"{heading}: {sum(rows.values())} of {len(rows)}{missed}")
    print(f"Pairs of faults with both causes named: {sum(named)} of {len(drawn)}")
    print(f"False alarms: {passed.count(False)} in {count} healthy runs")
    if untried := FAULTS.keys() - FOR_THE_AUDIT - {name for _, name in tally.rows}:
        print(f"Not tried: {', '.join(sorted(untried))}")
    return int(bool(untried) or not all([*tally.rows.values(), *named, *passed]))


if __name__ == "__main__":
    sys.exit(main())

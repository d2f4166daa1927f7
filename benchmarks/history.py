"""What a year of nightly runs of 256 devices costs to read. The runs are made up, with every workload on every GPU."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

NIGHTS = 365
FIGURES = {
    "wide-deep": ("training",),
    "memory-bandwidth": ("copy",),
    "host-bandwidth": ("to_device", "to_host"),
    "burn": ("sustained",),
}


def write_a_year(folder):
    """Whole cards, which have more lines than slices do. One fades, nodes are busy, and failures come and go."""
    from gpuproof.core.outcome import Problem
    from gpuproof.history.past import RecordedPast
    from gpuproof.report.results import Check
    from selftests.unit.made_up_runs import Nights, whole

    nights = Nights(whole(nodes=32, cards=8), length=NIGHTS, noise=0.01)
    nodes = sorted({gpu.node for gpu in nights.gpus})
    for night in range(NIGHTS):
        nights.gpus[0].speed = 102 - 9 * night / NIGHTS
        nights.drivers = dict.fromkeys(nodes, f"580.{night // 90}")
        nights.figures = ("fp32", "tf32", "fp16", "bf16")
        busy, broken = nights.random.choice(nodes), nights.random.choice(nodes)
        problems = [Problem("driver-skew", "the driver differs", nodes=[broken])] * (night % 5 == 0)
        others = [Check(id=f"check-{number}", title=f"Check {number}.", status="passed") for number in range(35)]
        results = nights.run(busy=[busy], problems=problems, checks=others, judged_by_the_past=False)
        free = [gpu for gpu in nights.gpus if gpu.node != busy]
        for name, figures in FIGURES.items():
            nights.figures = figures
            results.checks.append(nights.workload(free, {}, RecordedPast([]), name=name, check=name))
        results.verdict = results.judge()
        (folder / f"{night:03}").mkdir(parents=True)
        (folder / f"{night:03}" / "results.json").write_text(results.model_dump_json(indent=1))
        nights.results[-1] = None


def cost_of(folder):
    """CPU seconds and peak megabytes."""
    command = subprocess.Popen([sys.executable, "-m", "gpuproof", "history", folder], stdout=subprocess.PIPE, text=True)
    output = command.stdout.read()
    _, status, used = os.wait4(command.pid, 0)
    assert status == 0
    assert "Skipped" not in output
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def history():
    with tempfile.TemporaryDirectory() as name:
        year, fifth = Path(name, "year"), Path(name, "fifth")
        subprocess.run([sys.executable, "-m", __name__, year], check=True)  # so that its memory is not ours
        fifth.mkdir()
        for run in sorted(year.iterdir())[: NIGHTS // 5]:
            (fifth / run.name).symlink_to(run)
        size = sum(file.stat().st_size for file in year.glob("*/results.json"))
        (few_seconds, _), (seconds, megabytes) = cost_of(fifth), cost_of(year)
        page = (year / "history.html").stat().st_size
    print(f"{NIGHTS} runs, {size / 1e6:.0f} MB: {seconds:.1f} s of CPU time. A fifth of them: {few_seconds:.1f} s")
    yield "CPU time for a year of runs, over that for a fifth of them", seconds / few_seconds, 6
    yield "the memory for a year, MB", megabytes, 500
    yield "the page of a year, MB", page / 1e6, 5


if __name__ == "__main__":
    write_a_year(Path(sys.argv[1]))

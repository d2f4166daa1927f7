"""Runs the suite on one simulated night after another. It is an ordinary run, whose date is set back afterwards."""

import asyncio
import datetime
import signal
import sys
import tempfile
from asyncio.subprocess import PIPE, STDOUT
from pathlib import Path

from gpuproof.core.outcome import InputError
from gpuproof.core.records.measuring import WorkloadRecord
from gpuproof.report.folder import write_results
from gpuproof.report.results import Results, load_results
from gpuproof.sandbox.errors import SandboxError
from gpuproof.sandbox.fortnight import EVENTS, world_on
from gpuproof.sandbox.local_cluster import LocalCluster
from gpuproof.sandbox.server import serve
from gpuproof.sandbox.world.settings import World

CHECKS = (
    "tests/functional/test_inventory.py",
    "tests/functional/test_gpu_nodes.py::test_drivers_are_as_expected",
    "tests/perf/test_workloads.py::test_matmul_is_right_and_fast",
)


def run_nights(folder: Path, nights: int) -> None:
    """The last night is today."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise InputError(f"{folder} is not empty; simulated nights need a folder of their own")
    except OSError as error:
        raise InputError(f"cannot write into {folder}: {error.strerror}") from None
    today, done = datetime.datetime.now(datetime.UTC), list[int]()

    def world(night: int) -> World:
        made = world_on(night)
        made.site["history"] = str(folder)
        return made

    async def one_after_another(cluster: LocalCluster) -> None:
        for night in range(1, nights + 1):
            if night > 1:
                await cluster.switch_to(world(night))
            out = folder / f"night-{night:02}"
            results = await _run(Path(scratch, "site.yaml"), out)
            _set_back(results, night, today - datetime.timedelta(days=nights - night))
            write_results(out, results)
            print(_describe(night, results), flush=True)
            done.append(night)

    print(f"Starting the sandbox, a simulated cluster on this machine, for {nights} nights", flush=True)
    with tempfile.TemporaryDirectory(prefix="gpuproof-") as scratch:
        serve(world(1), Path(scratch), control=one_after_another)
    if len(done) < nights:  # the sandbox takes Ctrl-C for itself
        raise KeyboardInterrupt
    print()


async def _run(site: Path, out: Path) -> Results:
    command = ["-P", "-m", "gpuproof", "run", "--site", str(site), "--out", str(out), "-p", "no:cacheprovider", *CHECKS]
    process = await asyncio.create_subprocess_exec(
        sys.executable, *command, cwd=site.parent, stdout=PIPE, stderr=STDOUT
    )
    try:
        output = (await process.communicate())[0].decode(errors="replace")
    finally:
        if process.returncode is None:  # its cluster is going, so it has nothing to clean up
            process.send_signal(signal.SIGKILL)
            await process.wait()
    if not (out / "results.json").exists() or (results := load_results(out)).unfinished:
        raise SandboxError(f"the run of {out.name} did not finish:\n{output}")
    return results


def _set_back(results: Results, night: int, date: datetime.datetime) -> None:
    results.notes.append(f"Simulated night {night}. Its date is made up; it really started at {results.started}.")
    results.started = date.isoformat(timespec="seconds")


def _describe(night: int, results: Results) -> str:
    matmul = next(iter(results.records(WorkloadRecord)), None)
    covered = f"{matmul.covered} of {matmul.offered} devices measured" if matmul else "no device measured"
    lines = [f"Night {night:<3}{results.verdict:<12}{covered}" + (f"; {EVENTS[night]}" if night in EVENTS else "")]
    for check in results.checks:
        lines += [f"{each.cause} on {', '.join(each.nodes)}" for each in check.problems]
        lines += [note for note in check.notes if note.startswith("Warning") and not check.problems]
    return ("\n" + " " * 9).join(lines)

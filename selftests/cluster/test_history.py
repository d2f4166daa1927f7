"""The documented command, for as many nights as CI can afford. Unit tests take the rest of the fortnight."""

from gpuproof.core.records.measuring import WorkloadRecord
from gpuproof.report.results import load_results
from selftests.harness import gpuproof


def test_three_nights_on_a_half_busy_fleet_cover_every_device(tmp_path):
    done = gpuproof("sandbox", "history", "--dir", tmp_path, "--nights", 3)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "History of sandbox (simulated): 3 runs" in done.stdout
    assert "Every device was verified within the last 2 days (18 in all)." in done.stdout
    assert "Simulated cluster." in (tmp_path / "history.html").read_text()
    for earlier, folder in enumerate(sorted(tmp_path.glob("night-*"))):
        results = load_results(folder)
        assert (results.verdict, results.records(WorkloadRecord)[0].covered) == ("incomplete", 9)
        assert "Its date is made up" in results.notes[-1]
        assert any(note.startswith(f"History: {earlier} earlier run") for note in results.checks[-1].notes)

"""The wheel, used from a folder that has a conflicting pytest set-up of its own."""

import os
import subprocess
import sys
import zipfile

from packaging.metadata import Metadata

from selftests.harness import ONE_NOTEBOOK, ROOT, run


def test_the_wheel_does_the_same_job(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
    package, details = sorted((tmp_path / "installed").iterdir())
    assert package.name == "gpuproof"
    required = Metadata.from_email((details / "METADATA").read_text()).requires_dist
    assert [str(each.marker) for each in required if each.name == "torch"] == ['extra == "sandbox"']

    elsewhere = tmp_path / "elsewhere"
    for name in ("conftest.py", "tests/test_theirs.py", "fixtures/__init__.py"):
        (elsewhere / name).parent.mkdir(exist_ok=True)
        (elsewhere / name).write_text("raise SystemExit('the wrong files were loaded')")
    options = {"cwd": elsewhere, "env": os.environ | {"PYTHONPATH": str(package.parent)}}
    (package / "suite/tests/perf/test_mark.py").write_text("def test_only_in_the_wheel(site): assert site.simulated")
    outcome = run(
        tmp_path / "out", "--sandbox", "--fleet=small", "-n2", ONE_NOTEBOOK, "tests/perf/test_mark.py", **options
    )

    ran = [check["id"] for check in outcome.expect("passed").results["checks"]]
    assert ran == [ONE_NOTEBOOK, "tests/perf/test_mark.py::test_only_in_the_wheel"]

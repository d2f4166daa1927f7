"""Several payloads in one real interpreter."""

import json
import subprocess
import sys

from gpuproof.payload.protocol import BEGUN_PREFIX, REPLY_PREFIX, WORKED_PREFIX
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import read_result
from selftests.payloads import on_each_device


@on_each_device
def test_payloads_follow_each_other_until_one_fails(device):
    small = {"device": device, "size": 128, "products": 1}
    asked = [("matmul", small), ("burn", small | {"seconds": 0.2}), ("matmul", {"no_such": 1}), ("matmul", small)]
    requests = [json.dumps({"number": n, "name": name, "parameters": each}) for n, (name, each) in enumerate(asked)]
    session = Payload("session")
    lines = "\n".join([session.bundle, session.request, *requests, "\n"])
    done = subprocess.run(session.from_stdin(sys.executable), input=lines, capture_output=True, text=True)
    _, matmul, burn, crash = done.stdout.split(BEGUN_PREFIX)

    assert read_result("matmul", matmul)["figures"]["fp32"]["value"] > 0
    assert read_result("burn", burn)["figures"]["sustained"]["value"] > 0
    assert ("payload-crashed" in crash, done.returncode, done.stdout.count(WORKED_PREFIX)) == (True, 1, 2)
    points = [json.loads(line.removeprefix(REPLY_PREFIX)) for line in burn.split("\n") if REPLY_PREFIX in line]
    assert 1 <= len(points) <= 61
    assert all(point["tflops"] > 0 for point in points)

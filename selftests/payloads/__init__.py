"""The payloads on a real device: CUDA where there is one, and always the CPU. These need nothing of the runner's."""

import subprocess
import sys

import pytest
import torch

from gpuproof.workloads.results import read_result

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
on_each_device = pytest.mark.parametrize("device", DEVICES)
needs_cuda = pytest.mark.skipif("cuda" not in DEVICES, reason="needs a GPU")


def shipped(payload, *flags, more_input="", **options):
    """As a pod gets it. With -S the interpreter has no installed package at all."""
    python, *arguments = payload.from_stdin(sys.executable)
    stdin = f"{payload.bundle}\n{payload.request}\n{more_input}"
    done = subprocess.run([python, *flags, *arguments], input=stdin, capture_output=True, text=True, **options)
    return read_result(payload.name, done.stdout, done.stderr, done.returncode)

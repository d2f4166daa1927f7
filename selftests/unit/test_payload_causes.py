"""Causes that a payload gives for trouble that the sandbox does not have."""

import pytest
import torch

from gpuproof.payload import main
from gpuproof.payload.protocol import PayloadError
from gpuproof.payload.saved_file import FILE
from gpuproof.workloads.results import read_result


@pytest.fixture
def failure_of(capsys):
    def run(name, **parameters):
        status = main.run(name, parameters)
        with pytest.raises(PayloadError) as failure:
            read_result(name, *capsys.readouterr(), status)
        return failure.value

    return run


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("CUDA error: CUDA driver version is insufficient for CUDA runtime version", "driver-too-old"),
        ("Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized", "no-fabric-manager"),
    ],
)
def test_an_error_of_the_first_cuda_call_is_named(message, cause, failure_of, monkeypatch):
    """As under PYTORCH_NVML_BASED_CUDA_CHECK, where torch finds a device without starting CUDA."""

    def start_cuda(*_):
        raise RuntimeError(message)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", start_cuda)
    failure = failure_of("matmul", device="cuda")

    assert (failure.cause, message in str(failure)) == (cause, True)


def test_a_full_volume(failure_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FILE.symlink_to("/dev/full")
    failure = failure_of("saved-file", write="text")

    assert (failure.cause, "No space left" in str(failure)) == ("volume-write", True)


def test_a_data_set_that_is_a_web_page(failure_of, tmp_path):
    (tmp_path / "adult.data").write_text("<html>404 Not Found</html>")
    failure = failure_of("wide-deep", device="cpu", batch=128, epochs=1, width=32, adult_folder=str(tmp_path))

    assert (failure.cause, "adult.data, line 1" in str(failure)) == ("bad-data", True)

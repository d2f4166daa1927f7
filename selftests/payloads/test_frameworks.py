"""The probe in images without torch. TensorFlow and JAX are stand-ins here, with the few calls that it makes."""

import os
import sys
from contextlib import nullcontext
from importlib.machinery import ModuleSpec
from types import SimpleNamespace as Names

import numpy
import pytest

from gpuproof.payload import mounted, probe
from gpuproof.payload.protocol import PayloadError


def tensorflow(gpus=1, used="GPU", error=0):
    def matmul(left, right):
        return Names(numpy=lambda: left @ right + error, backing_device=used)

    return Names(
        config=Names(list_logical_devices=lambda kind: [Names(name=kind)] * gpus, set_soft_device_placement=bool),
        test=Names(is_built_with_cuda=lambda: False),
        DeviceSpec=Names(from_string=lambda name: Names(device_type=name)),
        device=nullcontext,
        constant=numpy.array,
        matmul=matmul,
    )


def jax(gpus=1, used="gpu", error=0):
    class Array(numpy.ndarray):
        def devices(self):
            return {"gpu"}

    def devices(kind):
        if not gpus:
            raise RuntimeError(
                "Unknown backend: 'gpu' requested, but no platforms that are instances of gpu are present"
            )
        return [kind] * gpus

    return Names(
        devices=devices,
        default_backend=lambda: used,
        device_put=lambda array, device: array.view(Array),
        device_get=lambda array: array + error,
    )


@pytest.fixture
def image_with(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(probe, "visible_devices", lambda: [{"uuid": "GPU-1"}])

    def install(**modules):
        for name in probe.PRODUCTS:
            if module := modules.get(name):
                module.__spec__, module.__version__ = ModuleSpec(name, None, origin="installed"), "1.0"
            monkeypatch.setitem(sys.modules, name, module)

    return install


@pytest.mark.parametrize("framework", [tensorflow, jax])
def test_an_images_own_framework_computes_on_the_gpu(framework, image_with):
    image_with(**{framework.__name__: framework()})

    assert probe.run()["computed_on"] == {"type": "cuda", framework.__name__: "1.0"}


@pytest.mark.parametrize("framework", [tensorflow, jax])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"gpus": 0}, "no-cuda"),
        ({"used": "CPU"}, "no-cuda"),
        ({"error": 1}, "wrong-results"),
        ({"gpus": 2}, "wrong-devices"),
    ],
)
def test_a_quiet_fall_back_to_the_cpu_or_a_wrong_answer_fails(framework, fault, cause, image_with):
    image_with(**{framework.__name__: framework(**fault)})
    with pytest.raises(PayloadError) as failure:
        probe.run()

    assert failure.value.cause == cause


def test_another_framework_cannot_stand_in_for_the_courses_own(image_with):
    image_with(tensorflow=tensorflow())
    with pytest.raises(PayloadError, match="jax is not installed") as failure:
        probe.run(frameworks=["jax"])

    assert failure.value.cause == "no-framework"


@pytest.mark.parametrize(
    ("configured", "variable", "used"), [("", "", "tensorflow"), ("jax", "", "jax"), ("tensorflow", "jax", "jax")]
)
def test_keras_stands_for_its_backend(configured, variable, used, image_with, tmp_path):
    image_with(tensorflow=tensorflow(), jax=jax())
    os.environ |= {"KERAS_HOME": str(tmp_path), "KERAS_BACKEND": variable}
    if configured:
        (tmp_path / "keras.json").write_text(f'{{"backend": "{configured}"}}')

    assert probe.run(frameworks=["keras"])["computed_on"] == {"type": "cuda", used: "1.0"}


def test_a_volume_that_cannot_be_listed_is_named(tmp_path):
    assert mounted.run({str(tmp_path): False}) == {"empty": [str(tmp_path)]}
    with pytest.raises(PayloadError, match=r"cannot list .*absent") as failure:
        mounted.run({str(tmp_path / "absent"): True})

    assert failure.value.cause == "volume-unreadable"

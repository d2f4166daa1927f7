"""Makes CPU tensors behave as CUDA tensors: they report their device, refuse to mix, and advance its clock."""

import time
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from gpuproof.sandbox.shim.clock import DeviceClock
from gpuproof.sandbox.world.hardware import Device

aten = torch.ops.aten
PRODUCTS = {aten.mm, aten.addmm, aten.bmm}
ACCEPT_HOST_TENSORS = {aten.copy_, aten.index, aten.index_put_, aten._has_compatible_shallow_copy_type}
HALF = (torch.float16, torch.bfloat16)


def device_index(tensor: torch.Tensor) -> int | None:
    """The mark is on the storage, so that views and parameters share it."""
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "simulated_device", None)


def _place(tensor: torch.Tensor, index: int | None) -> torch.Tensor:
    with torch._C.DisableTorchFunction():
        tensor.untyped_storage().simulated_device = index  # type: ignore[attr-defined]
    return tensor


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)


class Placement(TorchFunctionMode):
    """Answers the Python calls that name or ask for a device."""

    def __init__(self, devices: list[Device]) -> None:
        super().__init__()
        self._devices = devices

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name == "__get__" and func.__self__.__name__ in ("device", "is_cuda"):
            index = device_index(args[0])
            if index is not None:
                return True if func.__self__.__name__ == "is_cuda" else torch.device("cuda", index)
        elif name in ("to", "cpu", "cuda"):
            return self._move(name, args[0], args[1:], kwargs)
        elif name == "numpy" and device_index(args[0]) is not None:
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        elif kwargs.get("device") is not None and name != "_parse_to":
            index = self._index(torch.device(kwargs["device"]))
            if index is not None and name == "empty":
                return _place(self._allocate(self._devices[index], args, kwargs), index)
            return _place(func(*args, **{**kwargs, "device": "cpu"}), index)
        elif name == "pin_memory":
            return args[0]
        return func(*args, **kwargs)

    def _allocate(self, device: Device, args: Any, kwargs: Any) -> torch.Tensor:
        wanted = torch.empty(*args, **{**kwargs, "device": "meta"})
        if wanted.nbytes <= (device.memory_mib - device.held_mib) << 20:
            return torch.empty(*args, **{**kwargs, "device": "cpu"})
        if device.memory_is_unbounded:  # one element stands for memory that this machine may not have
            return torch.empty((), dtype=wanted.dtype).expand(wanted.shape)
        if device.profile:
            raise RuntimeError('NVML_SUCCESS == r INTERNAL ASSERT FAILED at "c10/cuda/CUDACachingAllocator.cpp"')
        raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {wanted.nbytes / 2**30:.2f} GiB")

    def _move(self, method: str, tensor: torch.Tensor, args: Any, kwargs: Any) -> torch.Tensor:
        copy = kwargs.pop("copy", False)
        if method != "to":
            device, dtype = torch.device(method), None
        elif args and isinstance(args[0], torch.Tensor):
            index = device_index(args[0])
            device, dtype = torch.device("cpu" if index is None else f"cuda:{index}"), args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        index = self._index(device) if device else device_index(tensor)
        return _place(tensor.to(dtype=dtype or tensor.dtype, copy=copy or index != device_index(tensor)), index)

    def _index(self, device: torch.device) -> int | None:
        if device.type != "cuda":
            return None
        if not self._devices:
            raise RuntimeError("No CUDA GPUs are available")
        if self._devices[0].misses_its_mps_daemon:  # the daemon holds the GPU in exclusive mode
            raise RuntimeError("CUDA error: all CUDA-capable devices are busy or unavailable")
        if (device.index or 0) >= len(self._devices):
            raise RuntimeError("CUDA error: invalid device ordinal")
        return device.index or 0


class Execution(TorchDispatchMode):
    """Sees every operator, backward ones too, and charges those on device tensors to the device."""

    def __init__(self, clocks: list[DeviceClock]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._clocks = clocks

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or torch would import its compiler at the first operator, which takes as long as importing torch."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return self._run(func, args, kwargs or {})

    def _run(self, func: Any, args: Any, kwargs: Any) -> Any:
        inputs = list(_tensors([*args, *kwargs.values()]))
        places = [device_index(tensor) for tensor in inputs]
        index = next((place for place in places if place is not None), None)
        operator = func.overloadpacket
        if index is None or func.is_view:
            return func(*args, **kwargs)
        mixed = any(place != index and tensor.dim() for tensor, place in zip(inputs, places, strict=True))
        if mixed and operator not in ACCEPT_HOST_TENSORS:
            raise RuntimeError(f"Expected all tensors to be on the same device, but {func} got at least two devices")

        began, cpu_before = time.monotonic(), time.thread_time()
        result = _half_product(args, kwargs) if operator is aten.mm and args[0].dtype in HALF else func(*args, **kwargs)
        outputs = list(_tensors(result))
        if operator is not aten.copy_:
            for tensor in outputs:
                _place(tensor, index)
        clock = self._clocks[index]
        if operator in PRODUCTS and clock.device.miscalculates:
            outputs[0].view(-1)[0] += 0.5
        if operator is aten.copy_ and mixed:
            clock.transfer(inputs[0].nbytes)
        else:
            flops = 2 * outputs[0].numel() * args[-1].shape[-2] if operator in PRODUCTS else 0
            touched = inputs if operator is aten.copy_ else inputs + outputs
            clock.advance(flops, _precision(inputs[0]), sum(tensor.nbytes for tensor in touched))
        clock.computed(time.monotonic() - began, time.thread_time() - cpu_before)
        return result


def _half_product(args: Any, kwargs: Any) -> Any:
    """Tensor cores accumulate in fp32. Doing the same is also far quicker than a CPU's 16-bit product."""
    product = torch.mm(args[0].float(), args[1].float()).to(args[0].dtype)
    return kwargs["out"].copy_(product) if "out" in kwargs else product


def _precision(tensor: torch.Tensor) -> str:
    if tensor.dtype in HALF:
        return "half"
    return "tf32" if torch.backends.cuda.matmul.allow_tf32 else "fp32"

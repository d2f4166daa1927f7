import pytest
import torch

from gpuproof.payload import copying, host_bandwidth, memory_bandwidth, memory_fill, overreach
from gpuproof.payload.protocol import PayloadError
from selftests.payloads import needs_cuda, on_each_device


@on_each_device
@pytest.mark.parametrize("payload", [memory_bandwidth, host_bandwidth])
def test_a_copy_that_did_not_happen_has_no_speed(device, payload, monkeypatch):
    result = payload.run(device, mebibytes=2, copies=2, repeats=2)
    assert result["computed_on"]["type"] == device
    assert min(figure["value"] for figure in result["figures"].values()) > 0

    monkeypatch.setattr(copying, "seconds_for", lambda work, _: 1.0)
    with pytest.raises(PayloadError, match="words changed"):
        payload.run(device, mebibytes=2)


@on_each_device
def test_memory_fill_verifies_what_it_was_asked_to(device):
    assert memory_fill.run(device, mebibytes=16)["verified_mebibytes"] == 12


@on_each_device
def test_two_addresses_on_one_cell_are_caught(device, monkeypatch):
    one_block = torch.empty(1 << 19, dtype=torch.int64, device=device)
    monkeypatch.setattr(torch, "empty_like", lambda _: one_block)

    with pytest.raises(PayloadError, match="read back differently"):
        memory_fill.run(device, mebibytes=16)


@on_each_device
@pytest.mark.parametrize("stuck_at", [0, 1])
def test_one_stuck_bit_is_caught(device, stuck_at, monkeypatch):
    xor, cells = torch.Tensor.bitwise_xor_, []

    def read_through_a_stuck_bit(block, key):
        cells.append(block.data_ptr())
        if block.data_ptr() == cells[0] and cells.count(cells[0]) % 2 == 0:
            block[5] = (block[5] & ~8) | (8 * stuck_at)
        return xor(block, key)

    monkeypatch.setattr(torch.Tensor, "bitwise_xor_", read_through_a_stuck_bit)
    with pytest.raises(PayloadError, match=r"^1 words"):
        memory_fill.run(device, mebibytes=16)


@needs_cuda
def test_overreach_tells_a_grant_from_a_refusal():
    modest = overreach.run(64)

    assert modest["granted"]
    assert not overreach.run(modest["total_mebibytes"] + 1024)["granted"]

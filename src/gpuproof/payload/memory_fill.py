"""Fills device memory and reads it back. Every word differs, so that two addresses on one cell are caught too."""

from __future__ import annotations

import torch

from .compute import MEBIBYTE, describe, open_device
from .copying import WORD_BYTES, random_words
from .protocol import Json, PayloadError

SHARE_OF_FREE = 0.9
BLOCK_MEBIBYTES = 64
HOST_MEBIBYTES = 256
ODD = 0x9E3779B97F4A7C15 >> 1 | 1


def run(device: str = "cuda", mebibytes: int | None = None) -> Json:
    target = open_device(device)
    free = torch.cuda.mem_get_info(target)[0] // MEBIBYTE if target.type == "cuda" else None
    wanted = min(int(free * SHARE_OF_FREE), mebibytes or free) if free else mebibytes or HOST_MEBIBYTES
    block_mebibytes = max(min(BLOCK_MEBIBYTES, wanted // 4), 1)
    pattern = random_words(block_mebibytes * MEBIBYTE, target)
    blocks = [torch.empty_like(pattern) for _ in range(max(wanted // block_mebibytes - 1, 1))]
    keys = [(number + 1) * ODD % (1 << 63) for number in range(len(blocks))]
    for inverted in (0, -1):  # each bit holds a 0 in one pass and a 1 in the other
        for block, key in zip(blocks, keys):
            block.copy_(pattern).bitwise_xor_(key ^ inverted)
        wrong = sum(int((block.bitwise_xor_(key ^ inverted) != pattern).sum()) for block, key in zip(blocks, keys))
        if wrong:
            raise PayloadError("wrong-results", f"{wrong} words of device memory read back differently")
    verified = len(blocks) * pattern.numel() * WORD_BYTES // MEBIBYTE
    return {"computed_on": describe(pattern), "figures": {}, "verified_mebibytes": verified, "free_mebibytes": free}

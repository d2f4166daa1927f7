"""Asks for more device memory than the pod should have, without touching it."""

from __future__ import annotations

import torch

from .compute import MEBIBYTE, describe, open_device
from .errors import cause_of
from .protocol import Json


def run(mebibytes: int) -> Json:
    target = open_device("cuda")
    token = torch.zeros(1, device=target)
    try:
        torch.empty(mebibytes * MEBIBYTE, dtype=torch.uint8, device=target)
        granted = True
    except RuntimeError as error:
        if cause_of(error) != "device-memory":
            raise
        granted = False
    total = torch.cuda.mem_get_info(target)[1] // MEBIBYTE
    return {"computed_on": describe(token), "granted": granted, "total_mebibytes": total}

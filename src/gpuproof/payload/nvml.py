"""The devices that NVML shows inside this container."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Callable

import pynvml

from .protocol import Json, PayloadError


def visible_devices(*, with_bare_cards: bool = False) -> list[Json]:
    """Whole GPUs and MIG slices. A partitioned card counts only through its visible slices, unless asked for."""
    try:
        pynvml.nvmlInit()
        cards = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
        return [_describe(handle, card) for card in cards for handle in _usable_parts(card) or [card] * with_bare_cards]
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
        return []
    except pynvml.NVMLError as error:
        raise PayloadError("nvml-error", f"NVML failed: {error}") from error


def visible_cards() -> list[Any]:
    """The handles of the cards that this container has the whole or a slice of."""
    cards = {device["card_uuid"] for device in visible_devices()}
    if not cards:
        return []
    handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
    return [handle for handle in handles if pynvml.nvmlDeviceGetUUID(handle) in cards]


def own_card() -> Any:
    cards = visible_cards()
    if len(cards) != 1:
        raise PayloadError("nvml-error", f"NVML shows {len(cards)} cards, where one was expected")
    return cards[0]


def slot_of(card: Any) -> Json:
    """The best PCIe link that the card and its slot allow together."""
    return {
        "slot_generation": reading("nvmlDeviceGetMaxPcieLinkGeneration", card) or None,
        "slot_width": reading("nvmlDeviceGetMaxPcieLinkWidth", card) or None,
    }


def own_slot() -> Json:
    """Empty where NVML cannot tell, as outside a pod on a machine with several cards."""
    try:
        return slot_of(own_card())
    except PayloadError:
        return {}


def has_no_memory_of_its_own(card: Any) -> bool:
    """NVML has no memory figure for a GPU that uses the host's. For a partitioned card it only hides the figure."""
    return not _is_partitioned(card) and reading("nvmlDeviceGetMemoryInfo", card) is None


def reading(function: str, *arguments: Any) -> Any:
    """None where this card, driver or slice does not offer it."""
    try:
        return getattr(pynvml, function)(*arguments)
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_NoPermission, pynvml.NVMLError_FunctionNotFound):
        return None
    except pynvml.NVMLError as error:
        raise PayloadError("nvml-error", f"NVML failed in {function}: {error}") from error


def _is_partitioned(card: Any) -> bool:
    try:
        return bool(pynvml.nvmlDeviceGetMigMode(card)[0] == pynvml.NVML_DEVICE_MIG_ENABLE)
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound):
        return False


def _usable_parts(card: Any) -> list[Any]:
    if not _is_partitioned(card):
        return [card]
    slices = []
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
        try:
            slices.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index))
        except (pynvml.NVMLError_NotFound, pynvml.NVMLError_NoPermission):
            continue  # an empty place, or someone else's slice
    return slices


def _describe(handle: Any, card: Any) -> Json:
    return {
        "uuid": pynvml.nvmlDeviceGetUUID(handle),
        "name": pynvml.nvmlDeviceGetName(handle),
        "card_uuid": pynvml.nvmlDeviceGetUUID(card),
        "driver": pynvml.nvmlSystemGetDriverVersion(),
        **_for_a_ticket(card),
    }


def _for_a_ticket(card: Any) -> Json:
    """Whatever NVML tells. These only describe the card, so no error in reading them counts."""
    readers: dict[str, Callable[[], Any]] = {
        "card_name": lambda: pynvml.nvmlDeviceGetName(card),
        "pci_address": lambda: pynvml.nvmlDeviceGetPciInfo(card).busId,
        "serial": lambda: pynvml.nvmlDeviceGetSerial(card),
        "vbios": lambda: pynvml.nvmlDeviceGetVbiosVersion(card),
    }
    facts = {}
    for key, read in readers.items():
        with suppress(pynvml.NVMLError, UnicodeError):
            fact = read()
            facts[key] = fact.decode() if isinstance(fact, bytes) else fact
    return facts

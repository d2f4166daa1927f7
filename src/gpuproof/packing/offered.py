"""The devices that a cluster offers now, as GPUs to plan on."""

from collections import Counter

from gpuproof.fleet.devices import WHOLE, Fleet, Pool
from gpuproof.kube.kinds import labels_of
from gpuproof.packing.demand import Gpu, product_name
from gpuproof.packing.hardware import KNOWN


def is_plannable(pool: Pool) -> bool:
    """MPS caps each replica's compute and memory, as unknown sharing may, and the planners do not model that."""
    return pool.is_intended and pool.kind.sharing in ("none", "time-slicing") and bool(pool.kind.model)


def replicas_per_device(fleet: Fleet, pool: Pool) -> int:
    return 1 if pool.kind.is_exclusive else max(_label(fleet, pool, "replicas"), pool.replicas)


def label_of(fleet: Fleet, pool: Pool) -> str:
    """Of the type that the pool's devices count as."""
    return Gpu.model_construct(
        name=product_name(pool.kind.model), price=1, slice=pool.kind.profile, share=replicas_per_device(fleet, pool)
    ).label


def gpus_on_offer(fleet: Fleet, listed: list[Gpu]) -> tuple[list[Gpu], list[str]]:
    """With notes for the administrator. `listed` supplies only prices, and the memory of GPUs that we do not know."""
    cards = {gpu.name.lower(): gpu for gpu in listed if gpu.slice == WHOLE}
    types: dict[str, Gpu] = {}
    stock: Counter[str] = Counter()
    notes = []
    for pool in (pool for pool in fleet.pools if pool.is_intended):
        kind, card = pool.kind, cards.get(pool.kind.model.lower())
        memory = _memory(fleet, pool) or (card.memory if card and kind.profile == WHOLE else None)
        if pool.obstacle or not is_plannable(pool) or not memory:
            reason = "its memory is unknown" if is_plannable(pool) else "the planners do not model it"
            notes.append(
                f"Left out {kind.hardware} on {pool.node}: {pool.obstacle.words if pool.obstacle else reason}."
            )
            continue
        if not card:
            notes.append(f"The demand gives no price for {kind.model}, so a card counts as 1.")
        replicas, price = replicas_per_device(fleet, pool), (card.price if card else 1) * _share_of_card(pool)
        gpu = Gpu(name=kind.model, slice=kind.profile, price=max(price, 1e-4), memory=memory, share=replicas)
        types.setdefault(gpu.label, gpu)
        stock[gpu.label] += pool.allocatable // replicas
    if held := sum(pool.used_by_others for pool in fleet.pools if is_plannable(pool) and not pool.obstacle):
        notes.append(f"Other people's pods hold {held} of these devices now; the plan counts them as free.")
    gpus = [gpu.model_copy(update={"stock": stock[label]}) for label, gpu in sorted(types.items())]
    return gpus, list(dict.fromkeys(notes))


def _memory(fleet: Fleet, pool: Pool) -> int:
    """The node's own word comes first: ECC and the driver change what is usable."""
    if mebibytes := _label(fleet, pool, "memory"):
        return mebibytes << 20
    if not (known := KNOWN.get(pool.kind.model)):
        return 0
    if pool.kind.profile == WHOLE:
        return known.memory
    return known.slices[pool.kind.profile].memory if pool.kind.profile in known.slices else 0


def _share_of_card(pool: Pool) -> float:
    compute = pool.kind.profile.partition("g.")[0]
    known = KNOWN.get(pool.kind.model)
    return int(compute) / (known.compute if known and known.slices else 7) if compute.isdecimal() else 1


def _label(fleet: Fleet, pool: Pool, name: str) -> int:
    value = labels_of(fleet.nodes[pool.node]).get(f"{pool.kind.resource.removesuffix('.shared')}.{name}", "")
    return int(value) if value.isdecimal() else 0

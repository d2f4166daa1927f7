"""Other people's pending pods, and the devices that they could use if we held none."""

from collections import Counter, defaultdict

from gpuproof.fleet.devices import Fleet, Pool, WaitingPod, gpus_requested
from gpuproof.kube.jupyterhub import is_placeholder, run_of
from gpuproof.kube.kinds import Object, condition_of, is_deleting, name_of
from gpuproof.kube.requests import amounts_requested
from gpuproof.kube.selectors import may_run_on
from gpuproof.site.values import parse_quantity

SHORTAGES = ("Insufficient ", "cannot allocate all claims")
ALSO_NEEDED, MILLI = ("cpu", "memory"), 1000


def full_name(pod: Object) -> str:
    return f"{pod['metadata']['namespace']}/{name_of(pod)}"


def is_a_tenant(pod: Object) -> bool:
    return not (run_of(pod) or is_placeholder(pod))


def waits_for_room(pod: Object) -> bool:
    """The scheduler has turned it away, from at least one node, for want of resources."""
    scheduled = condition_of(pod, "PodScheduled")
    return (
        scheduled.get("reason") == "Unschedulable"
        and any(words in scheduled.get("message", "") for words in SHORTAGES)
        and not is_deleting(pod)
    )


def mark_wanted_pools(fleet: Fleet, pods: list[Object], claims: list[Object], run_id: str) -> None:
    """Judge every waiting pod by the room that there is now, however long it has waited."""
    waiting = [pod for pod in pods if "nodeName" not in pod["spec"] and is_a_tenant(pod) and waits_for_room(pod)]
    hosted, pools = defaultdict(list), defaultdict(list)
    for pod in pods if waiting else []:
        hosted[pod["spec"].get("nodeName")].append(pod)
    by_name = {full_name(claim): claim for claim in claims}
    wishes = [(pod, gpus_requested(pod["spec"]) + _claimed_through_dra(pod, by_name)) for pod in waiting]
    for pool in fleet.pools if waiting else []:
        pools[pool.node].append(pool)
    for name, offered in pools.items():
        node = fleet.nodes[name]
        theirs = [pod for pod in hosted[name] if run_of(pod) != run_id]
        room_without_us, room_now = room_beside(node, theirs), room_beside(node, hosted[name])
        for pod, devices in wishes:
            if pod["status"].get("nominatedNodeName") == name:
                _mark(offered, WaitingPod(full_name(pod), is_blocked_by_us=bool(devices)))
            elif devices and not node["spec"].get("unschedulable") and may_run_on(pod["spec"], node):
                needs = cpu_and_memory(pod["spec"])
                if needs <= room_without_us and _fit(devices, offered, beside_ours=False):
                    # A DRA claim's selectors are not evaluated, so it may want the very devices that we hold.
                    fits_now = needs <= room_now and _fit(devices, offered, beside_ours=True)
                    is_blocked = not fits_now or bool(pod["spec"].get("resourceClaims"))
                    wanted = [pool for pool in offered if any(_serves(pool, resource) for resource in devices)]
                    _mark(wanted, WaitingPod(full_name(pod), is_blocked))


def _mark(pools: list[Pool], pod: WaitingPod) -> None:
    for pool in pools:
        if not (pool.wanted_by and pool.wanted_by.is_blocked_by_us):
            pool.wanted_by = pod


def cpu_and_memory(spec: Object) -> Counter[str]:
    return amounts_requested(spec, ALSO_NEEDED.__contains__, MILLI)


def room_beside(node: Object, pods: list[Object]) -> Counter[str]:
    allocatable = node["status"].get("allocatable", {})
    total = Counter({name: int(parse_quantity(allocatable.get(name, "0")) * MILLI) for name in ALSO_NEEDED})
    return total - sum((cpu_and_memory(pod["spec"]) for pod in pods), Counter[str]())


def _fit(devices: Counter[str], pools: list[Pool], *, beside_ours: bool) -> bool:
    def unused(pool: Pool) -> int:
        return pool.allocatable - pool.used_by_others - pool.used_by_us * beside_ours

    return all(count <= sum(unused(pool) for pool in pools if _serves(pool, name)) for name, count in devices.items())


def _serves(pool: Pool, resource: str) -> bool:
    """A DRA device class of the site's own may select any of NVIDIA's devices."""
    is_own_class = "/" not in resource and not resource.endswith(".nvidia.com")
    return pool.kind.is_dra if is_own_class else pool.kind.resource == resource


def _claimed_through_dra(pod: Object, claims: dict[str, Object]) -> Counter[str]:
    entries = [*pod["spec"].get("resourceClaims", []), *pod["status"].get("resourceClaimStatuses", [])]
    names = {f"{pod['metadata']['namespace']}/{entry.get('resourceClaimName')}" for entry in entries}
    devices: Counter[str] = Counter()
    for claim in (claims[name] for name in names & claims.keys()):
        for request in claim["spec"]["devices"]["requests"]:
            choice = request.get("exactly") or request["firstAvailable"][-1]
            devices[choice["deviceClassName"]] += choice.get("count", 1)
    return devices

"""A simulated node's device plugin and DRA driver."""

from collections import Counter
from collections.abc import Callable, Iterable

from gpuproof.sandbox.api import Api, Object, collection
from gpuproof.sandbox.nodes.containers import Container
from gpuproof.sandbox.world.hardware import Device
from gpuproof.sandbox.world.node import Node


class DevicePlugin:
    """Hands out the devices that no container on the node holds."""

    def __init__(self, node: Node, api: Api, containers_on_node: Callable[[], Iterable[Container]]) -> None:
        self._node, self._api, self._containers_on_node = node, api, containers_on_node

    async def allocate(self, pod: Object, containers: Iterable[Container]) -> str | None:
        """Give each container its devices, or say why not."""
        offered = self._node.offered()
        for container in containers:
            resources = container.spec.get("resources", {})
            for resource, amount in resources.get("limits", {}).items():
                if not resource.startswith("nvidia.com/") or not (count := int(amount)):
                    continue
                if self._node.admission_error:
                    return self._node.admission_error
                if count > 1 and self._node.sharing == "mps":
                    return (
                        f"request for '{resource}: {count}' too large: maximum request size for shared resources is 1"
                    )
                free = self._free(offered.get(resource, []))
                if len(free) < count:
                    return (
                        f"requested number of devices unavailable for {resource}. "
                        f"Requested: {count}, Available: {len(free)}"
                    )
                container.devices += free[:count]
            for claim in resources.get("claims", []):
                container.devices += await self._claimed_devices(pod, claim["name"])
        return None

    def _free(self, devices: list[Device]) -> list[Device]:
        if self._node.repeats_a_device:
            devices = devices[:1] + devices[:-1]
        held = Counter(d.uuid for container in self._containers_on_node() for d in container.devices)
        free = []
        for device in devices:
            held[device.uuid] -= 1
            if held[device.uuid] < 0:
                free.append(device)
        return free

    async def _claimed_devices(self, pod: Object, name: str) -> list[Device]:
        entries = pod["spec"]["resourceClaims"] + pod["status"].get("resourceClaimStatuses", [])
        claim_name = next(e["resourceClaimName"] for e in entries if e["name"] == name and "resourceClaimName" in e)
        claims = collection("resource.k8s.io/v1", "ResourceClaim", pod["metadata"]["namespace"])
        claim = await self._api.get(f"{claims}/{claim_name}")
        results = (claim or {}).get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])
        return [self._node.dra_devices()[result["device"]] for result in results]

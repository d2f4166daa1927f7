"""The life of one pod on a simulated node, reported as a kubelet reports it."""

import asyncio
import shutil
from dataclasses import dataclass
from pathlib import Path

from gpuproof.sandbox.api import Api, Object, collection, path_of, timestamp
from gpuproof.sandbox.nodes.containers import Container
from gpuproof.sandbox.nodes.device_plugin import DevicePlugin
from gpuproof.sandbox.nodes.image_store import ImageStore
from gpuproof.sandbox.nodes.pod_status import conditions_of, phase_of
from gpuproof.sandbox.nodes.runtime import KILLED, Runtime
from gpuproof.sandbox.world.images import find_image
from gpuproof.sandbox.world.node import Node
from gpuproof.sandbox.world.settings import World

BACK_OFF_SECONDS = 1.0  # a real kubelet starts at ten
STATUS_LAG_SECONDS = 1.0  # a real kubelet looks at its containers once a second
PAST_DEADLINE = "Pod was active on the node longer than the specified deadline"
RATE_LIMITED = (
    "429 Too Many Requests - Server message: toomanyrequests: You have reached your unauthenticated pull rate limit. "
    "https://www.docker.com/increase-rate-limit"
)
CRASH_LOG = b"Starting JupyterLab\nPermissionError: [Errno 13] Permission denied: '/opt/app-root/src/.local'\n"
POD_IP = "127.0.0.1"  # every pod's, so that nothing which connects to a pod leaves this machine


def no_such_program(name: str) -> str:
    return f'unable to start container process: exec: "{name}": executable file not found in $PATH: unknown'


@dataclass(frozen=True)
class Host:
    """What a pod uses of the node that it is on."""

    node: Node
    world: World
    api: Api
    runtime: Runtime
    folder: Path
    devices: DevicePlugin
    images: ImageStore


class Pod:
    """One pod, from its admission to its removal."""

    def __init__(self, item: Object, host: Host) -> None:
        self.item, self._host = item, host
        services = (host.runtime, host.folder / "jupyter.sock", host.node)
        self.name: str = item["metadata"]["name"]
        self.namespace: str = item["metadata"]["namespace"]
        self.uid: str = item["metadata"]["uid"]
        self.folder: Path = host.folder / "pods" / self.uid
        self.containers = {
            spec["name"]: Container(spec, self.folder / "containers" / spec["name"], *services)
            for spec in item["spec"]["containers"]
        }
        self._api, self._world, self.node = host.api, host.world, host.node
        self._started = self._now()
        self._born = asyncio.get_running_loop().time()
        self._deadline: asyncio.Timeout | None = None
        self._reporting = asyncio.Lock()

    async def live(self) -> None:
        if refusal := await self._host.devices.allocate(self.item, self.containers.values()):
            reason, message = "UnexpectedAdmissionError", f"Allocate failed due to {refusal}, which is unexpected"
            self.containers = {}
            await self._api.record_event(self.item, reason, message, warning=True)
            await self._patch({"phase": "Failed", "reason": reason, "message": f"Pod was rejected: {message}"})
            return
        try:
            async with asyncio.timeout(None) as self._deadline:
                self.update(self.item)
                await self._report()
                volumes = {v["name"]: await self._prepare(v) for v in self.item["spec"].get("volumes", [])}
                async with asyncio.TaskGroup() as group:
                    for container in self.containers.values():
                        container.mount(volumes)
                        group.create_task(self._keep_running(container))
        except TimeoutError:
            await self._expire()
        finally:
            self._deadline = None
            for container in self.containers.values():
                container.end(KILLED)
                container.devices = []

    def update(self, item: Object) -> None:
        """A deadline is the one thing that can change in a running pod."""
        self.item = item
        if (seconds := item["spec"].get("activeDeadlineSeconds")) and self._deadline and not self._deadline.expired():
            self._deadline.reschedule(self._born + seconds)

    async def remove(self) -> None:
        if running := [container for container in self.containers.values() if "running" in container.state]:
            for container in running:
                self._mark_ended(container, await self._stop(container))
            if all("terminated" in container.state for container in self.containers.values()):
                await self._report(phase=phase_of(self.containers.values(), "Never"))
        shutil.rmtree(self.folder, ignore_errors=True)
        await self._api.delete(path_of(self.item), {"gracePeriodSeconds": 0, "preconditions": {"uid": self.uid}})

    async def _expire(self) -> None:
        """The pod turns unready and its commands die some time before its status says why."""
        await self._api.record_event(self.item, "DeadlineExceeded", PAST_DEADLINE)
        conditions = conditions_of(self.containers.values(), "Failed", self._now())
        await self._patch({"conditions": [each for each in conditions if each.get("reason") == "PodFailed"]})
        running = {each: await self._stop(each) for each in self.containers.values() if "running" in each.state}
        await asyncio.sleep(STATUS_LAG_SECONDS)
        for container in self.containers.values():
            self._mark_ended(container, running.get(container, KILLED))
        await self._report(phase="Failed", reason="DeadlineExceeded", message=PAST_DEADLINE)

    async def _stop(self, container: Container, why: str = "") -> int:
        """Servers shut down cleanly. A plain command, as its container's first process, ignores SIGTERM."""
        await self._tell(container, "Killing", why or f"Stopping container {container.name}")
        container.end(status := KILLED if container.command else 0)
        return status

    async def _prepare(self, volume: Object) -> Path:
        folder = self.folder / "volumes" / str(volume["name"])
        if claim := volume.get("persistentVolumeClaim"):
            found = await self._fetch(volume, "PersistentVolumeClaim", claim["claimName"])
            folder = self._host.folder / "volumes" / str(found["spec"]["volumeName"])
        folder.mkdir(parents=True, exist_ok=True)
        if source := volume.get("configMap"):
            for name, text in (await self._fetch(volume, "ConfigMap", source["name"])).get("data", {}).items():
                (folder / name).write_text(text)
        return folder

    async def _fetch(self, volume: Object, kind: str, name: str) -> Object:
        while not (found := await self._api.get(f"{collection('v1', kind, self.namespace)}/{name}")):
            message = f'MountVolume.SetUp failed for volume "{volume["name"]}" : {kind.lower()} "{name}" not found'
            await self._api.record_event(self.item, "FailedMount", message, warning=True)
            await asyncio.sleep(2 * BACK_OFF_SECONDS)
        return found

    async def _pull(self, container: Container) -> None:
        image = container.spec["image"]
        if image in self._host.images.present and container.spec["imagePullPolicy"] != "Always":
            await self._tell(container, "Pulled", f'Container image "{image}" already present on machine')
            return
        await self._tell(container, "Pulling", f'Pulling image "{image}"')
        error = "pull QPS exceeded" if self.node.throttles_first_pulls else None
        while error := error or await self._pull_error(image):
            back_off = f'Back-off pulling image "{image}"'
            await self._tell(container, "Failed", f'Failed to pull image "{image}": {error}', warning=True)
            await self._tell(container, "Failed", "Error: ErrImagePull", warning=True)
            await self._wait(container, "ErrImagePull", error)
            await self._tell(container, "BackOff", back_off)
            await self._tell(container, "Failed", "Error: ImagePullBackOff", warning=True)
            await self._wait(container, "ImagePullBackOff", f"{back_off}: ErrImagePull: {error}")
            error = None
        seconds = await self._host.images.download(image)
        message = f'Successfully pulled image "{image}" in {seconds:.3f}s ({seconds:.3f}s including waiting)'
        await self._tell(container, "Pulled", message)

    async def _pull_error(self, image: str) -> str | None:
        failed = f'failed to pull and unpack image "{image}": failed to resolve reference "{image}"'
        if self.node.pull_error:
            return f"{failed}: {self.node.pull_error}"
        if image.startswith("docker.io/") and not (self._world.docker_hub_allows_anonymous or await self._has_login()):
            return f"{failed}: {RATE_LIMITED}"
        return None if find_image(image) else f"rpc error: code = NotFound desc = {failed}: {image}: not found"

    async def _has_login(self) -> bool:
        names = [each["name"] for each in self.item["spec"].get("imagePullSecrets", [])]
        return any([await self._api.get(f"/api/v1/namespaces/{self.namespace}/secrets/{name}") for name in names])

    async def _wait(self, container: Container, reason: str, message: str, periods: int = 1) -> None:
        container.state = {"waiting": {"reason": reason, "message": message}}
        await self._report()
        await asyncio.sleep(BACK_OFF_SECONDS * periods)

    async def _keep_running(self, container: Container) -> None:
        await self._pull(container)
        await asyncio.sleep(self._world.delays.start)
        policy, pod = self.item["spec"]["restartPolicy"], f"{self.name}_{self.namespace}({self.uid})"
        while True:
            status = await self._run_once(container)
            await self._report()
            if policy == "Never" or (policy == "OnFailure" and status == 0):
                return
            if container.restarts:
                message = f"Back-off restarting failed container {container.name} in pod {pod}"
                await self._tell(container, "BackOff", message, warning=True)
                await asyncio.sleep(STATUS_LAG_SECONDS)
            container.last_state = container.state
            if container.restarts:
                message = f"back-off 10s restarting failed container={container.name} pod={pod}"
                await self._wait(container, "CrashLoopBackOff", message, container.restarts**2)
            container.previous_log, container.log = container.log, b""
            container.restarts += 1
            container.exit = asyncio.Future()

    async def _run_once(self, container: Container) -> int:
        await self._tell(container, "Created", f"Created container: {container.name}")
        if container.command and not container.can_run(container.command[0]):
            message = (
                "failed to create containerd task: failed to create shim task: OCI runtime create failed: "
                f"runc create failed: {no_such_program(container.command[0])}"
            )
            await self._tell(container, "Failed", f"Error: {message}", warning=True)
            return self._mark_ended(container, 128, reason="StartError", message=message)
        container.state = {"running": {"startedAt": self._now()}}
        container.ready = "readinessProbe" not in container.spec
        await asyncio.gather(self._tell(container, "Started", f"Started container {container.name}"), self._report())
        if container.jupyter_base_url is not None and self._world.notebooks_crash:
            container.log = CRASH_LOG
            return self._mark_ended(container, 1)
        async with asyncio.TaskGroup() as group:
            probes = [group.create_task(probe(container)) for probe in (self._probe_readiness, self._probe_liveness)]
            status = await container.run_main()
            for probe in probes:
                probe.cancel()
        return self._mark_ended(container, status)

    async def _probe_readiness(self, container: Container) -> None:
        if "readinessProbe" in container.spec and await self._passes(container, "readiness"):
            container.ready = True
            await self._report()

    async def _probe_liveness(self, container: Container) -> None:
        if (probe := container.spec.get("livenessProbe")) and not await self._passes(container, "liveness"):
            await asyncio.sleep(probe["periodSeconds"] * (probe["failureThreshold"] - 1))
            why = f"Container {container.name} failed liveness probe, will be restarted"
            await self._stop(container, "" if self.item["spec"]["restartPolicy"] == "Never" else why)

    async def _passes(self, container: Container, kind: str) -> bool:
        """A simulated server's answer never changes, so one try settles it."""
        probe = container.spec[f"{kind}Probe"]
        await asyncio.sleep(probe.get("initialDelaySeconds", 0))
        if "httpGet" not in probe or probe["httpGet"]["path"] == f"{container.jupyter_base_url}/api":
            return True
        message = f"{kind.title()} probe failed: HTTP probe failed with statuscode: 404"
        await self._tell(container, "Unhealthy", message, warning=True)
        return False

    def _mark_ended(self, container: Container, status: int, **words: str) -> int:
        times = {"startedAt": self._now(), **container.state.get("running", {}), "finishedAt": self._now()}
        container.state = {
            "terminated": {"exitCode": status, "reason": "Error" if status else "Completed", **times, **words}
        }
        container.ready = False
        return status

    async def _tell(self, container: Container, reason: str, message: str, *, warning: bool = False) -> None:
        await self._api.record_event(self.item, reason, message, warning=warning, container=container.name)

    async def _report(self, phase: str = "", **words: str) -> None:
        async with self._reporting:
            containers = self.containers.values()
            phase = phase or phase_of(containers, self.item["spec"]["restartPolicy"])
            conditions = conditions_of(containers, phase, self._now())
            status = {
                "phase": phase,
                "startTime": self._started,
                "conditions": conditions,
                "containerStatuses": [container.status() for container in containers],
            }
            is_set_up = any(
                each["type"] == "PodReadyToStartContainers" and each["status"] == "True" for each in conditions
            )
            # A Notebook's pod is behind a Service, and the API server refuses an endpoint on loopback.
            if is_set_up and "notebook-name" not in self.item["metadata"].get("labels", {}):
                status |= {"podIP": POD_IP, "podIPs": [{"ip": POD_IP}]}
            await self._patch(status | words)

    async def _patch(self, status: Object) -> None:
        if not self.node.lost:
            changes = {"metadata": {"uid": self.uid}, "status": status}
            await self._api.patch(f"{path_of(self.item)}/status", changes, "strategic-merge")

    def _now(self) -> str:
        return timestamp(self.node.clock_offset)

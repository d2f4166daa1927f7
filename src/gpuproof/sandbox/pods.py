"""The life of one pod on a simulated node, reported as a kubelet reports it."""

import asyncio
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from gpuproof.sandbox.api import Object, collection, path_of, timestamp
from gpuproof.sandbox.containers import Container
from gpuproof.sandbox.registry import find_image
from gpuproof.sandbox.runtime import KILLED

if TYPE_CHECKING:
    from gpuproof.sandbox.kubelet import Kubelet

BACK_OFF_SECONDS = 1.0  # a real kubelet starts at ten
CRASH_LOG = b"Starting JupyterLab\nPermissionError: [Errno 13] Permission denied: '/opt/app-root/src/.local'\n"


class Pod:
    def __init__(self, item: Object, kubelet: "Kubelet") -> None:
        self.item, self.kubelet = item, kubelet
        self.name: str = item["metadata"]["name"]
        self.namespace: str = item["metadata"]["namespace"]
        self.uid: str = item["metadata"]["uid"]
        self.folder: Path = kubelet.folder / "pods" / self.uid
        self.containers = {
            spec["name"]: Container(spec, self.folder / "containers" / spec["name"], *kubelet.container_services)
            for spec in item["spec"]["containers"]
        }
        self._api, self._world, self.node = kubelet.api, kubelet.world, kubelet.node
        self._started = self._now()
        self._reporting = asyncio.Lock()

    async def live(self) -> None:
        if refusal := await self.kubelet.allocate(self):
            message = f"Pod was rejected: Allocate failed due to {refusal}, which is unexpected"
            await self._api.record_event(self.item, "UnexpectedAdmissionError", message, warning=True)
            await self._patch({"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message})
            return
        try:
            async with asyncio.timeout(self.item["spec"].get("activeDeadlineSeconds")):
                await self._report()
                volumes = {v["name"]: await self._prepare(v) for v in self.item["spec"].get("volumes", [])}
                async with asyncio.TaskGroup() as group:
                    for container in self.containers.values():
                        container.mount(volumes)
                        group.create_task(self._keep_running(container))
        except TimeoutError:
            for container in self.containers.values():
                self._mark_ended(container, KILLED)
            message = "Pod was active on the node longer than the specified deadline"
            await self._report({"phase": "Failed", "reason": "DeadlineExceeded", "message": message})
        finally:
            for container in self.containers.values():
                container.end(KILLED)
                container.devices = []

    async def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        await self._api.delete(path_of(self.item), {"gracePeriodSeconds": 0, "preconditions": {"uid": self.uid}})

    async def _prepare(self, volume: Object) -> Path:
        folder = self.folder / "volumes" / str(volume["name"])
        if claim := volume.get("persistentVolumeClaim"):
            found = await self._fetch("PersistentVolumeClaim", claim["claimName"])
            folder = self.kubelet.folder / "volumes" / str(found["spec"]["volumeName"])
        folder.mkdir(parents=True, exist_ok=True)
        if source := volume.get("configMap"):
            for name, text in (await self._fetch("ConfigMap", source["name"])).get("data", {}).items():
                (folder / name).write_text(text)
        return folder

    async def _fetch(self, kind: str, name: str) -> Object:
        while not (found := await self._api.get(f"{collection('v1', kind, self.namespace)}/{name}")):
            message = f'MountVolume.SetUp failed for volume: {kind.lower()} "{name}" not found'
            await self._api.record_event(self.item, "FailedMount", message, warning=True)
            await asyncio.sleep(2 * BACK_OFF_SECONDS)
        return found

    async def _pull(self, container: Container) -> None:
        image = container.spec["image"]
        if image in self.kubelet.images and container.spec["imagePullPolicy"] != "Always":
            await self._api.record_event(self.item, "Pulled", f'Container image "{image}" already present on machine')
            return
        error = "pull QPS exceeded" if self.node.throttles_first_pulls else None
        while error := error or self.node.pull_error or (None if find_image(image) else "manifest unknown"):
            await self._api.record_event(self.item, "Failed", f'Failed to pull image "{image}": {error}', warning=True)
            for reason, message in (("ErrImagePull", error), ("ImagePullBackOff", f'Back-off pulling image "{image}"')):
                container.state = {"waiting": {"reason": reason, "message": message}}
                await self._report()
                await asyncio.sleep(BACK_OFF_SECONDS)
            error = None
        seconds = await self.kubelet.download(image)
        message = f'Successfully pulled image "{image}" in {seconds:.3f}s ({seconds:.3f}s including waiting)'
        await self._api.record_event(self.item, "Pulled", message)

    async def _keep_running(self, container: Container) -> None:
        await self._pull(container)
        await asyncio.sleep(self._world.delays.start)
        policy = self.item["spec"]["restartPolicy"]
        while True:
            status = await self._run_once(container)
            self._mark_ended(container, status)
            await self._report()
            if policy == "Never" or (policy == "OnFailure" and status == 0):
                return
            container.last_state = container.state
            if container.restarts:
                message = f"back-off 10s restarting failed container={container.name}"
                container.state = {"waiting": {"reason": "CrashLoopBackOff", "message": message}}
                await self._report()
                await asyncio.sleep(BACK_OFF_SECONDS * container.restarts**2)
            container.previous_log, container.log = container.log, b""
            container.restarts += 1
            container.exit = asyncio.Future()

    async def _run_once(self, container: Container) -> int:
        if container.command and not container.can_run(container.command[0]):
            return 128
        probe = container.spec.get("readinessProbe")
        container.state = {"running": {"startedAt": self._now()}}
        container.ready = probe is None
        await self._report()
        if container.jupyter_base_url is not None and self._world.notebooks_crash:
            container.log = CRASH_LOG
            return 1
        async with asyncio.TaskGroup() as group:
            probing = group.create_task(self._probe(container, probe))
            status = await container.run_main()
            probing.cancel()
        return status

    async def _probe(self, container: Container, probe: Object | None) -> None:
        if probe is None:
            return
        await asyncio.sleep(probe.get("initialDelaySeconds", 0))
        if "httpGet" in probe and probe["httpGet"]["path"] != f"{container.jupyter_base_url}/api":
            message = "Readiness probe failed: HTTP probe failed with statuscode: 404"
            await self._api.record_event(self.item, "Unhealthy", message, warning=True)
            return
        container.ready = True
        await self._report()

    def _mark_ended(self, container: Container, status: int) -> None:
        reason = {0: "Completed", 128: "StartError"}.get(status, "Error")
        container.state = {"terminated": {"exitCode": status, "reason": reason, "finishedAt": self._now()}}
        container.ready = False

    async def _report(self, overrides: Object | None = None) -> None:
        async with self._reporting:
            containers = self.containers.values()
            ready = str(all(container.ready for container in containers))
            conditions = {"Initialized": "True", "ContainersReady": ready, "Ready": ready}
            status = {
                "phase": self._phase(),
                "startTime": self._started,
                "conditions": [
                    {"type": t, "status": s, "lastTransitionTime": self._now()} for t, s in conditions.items()
                ],
                "containerStatuses": [container.status() for container in containers],
            }
            await self._patch(status | (overrides or {}))

    def _phase(self) -> str:
        containers = self.containers.values()
        if any("waiting" in container.state and not container.last_state for container in containers):
            return "Pending"
        statuses = [container.state.get("terminated", {}).get("exitCode") for container in containers]
        policy = self.item["spec"]["restartPolicy"]
        if None in statuses or policy == "Always" or (policy == "OnFailure" and any(statuses)):
            return "Running"
        return "Failed" if any(statuses) else "Succeeded"

    async def _patch(self, status: Object) -> None:
        if not self.node.lost:
            changes = {"metadata": {"uid": self.uid}, "status": status}
            await self._api.patch(f"{path_of(self.item)}/status", changes, "strategic-merge")

    def _now(self) -> str:
        return timestamp(self.node.clock_offset)

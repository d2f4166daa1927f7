"""The images on a simulated node."""

import asyncio
import time

from gpuproof.sandbox.api import Api
from gpuproof.sandbox.world.settings import Delays


class ImageStore:
    """Downloads each image once, and lists it in the node's status."""

    def __init__(self, node: str, delays: Delays, api: Api, tasks: asyncio.TaskGroup) -> None:
        self.present: set[str] = set()
        self._node, self._delays, self._api, self._tasks = node, delays, api, tasks
        self._downloads: dict[str, asyncio.Task[None]] = {}

    async def download(self, image: str) -> float:
        began = time.monotonic()
        await asyncio.sleep(self._delays.registry)
        if image not in self._downloads:
            self._downloads[image] = self._tasks.create_task(self._download(image))
        await asyncio.shield(self._downloads[image])
        return time.monotonic() - began

    async def _download(self, image: str) -> None:
        await asyncio.sleep(self._delays.cold_pull)
        self.present.add(image)
        listed = {"status": {"images": [{"names": [name]} for name in sorted(self.present)]}}
        self._tasks.create_task(self._api.patch(f"/api/v1/nodes/{self._node}/status", listed))

"""A sandbox with the real node beside its simulated ones. It writes real.yaml, a site file for that node alone."""

import asyncio
import os
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
import yaml

from gpuproof.core.files import write_atomically
from gpuproof.sandbox.api import Api, Object
from gpuproof.sandbox.errors import SandboxError
from gpuproof.sandbox.local_cluster import LocalCluster as Cluster
from gpuproof.sandbox.processes import Supervisor
from gpuproof.sandbox.server import make_world
from gpuproof.sandbox.world.node import GPU
from selftests.node.machinery import hub, images, openshift, release
from selftests.node.machinery.worker import NODE, Worker

SITE_FILE = "real.yaml"


async def serve(folder: Path, servers: Path, node_programs: Path) -> None:
    (folder / "state").mkdir(mode=0o700)
    async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
        supervisor = Supervisor(folder / "state", stack)
        cluster = Cluster(make_world("small", "openshift-ai-3", []), folder, servers, supervisor, tasks)
        api, credentials, api_port = cluster.api, cluster.credentials, cluster.control_plane.port
        cluster.control_plane.unused_controllers = ()  # the router reaches real pods through their Services
        _leave_out_unserved_dra(api)
        built, _ = await asyncio.gather(asyncio.to_thread(images.build), cluster.start())
        await Worker(node_programs, supervisor, credentials, api).start(api_port, built)

        port, session = supervisor.reserve_port(), await stack.enter_async_context(aiohttp.ClientSession())
        routes = openshift.routes(api_port, credentials, session)
        await supervisor.serve(routes, port, credentials.server_tls(demand_certificate=False))
        for item in openshift.objects(port, credentials):
            await api.install(item)
        tasks.create_task(openshift.provision(api))

        tasks.create_task(hub.serve_when_asked(folder, supervisor, credentials, api, api_port))

        write_atomically(folder / SITE_FILE, yaml.safe_dump(_site(folder, cluster, port)))
        while True:
            await asyncio.sleep(1)
            supervisor.raise_if_any_ended()


def _leave_out_unserved_dra(api: Api) -> None:
    """The sandbox installs device classes, which releases before 1.34 do not serve."""
    install = api.install

    async def install_if_served(item: Object) -> None:
        if item["apiVersion"] != "resource.k8s.io/v1" or await api.get("/apis/resource.k8s.io/v1"):
            await install(item)

    api.install = install_if_served


def _site(folder: Path, cluster: Cluster, router_port: int) -> Object:
    site: Object = yaml.safe_load((folder / "site.yaml").read_text())
    site["inventory"] = [{"product": NODE.product_label(), "nodes": [NODE.name], "resources": {GPU: len(NODE.devices)}}]
    site["limits"]["exclude_nodes"] = [node.name for node in cluster.world.nodes]
    site["pods"] = {"image": images.TORCH_FOR_CUDA}
    site["timeouts"] |= {"ready": "3m", "workload": "2m"}
    site["notebooks"] |= {"url": f"https://127.0.0.1:{router_port}", "storage_class": openshift.STORAGE_CLASS}
    return site


if __name__ == "__main__":
    try:
        asyncio.run(serve(Path(sys.argv[1]), *release.fetch(os.environ[release.VARIABLE])))
    except* SandboxError as errors:
        sys.exit(str(errors.exceptions[0]))

"""A simulated CSI provisioner. The real controller manager does the binding."""

import asyncio
import shutil
from pathlib import Path

from gpuproof.sandbox.api import Api, Object, manifest, path_of
from gpuproof.sandbox.world.node import CSI_DRIVER
from gpuproof.sandbox.world.settings import World

STORAGE_CLASS = "campus-block"
COURSES, DATASETS = "courses", "datasets"  # a namespace, and the volume that its students share
SHARED, SIZE = {"accessModes": ["ReadOnlyMany"], "storageClassName": ""}, {"storage": "1Gi"}


async def install_shared_volume(api: Api) -> None:
    """Made by hand, as for an NFS export, and bound already: a binder that loses a race retries only after 15s."""
    spec = {**SHARED, "volumeName": DATASETS, "resources": {"requests": SIZE}}
    bound = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    claim = manifest("v1", "PersistentVolumeClaim", DATASETS, COURSES, metadata=bound, spec=spec)
    source = {"nfs": {"server": "nfs.example", "path": f"/{DATASETS}"}}
    await api.install(manifest("v1", "PersistentVolume", DATASETS, spec={**SHARED, "capacity": SIZE, **source}))
    await api.install(claim)
    status = {"phase": "Bound", "accessModes": SHARED["accessModes"], "capacity": SIZE}
    await api.patch(f"{path_of(claim)}/status", {"status": status})


def fill_shared_data(folder: Path) -> None:
    """Points on a grid, each labelled by whether it lies inside a circle."""
    grid = [step / 10 for step in range(-10, 11)]
    (folder / "volumes" / DATASETS).mkdir(parents=True, exist_ok=True)
    rows = (f"{x},{y},{int(x * x + y * y < 0.55)}\n" for x in grid for y in grid)
    (folder / "volumes" / DATASETS / "points.csv").write_text("x,y,inside\n" + "".join(rows))


async def provision(api: Api, world: World, tasks: asyncio.TaskGroup) -> None:
    async def create_volume(claim: Object) -> None:
        await asyncio.sleep(world.delays.provision)
        metadata, name = claim["metadata"], f"pvc-{claim['metadata']['uid']}"
        spec = {
            "accessModes": claim["spec"]["accessModes"],
            "capacity": claim["spec"]["resources"]["requests"],
            "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
            "csi": {"driver": CSI_DRIVER, "volumeHandle": name},
            "persistentVolumeReclaimPolicy": "Delete",
            "storageClassName": STORAGE_CLASS,
        }
        annotations = {"pv.kubernetes.io/provisioned-by": CSI_DRIVER}
        await api.create(manifest("v1", "PersistentVolume", name, metadata={"annotations": annotations}, spec=spec))

    served: set[str] = set()
    async for claim, gone in api.follow("v1", "PersistentVolumeClaim"):
        uid = claim["metadata"]["uid"]
        if gone:
            served.discard(uid)
        elif world.provisions_volumes and uid not in served and claim["spec"].get("storageClassName") == STORAGE_CLASS:
            served.add(uid)
            tasks.create_task(create_volume(claim))


async def reclaim(api: Api, folder: Path, tasks: asyncio.TaskGroup) -> None:
    fill_shared_data(folder)
    async for volume, gone in api.follow("v1", "PersistentVolume"):
        if not gone and volume["status"].get("phase") == "Released" and "deletionTimestamp" not in volume["metadata"]:
            shutil.rmtree(folder / "volumes" / volume["metadata"]["name"], ignore_errors=True)
            tasks.create_task(api.delete(path_of(volume)))

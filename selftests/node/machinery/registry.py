"""A read-only image registry. Workbenches are always pulled, so images loaded into containerd would not do."""

import hashlib
import json
import platform

from aiohttp import web

from selftests.node.machinery.images import Image

HOST = "registry.example"
OCI = "application/vnd.oci.image"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class Registry:
    def __init__(self, images: dict[str, Image]) -> None:
        self._documents: dict[str, bytes] = {}
        self._layers = {layer.digest: layer.file for image in images.values() for layer in image.layers}
        self._tags = {name: self._publish(image) for name, image in images.items()}
        self.routes = [
            web.get("/v2/{repository:.+}/manifests/{reference}", self._manifest),
            web.get("/v2/{repository:.+}/blobs/{digest}", self._blob),
        ]

    def _publish(self, image: Image) -> str:
        config = {
            "architecture": ARCHITECTURES[platform.machine()],
            "os": "linux",
            "config": image.settings,
            "rootfs": {"type": "layers", "diff_ids": [layer.digest for layer in image.layers]},
        }
        layers = [
            {"mediaType": f"{OCI}.layer.v1.tar", "digest": layer.digest, "size": layer.file.stat().st_size}
            for layer in image.layers
        ]
        manifest = {"schemaVersion": 2, "config": self._store("config", config), "layers": layers}
        return str(self._store("manifest", manifest)["digest"])

    def _store(self, kind: str, document: object) -> dict[str, object]:
        content = json.dumps(document).encode()
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        self._documents[digest] = content
        return {"mediaType": f"{OCI}.{kind}.v1+json", "digest": digest, "size": len(content)}

    async def _manifest(self, request: web.Request) -> web.Response:
        repository, reference = request.match_info["repository"], request.match_info["reference"]
        digest = self._tags.get(f"{HOST}/{repository}:{reference}", reference)
        if digest not in self._documents:
            raise web.HTTPNotFound
        headers = {"Content-Type": f"{OCI}.manifest.v1+json", "Docker-Content-Digest": digest}
        return web.Response(body=self._documents[digest], headers=headers)

    async def _blob(self, request: web.Request) -> web.StreamResponse:
        digest = request.match_info["digest"]
        if digest in self._layers:
            return web.FileResponse(self._layers[digest])
        return web.Response(body=self._documents[digest])

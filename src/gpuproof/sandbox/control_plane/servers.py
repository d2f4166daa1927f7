"""The real etcd, API server, scheduler and controller manager."""

from collections.abc import Mapping
from pathlib import Path

from gpuproof.sandbox.api import Api, Object
from gpuproof.sandbox.control_plane.credentials import Credentials
from gpuproof.sandbox.control_plane.storage import Storage
from gpuproof.sandbox.processes import Program, Supervisor

# Unix sockets in the sandbox's private folder, so etcd needs no TLS, which is slow. It wants names like host:port.
ETCD_SOCKET, ETCD_PEER_SOCKET = "localhost:2379", "localhost:2380"


class ControlPlane:
    """Starts the four programs, and can restart the API server."""

    # No traffic goes through a Service to a simulated pod, so keeping Endpoints would only load the API server.
    unused_controllers: tuple[str, ...] = ("endpoints", "endpointslice", "endpointslice-mirroring")

    def __init__(self, programs: Path, supervisor: Supervisor, credentials: Credentials) -> None:
        self._programs, self._supervisor, self._credentials = programs, supervisor, credentials

    @property
    def port(self) -> int:
        return self._supervisor.port("kube-apiserver")

    async def start(self, api: Api, definitions: list[Object]) -> None:
        self._start_etcd()
        self._api_server = self._start_api_server()
        await self._supervisor.wait_until("the API server", api.is_ready)
        self._storage = Storage(self._supervisor.folder / ETCD_SOCKET)
        self._first_revision = await self._storage.revision()
        for each in definitions:
            await api.install(each)

    async def start_afresh(self, api: Api, definitions: list[Object]) -> None:
        """Remove every object that was made since the start. The controllers must have been stopped.

        A CRD that is wanted again stays, since the API server spends more on those than on all the rest.
        """
        present = list(map(_essence, await api.items("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")))
        kept = [each for each in definitions if _essence(each) in present]
        keys = {f"/registry/apiextensions.k8s.io/customresourcedefinitions/{each['metadata']['name']}" for each in kept}
        await self._storage.remove_all_newer_than(self._first_revision, but=keys)
        for each in definitions:
            if each not in kept:
                await api.install(each)

    def start_controllers(self, supervisor: Supervisor) -> None:
        """Call once the CRDs exist: the garbage collector looks for new kinds only every 30 seconds."""
        kubeconfig = self._supervisor.folder / "system.kubeconfig"
        self._credentials.write_kubeconfig(kubeconfig, self.port, self._credentials.system_token)
        common = {
            "kubeconfig": kubeconfig,
            "leader-elect": "false",
            "secure-port": 0,
            "kube-api-qps": 400,
            "kube-api-burst": 800,
        }
        self._start(supervisor, "kube-scheduler", common)
        manager = {
            "controllers": ",".join(["*", *(f"-{name}-controller" for name in self.unused_controllers)]),
            "node-monitor-grace-period": "2400h",  # simulated nodes send no heartbeats
            "service-account-private-key-file": self._credentials.key,
            "root-ca-file": self._credentials.ca,
            "flex-volume-plugin-dir": self._supervisor.folder / "flex",
        }
        self._start(supervisor, "kube-controller-manager", common | manager)

    def restart_api_server(self) -> None:
        self._api_server.stop()
        self._api_server.start()

    def _start_etcd(self) -> None:
        client, peer = f"unix://{ETCD_SOCKET}", f"unix://{ETCD_PEER_SOCKET}"
        flags = {
            "data-dir": "etcd",
            "unsafe-no-fsync": "true",
            "listen-client-urls": client,
            "advertise-client-urls": client,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "election-timeout": 500,
            "heartbeat-interval": 100,
        }
        self._start(self._supervisor, "etcd", flags)

    def _start_api_server(self) -> Program:
        credentials = self._credentials
        flags = {
            "etcd-servers": f"unix://{ETCD_SOCKET}",
            "bind-address": "127.0.0.1",
            "secure-port": self.port,
            "permit-address-sharing": "true",
            # Loopback is refused here. With no endpoint reconciler, nothing ever uses this documentation address.
            "advertise-address": "203.0.113.1",
            "endpoint-reconciler-type": "none",
            "tls-cert-file": credentials.certificate,
            "tls-private-key-file": credentials.key,
            "token-auth-file": credentials.tokens,
            "anonymous-auth": "false",
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": credentials.key,
            "service-account-signing-key-file": credentials.key,
            "service-cluster-ip-range": "10.96.0.0/16",
            "kubelet-preferred-address-types": "InternalIP",
            "kubelet-certificate-authority": credentials.ca,
            "kubelet-client-certificate": credentials.certificate,
            "kubelet-client-key": credentials.key,
            # Keeps exec a WebSocket all the way to the node, which then needs no SPDY.
            "feature-gates": "TranslateStreamCloseWebsocketRequests=false",
        }
        return self._start(self._supervisor, "kube-apiserver", flags)

    def _start(self, supervisor: Supervisor, program: str, flags: Mapping[str, object]) -> Program:
        command = [str(self._programs / program), *(f"--{name}={value}" for name, value in flags.items())]
        return supervisor.start(program, command)


def _essence(definition: Object) -> object:
    """Without what the API server fills in, or drops because it is empty."""
    metadata, spec = definition["metadata"], definition["spec"]
    versions = [(each["name"], each["schema"], each.get("subresources") or {}) for each in spec["versions"]]
    return metadata["name"], "deletionTimestamp" in metadata, spec["scope"], versions

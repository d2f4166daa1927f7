"""Gives a container its own loopback ports. They lead to private Unix sockets, which no other user can reach."""

import os
import socket
from typing import Any


def install(sockets_by_port: dict[int, str]) -> None:
    class PodSocket(socket.socket):
        """A socket whose connections to the pod's own ports go to the ports that the sandbox gave it."""

        rerouted = False

        def connect(self, address: Any) -> None:
            if self.family != socket.AF_INET or address[0] not in ("127.0.0.1", "localhost"):
                return super().connect(address)
            if address[1] not in sockets_by_port:
                raise ConnectionRefusedError(111, "Connection refused")
            with socket.socket(socket.AF_UNIX) as private:
                private.connect(sockets_by_port[address[1]])
                os.dup2(private.fileno(), self.fileno())
            self.rerouted = True
            return self.settimeout(self.gettimeout())

        def setsockopt(self, level: int, *option: Any) -> None:
            if not (self.rerouted and level == socket.IPPROTO_TCP):
                super().setsockopt(level, *option)

    vars(socket).update(socket=PodSocket)

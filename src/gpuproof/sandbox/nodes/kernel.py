"""A real IPython kernel in a simulated container, and the bridge from Jupyter's WebSocket to it."""

import asyncio
import json
import secrets
import shlex
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import zmq.asyncio
from aiohttp import web
from jupyter_client.jsonutil import json_default
from jupyter_client.session import Session

from gpuproof.sandbox.nodes.containers import Container
from gpuproof.sandbox.nodes.forkserver import PYTHONS

PORTS = {"shell": 1, "iopub": 2, "stdin": 3, "control": 4, "hb": 5}
PRELOADED = ("ipykernel.kernelapp", "ipykernel.ipkernel", "ipykernel.debugger")
START = """
import io, os, sys
os.environ["PATH"] = os.path.dirname(sys.argv[1]) + ":" + os.environ["PATH"]
from ipykernel.kernelapp import IPKernelApp
sys.modules["IPython.core.interactiveshell"].io_open = io.open  # it was imported before the shim replaced that
IPKernelApp.launch_instance(["-f", sys.argv[1], "--HistoryManager.enabled=False"])
"""


async def serve_kernel(container: Container, browser: web.WebSocketResponse) -> None:
    """The kernel lasts as long as the connection. It listens on Unix sockets in a folder that only we can open."""
    session = Session(key=secrets.token_hex(16).encode())
    with tempfile.TemporaryDirectory(prefix="gpuproof-kernel-") as folder, zmq.asyncio.Context() as context:
        file, address = Path(folder, "kernel.json"), f"{folder}/port"
        ports = {f"{name}_port": number for name, number in PORTS.items()}
        file.write_text(json.dumps({"transport": "ipc", "ip": address, "key": session.key.decode(), **ports}))
        for name in PYTHONS:  # for a lab's shell lines
            Path(folder, name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
            Path(folder, name).chmod(0o700)
        channels = {name: context.socket(zmq.SUB if name == "iopub" else zmq.DEALER) for name in list(PORTS)[:3]}
        for name, channel in channels.items():
            channel.linger = 0
            channel.setsockopt(*((zmq.SUBSCRIBE, b"") if name == "iopub" else (zmq.IDENTITY, session.bsession)))
            channel.connect(f"ipc://{address}-{PORTS[name]}")
        is_heard = asyncio.Event()

        async def to_the_browser(name: str) -> None:
            while True:
                message = session.deserialize(session.feed_identities(await channels[name].recv_multipart())[1])
                if name == "iopub":
                    is_heard.set()
                await browser.send_str(json.dumps(message | {"channel": name, "buffers": []}, default=json_default))

        async def to_the_kernel() -> None:
            while not is_heard.is_set():  # as Jupyter does: what is published before we have subscribed is lost
                await channels["shell"].send_multipart(session.serialize(session.msg("kernel_info_request")))
                with suppress(TimeoutError):
                    await asyncio.wait_for(is_heard.wait(), 1)
            async for frame in browser:
                message = frame.json()
                await channels[message["channel"]].send_multipart(session.serialize(message))

        async def live() -> None:
            command = ["python", "-c", START, str(file)]
            await container.run(command, container.append_to_log, wait_turn=False, preload=PRELOADED)
            status = {"header": {"msg_type": "status"}, "content": {"execution_state": "restarting"}}
            await browser.send_json(status | {"parent_header": {}})

        tasks = [asyncio.ensure_future(each) for each in (live(), to_the_kernel(), *map(to_the_browser, channels))]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            for channel in channels.values():
                channel.close()
            await asyncio.gather(*tasks, return_exceptions=True)

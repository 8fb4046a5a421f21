"""The server's side of one Jupyter kernel."""

import asyncio
import logging
import os
import secrets
import shutil
import signal
import tempfile
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import zmq.asyncio
from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.connect import write_connection_file

from code_interpreter.constants import INTERRUPT_SECONDS, KERNEL_START_SECONDS, RUN_FOLDER
from code_interpreter.errors import KernelError
from code_interpreter.execution import Execution, event_of
from code_interpreter.launcher import Launcher


@dataclass
class _Request:
    id: str
    execution: Execution
    begun: asyncio.Event = field(default_factory=asyncio.Event)
    finished: asyncio.Event = field(default_factory=asyncio.Event)


class Kernel:
    @classmethod
    async def launch(cls, launcher: Launcher, language: str, cwd: Path) -> "Kernel":
        folder = Path(tempfile.mkdtemp(dir=RUN_FOLDER))
        file = folder / "connection.json"
        key = secrets.token_hex().encode()
        write_connection_file(str(file), transport="ipc", ip=str(folder / "socket"), key=key)
        try:
            return cls(await launcher.launch(language, cwd, file), file)
        except (KernelError, ProcessLookupError) as error:
            shutil.rmtree(folder, ignore_errors=True)
            raise KernelError(f"the kernel could not start: {error}") from error

    def __init__(self, pid: int, connection_file: Path) -> None:
        self._pid = pid
        self._pidfd = os.pidfd_open(pid)
        self._folder = connection_file.parent
        self._ended: asyncio.Future[str] = asyncio.Future()
        self._heard = asyncio.Event()
        self._request: _Request | None = None

        self._client = AsyncKernelClient(context=zmq.asyncio.Context.instance())
        self._client.load_connection_file(str(connection_file))
        self._client.start_channels(stdin=False, hb=False, control=False)
        self._readers = [asyncio.create_task(self._read_output()), asyncio.create_task(self._drop_replies())]
        self._passing_on = asyncio.Lock()
        asyncio.get_running_loop().add_reader(self._pidfd, self._on_death)

    @property
    def has_ended(self) -> bool:
        return self._ended.done()

    async def wait_until_ready(self) -> None:
        """A subscriber misses what is published before it has joined, so this asks until it hears."""
        for _ in range(KERNEL_START_SECONDS * 2):
            if self.has_ended:
                break
            self._client.kernel_info()
            with suppress(TimeoutError):
                return await self._while_alive(asyncio.wait_for(self._heard.wait(), 0.5))
        self.stop("the kernel did not answer in time")
        raise KernelError(self._ended.result())

    async def run(self, execution: Execution) -> None:
        """Returns when the kernel is idle again."""
        if self.has_ended:
            raise KernelError(self._ended.result())
        content = {"code": execution.code, "silent": execution.is_warm_up, "stop_on_error": False}
        message = self._client.session.msg("execute_request", content, metadata={"env": execution.variables})
        self._request = _Request(message["header"]["msg_id"], execution)
        interrupter = asyncio.create_task(self._interrupt_if_abandoned(self._request))
        try:
            self._client.shell_channel.send(message)
            await self._while_alive(self._request.finished.wait())
        finally:
            self._request = None
            interrupter.cancel()

    def stop(self, cause: str) -> None:
        """Ends the kernel and what it started. A cell that is running fails with this cause."""
        if self.has_ended:
            return
        self._ended.set_result(cause)
        self._signal(signal.SIGKILL)
        asyncio.get_running_loop().remove_reader(self._pidfd)
        os.close(self._pidfd)
        for reader in self._readers:
            reader.cancel()
        self._client.shell_channel.stop()
        self._client.iopub_channel.stop()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _on_death(self) -> None:
        asyncio.get_running_loop().remove_reader(self._pidfd)
        self._readers.append(asyncio.create_task(self._stop_after_last_output()))

    async def _stop_after_last_output(self) -> None:
        while await self._client.iopub_channel.msg_ready() or self._passing_on.locked():
            await asyncio.sleep(0.05)
        self.stop("the kernel ended, perhaps for lack of memory; the context's variables are gone")

    def _signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._pid, number)

    async def _while_alive(self, work: Awaitable[object]) -> None:
        task = asyncio.ensure_future(work)
        either: list[asyncio.Future[Any]] = [task, self._ended]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if task.cancel():
            raise KernelError(self._ended.result())
        task.result()

    async def _interrupt_if_abandoned(self, request: _Request) -> None:
        await request.execution.abandoned.wait()
        await request.begun.wait()
        while True:
            self._signal(signal.SIGINT)
            await asyncio.sleep(INTERRUPT_SECONDS)

    async def _read_output(self) -> None:
        """Also between cells: a kernel waits for its output to be taken."""
        while True:
            try:
                await self._take_message()
            except (ValueError, TypeError, KeyError, AttributeError):
                logging.exception("a kernel sent a malformed message")

    async def _take_message(self) -> None:
        message = await self._client.iopub_channel.get_msg()
        self._heard.set()
        request, kind, content = self._request, message["msg_type"], message["content"]
        if not request or message["parent_header"].get("msg_id") != request.id:
            return
        if kind == "execute_input":
            request.begun.set()
        if kind == "status" and content["execution_state"] == "idle":
            request.finished.set()
        elif event := event_of(kind, content):
            async with self._passing_on:
                await request.execution.emit(event)

    async def _drop_replies(self) -> None:
        """They repeat what the output has said."""
        while True:
            await self._client.shell_channel.socket.recv_multipart()

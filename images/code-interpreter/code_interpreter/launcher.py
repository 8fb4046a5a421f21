"""Starts kernels by asking a process that has imported their libraries to fork (kernels/forker.py)."""

import asyncio
import json
import os
import site
import socket
import subprocess
import sys
from pathlib import Path

from code_interpreter.errors import KernelError


def _installed_libraries() -> dict[str, int]:
    """Changes when a package is installed, upgraded or removed."""
    folders = (*site.getsitepackages(), site.getusersitepackages())
    return {folder: os.stat(folder).st_mtime_ns for folder in folders if os.path.isdir(folder)}


class _Forker:
    def __init__(self, lifeline: int) -> None:
        self._libraries = _installed_libraries()
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.setblocking(False)
        with theirs:
            descriptors = (theirs.fileno(), lifeline)
            self._process = subprocess.Popen(
                [sys.executable, "-m", "code_interpreter.kernels.forker", *map(str, descriptors)],
                pass_fds=descriptors,
            )

    def is_usable(self) -> bool:
        return self._process.poll() is None and self._libraries == _installed_libraries()

    async def fork(self, request: dict[str, str]) -> int:
        loop = asyncio.get_running_loop()
        await loop.sock_sendall(self._socket, json.dumps(request).encode())
        return int(await loop.sock_recv(self._socket, 32))

    def close(self) -> None:
        """Its kernels run on."""
        self._socket.close()
        self._process.kill()
        self._process.wait()


class Launcher:
    def __init__(self) -> None:
        # Nothing is ever written. Kernels see the pipe close when the server ends, and end too.
        self._lifeline, _ = os.pipe()
        self._forker = _Forker(self._lifeline)
        self._turn = asyncio.Lock()

    async def launch(self, language: str, cwd: Path, connection_file: Path) -> int:
        """Gives the pid of a new kernel, which leads a process group."""
        request = {"language": language, "cwd": str(cwd), "connection_file": str(connection_file)}
        async with self._turn:
            try:
                if not self._forker.is_usable():
                    self._forker.close()
                    self._forker = _Forker(self._lifeline)
                return await self._forker.fork(request)
            except (OSError, ValueError) as error:
                raise KernelError("no kernel could be started: see /var/log/code-interpreter.log") from error

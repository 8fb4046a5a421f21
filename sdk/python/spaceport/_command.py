"""Runs one command to its end, taking its stream up again wherever it breaks."""

import base64
import codecs
import inspect
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from spaceport._errors import UNREACHABLE, SpaceportError, error_from
from spaceport._records import CommandResult
from spaceport._wire import Wire

_KEPT_BYTES = 8 << 20
_RESUME_SECONDS = 120
_RETRY_SECONDS = 0.5

OnOutput = Callable[[str], object]


class _ListenerError(Exception):
    """Carries a listener's own error past the code that would take it for a broken stream."""


class _Output:
    def __init__(self, listener: OnOutput | None) -> None:
        self.kept = bytearray()
        self.truncated = False
        self._listener = listener
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    async def add(self, data: bytes, *, final: bool = False) -> None:
        room = _KEPT_BYTES - len(self.kept)
        self.kept += data[:room]
        self.truncated |= len(data) > room
        if self._listener and (text := self._decoder.decode(data, final)):
            try:
                returned = self._listener(text)
                if inspect.isawaitable(returned):
                    await returned
            except Exception as error:
                raise _ListenerError(error) from None


class RunningCommand:
    def __init__(
        self, wire: Wire, sandbox_path: str, on_stdout: OnOutput | None, on_stderr: OnOutput | None
    ) -> None:
        self._wire = wire
        self._sandbox_path = sandbox_path
        self._outputs = {"stdout": _Output(on_stdout), "stderr": _Output(on_stderr)}
        self._process_path: str | None = None
        self._seq = 0
        self._was_heard = False
        self._has_gap = False
        self._exit: Any = None

    async def run(self, body: dict[str, Any]) -> CommandResult:
        try:
            await self._follow_to_exit(body)
        except BaseException as error:
            # After a cancel, a Ctrl-C or a listener's error, nobody is left to want it.
            if self._process_path and not self._exit:
                with suppress(SpaceportError):
                    await self._wire.call("POST", f"{self._process_path}:kill")
            if isinstance(error, _ListenerError):
                raise error.args[0] from error.args[0].__cause__
            raise
        stdout, stderr = self._outputs.values()
        return CommandResult(
            exit_code=self._exit["exit_code"],
            status=self._exit["status"],
            stdout=stdout.kept.decode(errors="replace"),
            stderr=stderr.kept.decode(errors="replace"),
            truncated=self._has_gap or stdout.truncated or stderr.truncated,
            out_of_memory=self._exit["out_of_memory"],
        )

    async def _follow_to_exit(self, body: dict[str, Any]) -> None:
        broke_at = 0.0
        while True:
            self._was_heard = False
            try:
                await self._attach(body)
                error = SpaceportError(
                    "the command's stream ended before it did", UNREACHABLE, retryable=True
                )
            except SpaceportError as raised:
                error = raised
            if self._exit:
                return
            if self._was_heard:
                broke_at = time.monotonic()
            if not (self._process_path and error.retryable) or time.monotonic() > broke_at + _RESUME_SECONDS:
                raise error
            await self._wire.sleep(_RETRY_SECONDS)

    async def _attach(self, body: dict[str, Any]) -> None:
        if self._process_path:
            path = f"{self._process_path}/output?follow=true"
            await self._wire.follow("GET", path, None, self._seq, self._take)
        else:
            await self._wire.follow("POST", f"{self._sandbox_path}/commands", body, 0, self._take)

    async def _take(self, event: Any) -> None:
        self._was_heard = True
        match event["type"]:
            case "command":
                self._process_path = f"{self._sandbox_path}/processes/{event['command']['process_id']}"
            case "stdout" | "stderr" as name:
                self._seq = event["seq"]
                await self._outputs[name].add(base64.b64decode(event["data_base64"]))
            case "resync_required":
                self._has_gap = True
            case "process_exited":
                self._exit = event
                for output in self._outputs.values():
                    await output.add(b"", final=True)
            case "error":
                raise error_from(event)

"""The HTTP API that E2B's code interpreter SDKs call."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from tornado.iostream import StreamClosedError
from tornado.web import Application, RequestHandler

from code_interpreter.constants import KEEPALIVE_SECONDS
from code_interpreter.contexts import Context, Contexts
from code_interpreter.errors import KernelError, RequestError
from code_interpreter.execution import END, Event, Execution

_KEEPALIVE: Event = {"type": "keepalive"}


def _check_text(name: str, value: object) -> str:
    if isinstance(value, str):
        with suppress(UnicodeEncodeError):
            value.encode()
            return value
    raise RequestError(400, f"{name} must be a string of valid Unicode")


def _optional_text(body: dict[str, Any], name: str) -> str | None:
    return None if body.get(name) is None else _check_text(name, body[name])


def _variables(body: dict[str, Any]) -> dict[str, str]:
    variables = body.get("env_vars")
    if variables is None:
        return {}
    if not isinstance(variables, dict):
        raise RequestError(400, "env_vars must be an object")
    for name, value in variables.items():
        assignment = _check_text("a name in env_vars", name) + _check_text(f"env_vars.{name}", value)
        if not name or "=" in name or "\0" in assignment:
            raise RequestError(400, f"env_vars: {name!r} is empty, or holds '=' or a NUL byte")
    return variables


def _view(context: Context) -> dict[str, str]:
    return {"id": context.id, "language": context.language, "cwd": str(context.cwd)}


class _Handler(RequestHandler):
    def initialize(self, contexts: Contexts) -> None:
        self.contexts = contexts

    def json_body(self) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            if isinstance(body := json.loads(self.request.body or b"{}"), dict):
                return body
        raise RequestError(400, "the body must be a JSON object")

    def reply(self, value: object) -> None:
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps(value))

    def log_exception(self, kind: Any, error: Any, traceback: Any) -> None:
        if not isinstance(error, RequestError):
            super().log_exception(kind, error, traceback)

    def write_error(self, status_code: int, **details: Any) -> None:
        """The SDKs quote the body in their exceptions, so it is plain text."""
        error = details["exc_info"][1] if "exc_info" in details else None
        if isinstance(error, RequestError):
            self.set_status(error.status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(str(error) if isinstance(error, RequestError | KernelError) else self._reason)


class _Health(_Handler):
    def get(self) -> None:
        self.reply("OK")


class _AllContexts(_Handler):
    def get(self) -> None:
        self.reply([_view(context) for context in self.contexts.all()])

    async def post(self) -> None:
        body = self.json_body()
        context = await self.contexts.create(_optional_text(body, "language"), _optional_text(body, "cwd"))
        self.reply(_view(context))


class _OneContext(_Handler):
    def delete(self, context_id: str) -> None:
        self.contexts.remove(self.contexts.find(context_id))


class _Restart(_Handler):
    async def post(self, context_id: str) -> None:
        await self.contexts.find(context_id).restart()


class _Execute(_Handler):
    _sender: asyncio.Task[None] | None = None

    async def post(self) -> None:
        body = self.json_body()
        context_id, language = _optional_text(body, "context_id"), _optional_text(body, "language")
        if context_id and language:
            raise RequestError(400, "give context_id or language, not both")
        execution = Execution(_check_text("code", body.get("code")), _variables(body))
        context = self.contexts.find(context_id) if context_id else self.contexts.default(language)

        self.set_header("Content-Type", "application/x-ndjson")
        self._sender = asyncio.create_task(self._send_events(execution))
        self._sender.add_done_callback(lambda _: execution.abandon())
        await context.run(execution)
        await asyncio.wait([self._sender])

    def on_connection_close(self) -> None:
        """A client has no other way to cancel."""
        if self._sender:
            self._sender.cancel()

    async def _send_events(self, execution: Execution) -> None:
        with suppress(StreamClosedError):
            while True:
                try:
                    async with asyncio.timeout(KEEPALIVE_SECONDS):
                        event = await execution.events.get()
                except TimeoutError:
                    event = _KEEPALIVE
                # Only ASCII: some clients also split lines at Unicode's separators.
                self.write(json.dumps(event) + "\n")
                if event is END:
                    return
                await self.flush()


def make_application(contexts: Contexts) -> Application:
    routes = {
        "/health": _Health,
        "/execute": _Execute,
        "/contexts": _AllContexts,
        "/contexts/([^/]+)": _OneContext,
        "/contexts/([^/]+)/restart": _Restart,
    }
    handlers = [(path, handler, {"contexts": contexts}) for path, handler in routes.items()]
    return Application(handlers, log_function=lambda _: None)

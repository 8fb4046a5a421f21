"""One cell on its way through a kernel, and the events that its client is sent."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any

from code_interpreter.constants import CHART_TYPE, TABLE_TYPE

Event = dict[str, Any]

END: Event = {"type": "end_of_execution"}

_FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    TABLE_TYPE: "data",
    CHART_TYPE: "chart",
}
_BASE64_FORMATS = ("png", "jpeg", "pdf")


@dataclass
class Execution:
    code: str
    variables: dict[str, str] = field(default_factory=dict)
    is_warm_up: bool = False
    # Bounded, so that a slow client slows the cell down and loses nothing.
    events: asyncio.Queue[Event] = field(default_factory=lambda: asyncio.Queue(16))
    abandoned: asyncio.Event = field(default_factory=asyncio.Event)

    async def emit(self, event: Event) -> None:
        if not self.abandoned.is_set():
            await self.events.put(event)

    def abandon(self) -> None:
        """Its client has gone."""
        self.abandoned.set()
        while not self.events.empty():
            self.events.get_nowait()


def output_event(stream: str, text: str) -> Event:
    return {"type": stream, "text": text, "timestamp": time.time_ns()}


def error_event(name: str, value: str, traceback: str = "") -> Event:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def _result_event(bundle: dict[str, Any], is_main: bool) -> Event:
    event: Event = {"type": "result", "is_main_result": is_main}
    for media_type, value in bundle.items():
        if name := _FORMATS.get(media_type):
            event[name] = value.strip() if name in _BASE64_FORMATS and isinstance(value, str) else value
        else:
            event.setdefault("extra", {})[media_type] = value
    return event


def event_of(kind: str, content: dict[str, Any]) -> Event | None:
    """Translates a Jupyter message. Most kinds mean nothing to a client."""
    match kind:
        case "execute_input":
            return {"type": "number_of_executions", "execution_count": content["execution_count"]}
        case "stream":
            return output_event(content["name"], content["text"])
        case "execute_result" | "display_data" | "update_display_data":
            return _result_event(content["data"], kind == "execute_result")
        case "error":
            return error_event(content["ename"], content["evalue"], "\n".join(content["traceback"]))
    return None

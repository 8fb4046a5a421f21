"""Reads server-sent events."""

import base64
import http.client
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass
class Event:
    name: str
    data: Any
    id: int | None = None


def output_of(events: Iterable[Event], stream: str = "stdout") -> bytes:
    return b"".join(base64.b64decode(event.data["data_base64"]) for event in events if event.name == stream)


def exit_of(events: Iterable[Event]) -> Any:
    (exited,) = (event.data for event in events if event.name == "process_exited")
    return exited


class EventStream:
    """Iterating gives events until the server ends the response."""

    def __init__(self, response: http.client.HTTPResponse) -> None:
        assert response.status in (200, 201), f"{response.status} {response.read()!r}"
        self.response = response
        self._lines = iter(response)

    def __enter__(self) -> "EventStream":
        return self

    def __exit__(self, *_: object) -> None:
        self.response.close()

    def __iter__(self) -> Iterator[Event]:
        fields: dict[str, str] = {}
        for line in self._lines:
            name, _, value = line.decode().rstrip("\n").partition(":")
            if name:
                fields[name] = value.removeprefix(" ")
            elif line == b"\n" and fields:
                event_id = int(fields["id"]) if "id" in fields else None
                yield Event(fields["event"], json.loads(fields["data"]), event_id)
                fields = {}

    def until(self, name: str) -> list[Event]:
        """Reads up to and including the next event of that name."""
        events = []
        for event in self:
            events.append(event)
            if event.name == name:
                return events
        raise AssertionError(f"the stream ended with no {name} event, after {events[-3:]}")

    def rest(self) -> list[Event]:
        with self:
            return list(self)

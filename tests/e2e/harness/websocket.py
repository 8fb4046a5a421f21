"""A session's WebSocket."""

import base64
import json
from typing import Any

from websockets.sync.client import ClientConnection, connect

from harness.events import Event, output_of
from harness.sandbox import Session
from harness.timing import PATIENCE


def dial(session: Session, query: str = "", *, with_header: bool = True, **options: Any) -> ClientConnection:
    url = session.data.origin.replace("http", "ws", 1) + session.attach["url"].removeprefix(
        session.data.origin
    )
    headers = {"Authorization": f"Bearer {session.data.token}"} if with_header else {}
    return connect(
        url + query, additional_headers=headers, open_timeout=PATIENCE, ping_interval=None, **options
    )


class Conversation:
    """Sends a client's frames, and keeps the server's in `events`."""

    def __init__(self, connection: ClientConnection) -> None:
        self.connection = connection
        self.events: list[Event] = []

    def send(self, kind: str, **fields: Any) -> None:
        self.connection.send(json.dumps({"type": kind} | fields))

    def type(self, data: bytes, seq: int = 1) -> None:
        self.send("input", seq=seq, data_base64=base64.b64encode(data).decode())

    def receive(self) -> Event:
        data = json.loads(self.connection.recv(PATIENCE))
        self.events.append(Event(data["type"], data))
        return self.events[-1]

    def until(self, name: str) -> Any:
        while (event := self.receive()).name != name:
            assert event.name not in ("error", "closed"), f"wanted {name}, got {event}"
        return event.data

    def until_output(self, text: bytes) -> None:
        while text not in output_of(self.events):
            self.until("stdout")

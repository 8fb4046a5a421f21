"""A plain HTTP client that hides nothing of the wire."""

import http.client
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar
from urllib.parse import urlencode, urlsplit

from harness.events import EventStream
from harness.timing import PATIENCE


@dataclass
class Reply:
    method: str
    path: str
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def __str__(self) -> str:
        return f"{self.method} {self.path[:200]} gave {self.status} {self.body[:1000]!r}"

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    def expect(self, status: int = 200) -> "Reply":
        assert self.status == status, str(self)
        return self

    def error(self, status: int, code: str | None = None) -> Any:
        """The error of either plane, with its details as a dictionary."""
        body = self.expect(status).json
        error = body.get("error", body)
        assert code in (None, error["code"]), str(self)
        return error | {"details": {detail["key"]: detail["value"] for detail in error.get("details", [])}}


@dataclass(frozen=True)
class Client:
    origin: str
    token: str | None = None

    # Sees every whole reply of every client.
    observer: ClassVar[Callable[[Reply], None] | None] = None

    def with_token(self, token: str | None) -> "Client":
        return replace(self, token=token)

    def open(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        raw: bytes | Iterable[bytes] | None = None,
        query: dict[str, Any] | None = None,
        headers: dict[str, str] | None = None,
    ) -> http.client.HTTPResponse:
        """Sends `body` as JSON, or `raw` as it is, on a connection that closes with the response."""
        sent = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        if body is not None:
            raw = json.dumps(body).encode()
            sent["Content-Type"] = "application/json"
        target = path.removeprefix(self.origin) + (f"?{urlencode(query)}" if query else "")
        connection = http.client.HTTPConnection(urlsplit(self.origin).netloc, timeout=PATIENCE)
        try:
            connection.request(method, target, raw, sent | (headers or {}))
            return connection.getresponse()
        finally:
            # The response holds the socket open until it is closed itself.
            if connection.sock:
                connection.sock.close()

    def request(self, method: str, path: str, body: Any = None, **options: Any) -> Reply:
        with self.open(method, path, body, **options) as response:
            reply = Reply(method, urlsplit(path).path, response.status, response.headers, response.read())
        if Client.observer:
            Client.observer(reply)
        return reply

    def get(self, path: str, **options: Any) -> Reply:
        return self.request("GET", path, **options)

    def post(self, path: str, body: Any = None, **options: Any) -> Reply:
        return self.request("POST", path, body, **options)

    def put(self, path: str, body: Any = None, **options: Any) -> Reply:
        return self.request("PUT", path, body, **options)

    def delete(self, path: str, **options: Any) -> Reply:
        return self.request("DELETE", path, **options)

    def events(self, path: str, body: Any = None, *, after: int | None = None, **options: Any) -> EventStream:
        """A GET, or with `body` a POST, whose reply is an event stream."""
        headers = {"Accept": "text/event-stream"} | ({} if after is None else {"Last-Event-ID": str(after)})
        return EventStream(
            self.open("GET" if body is None else "POST", path, body, headers=headers, **options)
        )

    def operation(self, method: str, path: str, body: Any = None) -> Any:
        """Starts an operation, and returns it once it has finished, well or badly."""
        return self.request(method, path, body, headers={"Prefer": "wait"}).expect(202).json["operation"]

    def complete(self, method: str, path: str, body: Any = None) -> Any:
        """The result of an operation that must succeed."""
        operation = self.operation(method, path, body)
        assert operation["state"] == "succeeded", operation
        return operation["result"]

    def list_all(self, path: str, **query: Any) -> list[Any]:
        """The items of every page."""
        items = []
        while True:
            page = self.get(path, query=query).expect().json
            items += page["data"]
            if page["next_cursor"] is None:
                return items
            query["cursor"] = page["next_cursor"]

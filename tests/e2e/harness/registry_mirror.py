"""A mirror in front of a registry, which records what it serves and can refuse as a rate limit does."""

import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from harness.images import Registry
from harness.service import free_port


class _Handler(BaseHTTPRequestHandler):
    server: "Mirror"

    def do_GET(self) -> None:
        if "/manifests/" in self.path and self.server.take_refusal():
            self.reply(429, {"Retry-After": "1"}, b"")
            return
        if self.server.moved_to and "/manifests/" in self.path:
            self.reply(307, {"Location": self.server.moved_to + self.path}, b"")
            return
        self.server.served.append(self.path)
        accept = {"Accept": ", ".join(self.headers.get_all("Accept", []))}
        try:
            reply = urllib.request.urlopen(
                urllib.request.Request(self.server.origin + self.path, headers=accept)
            )
        except urllib.error.HTTPError as refusal:
            reply = refusal
        self.reply(reply.status, {"Content-Type": reply.headers["Content-Type"]}, reply.read())

    def reply(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


class Mirror(ThreadingHTTPServer):
    """As a context manager it runs. It stands in for `mirrored`, a port of loopback where nothing listens."""

    def __init__(self, registry: Registry) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://{registry.host}"
        self.host = f"127.0.0.1:{self.server_port}"
        self.mirrored = f"127.0.0.1:{free_port()}"
        self.refusals = 0  # So many of the next requests for a manifest get a 429.
        self.moved_to = ""  # The origin that it redirects requests for a manifest to.
        self.served: list[str] = []
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def take_refusal(self) -> bool:
        with self._lock:
            if self.refusals == 0:
                return False
            self.refusals -= 1
            return True

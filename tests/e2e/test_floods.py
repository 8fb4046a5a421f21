"""One client cannot take the server's connections or memory from the others."""

import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

from harness.timing import PATIENCE

CONNECTIONS = 4096
MIB = 1 << 20


def dial(client):
    address = urlsplit(client.origin)
    return socket.create_connection((address.hostname, address.port), PATIENCE)


def test_connections_with_no_key_make_way_for_others(server, shared_sandbox):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    waiting = shared_sandbox.start(["sleep", "9999"])
    with ExitStack() as stack:
        stream = stack.enter_context(
            server.api.events(f"{shared_sandbox.path}/processes/{waiting.id}/output?follow=true")
        )
        for _ in range(CONNECTIONS + 200):
            idle = stack.enter_context(dial(server.api))
            idle.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
        shared_sandbox.post(f"/processes/{waiting.id}:kill").expect()
        stream.until("process_exited")


def test_many_large_bodies_at_once_are_all_answered_in_bounded_memory(server):
    def mib(name):
        status = Path(f"/proc/{server.pid}/status").read_text()
        return int(status.partition(f"{name}:")[2].split()[0]) // 1024

    body = b'{"unknown":[' + b"0," * (MIB - 16) + b"0]}"
    Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # Resets this process's peak.
    before = mib("VmRSS")

    def send(_):
        return server.api.post(
            "/v1/console-links", raw=body, headers={"Content-Type": "application/json"}
        ).status

    with ThreadPoolExecutor(60) as pool:
        assert set(pool.map(send, range(60))) == {201}
    assert mib("VmHWM") - before < 500


def test_a_body_that_is_cut_short_is_the_clients_error(server):
    with dial(server.api) as connection:
        head = f"POST /v1/sandboxes HTTP/1.1\r\nAuthorization: Bearer {server.api.token}\r\nContent-Length: 9"
        connection.sendall(f"{head}\r\n\r\n{{".encode())
        connection.shutdown(socket.SHUT_WR)
        reply = connection.makefile().read()
    assert reply.startswith("HTTP/1.1 400") and '"retryable":false' in reply

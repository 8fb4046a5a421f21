"""Reaching servers inside a sandbox."""

import http.client
import json
import random
import subprocess
import time
from urllib.parse import urlsplit

import pytest
from harness.timing import PATIENCE, eventually
from harness.websocket import dial
from websockets.exceptions import ConnectionClosed

WEB_PORT, ECHO_PORT, UNUSED_PORT, MUTE_PORT, ENDLESS_PORT = range(8000, 8005)

# All listen on the guest's loopback only. The echo answers once its input has ended; the mute one only reads.
SERVERS = f"""
import http.server, json, socket, socketserver, threading

class Web(http.server.BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.send_response(418)
        self.send_header("X-From", "guest")
        self.end_headers()
        self.wfile.write(json.dumps([self.command, self.path, body, dict(self.headers)]).encode())
    do_GET = do_POST = do_DELETE = answer

class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read())

class Mute(socketserver.StreamRequestHandler):
    def handle(self):
        self.connection.shutdown(socket.SHUT_WR)
        self.rfile.read()

class Endless(socketserver.StreamRequestHandler):
    def handle(self):
        path = self.rfile.readline().split()[1]
        length = b"Content-Length: 99\\r\\n" if path == b"/sized" else b""
        self.wfile.write(b"HTTP/1.1 200 OK\\r\\n" + length + b"\\r\\nfirst")
        while path == b"/flood":
            self.wfile.write(bytes(65536))
        self.rfile.read()

endless = socketserver.ThreadingTCPServer(("127.0.0.1", {ENDLESS_PORT}), Endless)
mute = socketserver.ThreadingTCPServer(("127.0.0.1", {MUTE_PORT}), Mute)
web = socketserver.ThreadingTCPServer(("127.0.0.1", {WEB_PORT}), Web)
echo = socketserver.ThreadingTCPServer(("127.0.0.1", {ECHO_PORT}), Echo)
for server in (web, mute, endless):
    threading.Thread(target=server.serve_forever).start()
print("listening", flush=True)
echo.serve_forever()
"""


@pytest.fixture(scope="module")
def host(shared_sandbox):
    command = shared_sandbox.command(["python3", "-c", SERVERS])
    with command.events() as stream:
        stream.until("stdout")
    yield shared_sandbox
    shared_sandbox.post(f"/processes/{command.id}:kill").expect()


def proxy_of(session):
    return f"/v1/sessions/{session.id}/proxy"


@pytest.mark.parametrize(("method", "body"), [("GET", ""), ("POST", "é" * 100_000), ("DELETE", "")], ids=len)
def test_the_proxy_passes_a_request_but_not_the_token(host, method, body):
    session = host.session("port", port=WEB_PORT, protocol="http")
    target = "/a%2Fb/c:d?x=1&y=%20"
    reply = session.data.request(
        method, proxy_of(session) + target, raw=body.encode(), headers={"X-Mine": "1"}
    )
    assert reply.expect(418).headers["X-From"] == "guest"
    *seen, headers = reply.json
    assert seen == [method, target, body]
    assert headers["X-Mine"] == "1"
    assert session.data.token not in reply.body.decode()


def test_the_proxy_needs_the_sessions_token(host):
    session = host.session("port", port=WEB_PORT, protocol="http")
    assert session.data.get(proxy_of(session)).expect(418).json[1] == "/"
    session.data.with_token(None).get(proxy_of(session)).error(401)
    command = host.command("true")
    command.data.get(proxy_of(session)).error(403)
    command.data.get(proxy_of(command)).error(400)


def test_a_websocket_carries_raw_bytes_and_half_closes(host):
    content = random.Random(4).randbytes(500_000)
    echoed = b""
    with dial(host.session("port", port=ECHO_PORT, protocol="tcp")) as connection:
        connection.send(content)
        connection.send(json.dumps({"type": "close_stdin"}))
        while True:
            frame = connection.recv(PATIENCE)
            if isinstance(frame, bytes):
                echoed += frame
            elif json.loads(frame)["type"] == "eof":
                break
    assert echoed == content


def test_a_revoked_session_is_closed_after_a_half_close_too(api, host):
    session = host.session("port", port=MUTE_PORT, protocol="tcp")
    with dial(session) as connection:
        assert json.loads(connection.recv(PATIENCE)) == {"type": "eof"}
        api.delete(f"{host.path}/sessions/{session.id}").expect()
        with pytest.raises(ConnectionClosed):
            connection.recv(PATIENCE)


@pytest.mark.parametrize("path", ["/sized", "/unsized"])
def test_revoking_a_session_cuts_a_request_that_it_is_passing(api, host, path):
    session = host.session("port", port=ENDLESS_PORT, protocol="http")
    with session.data.open("GET", proxy_of(session) + path) as reply:
        assert reply.read(5) == b"first"
        api.delete(f"{host.path}/sessions/{session.id}").expect()
        with pytest.raises(http.client.IncompleteRead):
            reply.read()


def unsent_bytes(server):
    """For each connection that the data plane holds and its client does not drain."""
    port = urlsplit(server.data.origin).port
    listed = subprocess.check_output(["ss", "-Htnp", f"sport = :{port}"], text=True).splitlines()
    queues = [int(line.split()[2]) for line in listed if f"pid={server.pid}," in line]
    return sorted(size for size in queues if size > 0)


def test_revoking_a_session_frees_the_server_of_clients_that_do_not_read(server, host):
    port = host.session("port", port=ENDLESS_PORT, protocol="http")
    flood = host.command(["cat", "/dev/zero"])

    def all_are_stalled():
        before = unsent_bytes(server)
        time.sleep(1)
        return len(before) == 4 and unsent_bytes(server) == before

    with (
        port.data.open("GET", proxy_of(port) + "/flood"),
        dial(port, close_timeout=0) as raw,
        dial(flood, close_timeout=0),
        flood.events(),
    ):
        raw.send(b"GET /flood HTTP/1.1\r\n")
        eventually(all_are_stalled, "the four streams to stall")
        for session in (port, flood):
            server.api.delete(f"{host.path}/sessions/{session.id}").expect()
        eventually(lambda: not unsent_bytes(server), "the server to let go of them")
    host.post(f"/processes/{flood.id}:kill")


def test_a_port_where_nothing_listens_is_named(host):
    session = host.session("port", port=UNUSED_PORT, protocol="http")
    assert (
        str(UNUSED_PORT) in session.data.get(proxy_of(session) + "/").error(502, "upstream_error")["message"]
    )


def test_a_closed_port_refuses_sessions_until_it_is_opened(host):
    session = host.session("port", port=WEB_PORT, protocol="http")
    closed = host.post(f"/ports/{WEB_PORT}/close").expect().json["exposure"]
    assert (closed["port"], closed["desired_state"]) == (WEB_PORT, "closed")
    session.data.get(proxy_of(session) + "/").error(403)
    host.post("/port-sessions", {"port": WEB_PORT, "protocol": "http"}).error(403, "forbidden")

    opened = host.post(f"/ports/{WEB_PORT}/open", {"protocol": "tcp"}).expect().json["exposure"]
    assert (opened["desired_state"], opened["visibility"]) == ("open", "private")
    assert host.get("/ports").expect().json == {"exposures": [opened]}
    session.data.get(proxy_of(session) + "/").expect(418)


@pytest.mark.parametrize(("port", "status"), [(0, 400), (65536, 422)])
def test_a_port_out_of_range_is_refused(host, port, status):
    host.post(f"/ports/{port}/open").error(400)
    host.post("/port-sessions", {"port": port, "protocol": "tcp"}).error(status)

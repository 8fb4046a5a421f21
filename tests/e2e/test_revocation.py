"""Revoking an API key ends all that it obtained, and nothing of another key's."""

import json
import struct
from contextlib import ExitStack
from dataclasses import replace
from http.client import IncompleteRead

import pytest
from harness.e2b import signed_download
from harness.tenant import Tenant
from harness.timing import PATIENCE, eventually
from harness.websocket import Conversation, dial
from websockets.exceptions import ConnectionClosed

PORT = 8000
# "/endless" never ends its reply.
SERVER = f"""
import socket
listener, held = socket.create_server(("127.0.0.1", {PORT})), []
print("listening", flush=True)
while True:
    held.append(client := listener.accept()[0])
    length = 9 if b"endless" in client.recv(65536) else 0
    client.sendall(b"HTTP/1.1 200 OK\\r\\nContent-Length: %d\\r\\n\\r\\n" % length)
"""


@pytest.fixture(scope="module")
def tenant(shared_server):
    with Tenant(shared_server) as made:
        yield made


@pytest.fixture(scope="module")
def sandbox(tenant):
    made = tenant.create()
    with made.command(["python3", "-c", SERVER]).events() as stream:
        stream.until("stdout")
    made.sleeper = made.start(["sleep", "9999"]).id
    return made


class Holder:
    """A new key, and one of each token that it can obtain."""

    def __init__(self, tenant, sandbox, *options):
        self.key = tenant.admin("key", "create", "--tenant", tenant.name, *options)
        self.data = tenant.server.data
        self.api = tenant.api.with_token(self.key["key"])
        self.sandbox = replace(sandbox, api=self.api)
        self.port = self.sandbox.session("port", port=PORT, protocol="http")
        self.proxy = f"/v1/sessions/{self.port.id}/proxy"
        tokens = self.api.post(f"/sandboxes/{sandbox.id}/connect", {"timeout": 3600}).expect().json
        self.agent = {"X-Access-Token": tokens["envdAccessToken"]}
        self.ports = {
            "E2b-Sandbox-Id": sandbox.id,
            "E2b-Sandbox-Port": str(PORT),
            "E2B-Traffic-Access-Token": tokens["trafficAccessToken"],
        }
        self.signed = signed_download("/etc/passwd", tokens["envdAccessToken"])
        self.api.post("/v3/templates", {"name": "unbuilt"}).expect(202)
        link = self.api.get(f"/templates/unbuilt/files/{'0' * 64}").expect(201).json["url"]
        self.upload = link.removeprefix(self.api.origin)

    def statuses(self):
        return {
            "attach token": self.port.data.get(f"{self.proxy}/").status,
            "access token": self.data.post("/process.Process/List", {}, headers=self.agent).status,
            "token for ports": self.data.get("/", headers=self.ports).status,
            "signed URL": self.data.get("/files", query=self.signed).status,
            "signed URL that names its sandbox": self.data.get(
                "/files", query=self.signed, headers={"E2b-Sandbox-Id": self.sandbox.id}
            ).status,
            "upload link": self.api.with_token(None).put(self.upload, raw=bytes(1024)).status,
        }


def test_a_keys_tokens_and_links_end_with_it_also_after_a_restart(tenant, sandbox):
    revoked, other = Holder(tenant, sandbox), Holder(tenant, sandbox)
    working = revoked.statuses()
    assert working == dict.fromkeys(working, 200)
    tenant.admin("key", "revoke", revoked.key["id"])
    assert (revoked.statuses(), other.statuses()) == (dict.fromkeys(working, 401), working)
    tenant.server.restart()
    assert (revoked.statuses(), other.statuses()) == (dict.fromkeys(working, 401), working)

    # A token cannot be passed off as another key's.
    borrowed = revoked.agent["X-Access-Token"].replace(revoked.key["id"], other.key["id"])
    assert borrowed != revoked.agent["X-Access-Token"]
    for token in (borrowed, borrowed.removesuffix(other.key["id"])):
        revoked.data.post("/process.Process/List", {}, headers={"X-Access-Token": token}).expect(401)


def test_a_keys_open_streams_end_with_it(tenant, sandbox):
    holder = Holder(tenant, sandbox)
    start = json.dumps({"process": {"cmd": "sleep", "args": ["9999"]}}).encode()
    with ExitStack() as stack:
        replies = [
            holder.api.open("GET", f"{sandbox.path}/processes/{sandbox.sleeper}/output?follow=true"),
            holder.port.data.open("GET", f"{holder.proxy}/endless"),
            holder.data.open("GET", "/endless", headers=holder.ports),
            holder.data.open(
                "POST",
                "/process.Process/Start",
                raw=struct.pack("!BI", 0, len(start)) + start,
                headers=holder.agent | {"Content-Type": "application/connect+json"},
            ),
        ]
        assert [stack.enter_context(reply).status for reply in replies] == [200] * len(replies)
        events = stack.enter_context(holder.sandbox.command(["sleep", "9999"]).events())
        events.until("process_started")
        terminal = Conversation(stack.enter_context(dial(holder.sandbox.session("terminal"))))
        terminal.until("process_started")
        others = Conversation(stack.enter_context(dial(sandbox.command(["cat"], stdin=True))))
        others.until("process_started")

        tenant.admin("key", "revoke", holder.key["id"])
        for reply in replies:
            with pytest.raises(IncompleteRead):
                reply.read()
        assert events.rest()[-1].data["reason"] == terminal.until("closed")["reason"] == "revoked"
        with pytest.raises(ConnectionClosed):
            terminal.connection.recv(PATIENCE)
        others.type(b"still here\n")
        others.until_output(b"still here\n")


def test_a_key_that_expires_ends_its_streams(tenant, sandbox):
    lives = (2**power for power in range(12))

    def stream_of_a_brief_key():
        brief = tenant.client("--expires-in", f"{next(lives)}s")
        reply = brief.open("GET", f"{sandbox.path}/processes/{sandbox.sleeper}/output?follow=true")
        return reply if reply.status == 200 else reply.close()

    with (
        eventually(stream_of_a_brief_key, "a stream in the key's time") as reply,
        pytest.raises(IncompleteRead),
    ):
        reply.read()


def test_a_key_that_revokes_itself_is_answered(shared_server):
    keys = "/admin/api/v1/keys"
    key = shared_server.api.post(keys, {"tenant": "default", "role": "operator"}).expect(201).json
    own = shared_server.api.with_token(key["key"])
    assert own.delete(f"{keys}/{key['id']}").expect().json["state"] == "revoked"

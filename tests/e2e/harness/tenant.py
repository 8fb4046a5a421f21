"""A tenant of its own for one test."""

import json
import uuid
from typing import Any

from harness.client import Client
from harness.sandbox import Sandbox
from harness.server import Server


class Tenant:
    """As a context manager it is deleted in the end, with all that it has. `api` has a member's key."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.name = server.cli.output("admin", "tenant", "create", f"team-{uuid.uuid4().hex[:8]}")
        self.api = self.client()

    def __enter__(self) -> "Tenant":
        return self

    def __exit__(self, *_: object) -> None:
        if not self.server.is_running:
            self.server.start()
        reply = self.server.api.delete(f"/admin/api/v1/tenants/{self.name}", query={"force": "true"})
        assert reply.status in (200, 404), str(reply)

    def admin(self, *arguments: object, stdin: str = "") -> Any:
        """The result of an operator's command that must succeed."""
        return json.loads(self.server.cli.output("admin", *arguments, "--json", stdin=stdin.encode()))

    def client(self, *options: object) -> Client:
        key = self.server.cli.output("admin", "key", "create", "--tenant", self.name, *options)
        return self.server.api.with_token(key)

    def set_quota(self, *options: object) -> None:
        self.admin("quota", "set", self.name, *options)

    def usage(self) -> Any:
        return self.admin("usage", self.name)

    def create(self, **fields: Any) -> Sandbox:
        """A running sandbox that takes no rolling snapshots and has no way out."""
        body = {
            "template": "base",
            "snapshots": {"enabled": False},
            "network_policy": {"egress": {"default_action": "deny"}},
        }
        made = self.api.complete("POST", "/v1/sandboxes", body | fields)
        return Sandbox(made["sandbox_id"], self.api, self.server.data)

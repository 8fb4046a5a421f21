"""E2B's JavaScript SDK and its command, unmodified."""

import json
import re
import uuid
from pathlib import Path

from harness.e2b import run_cli, run_node
from harness.timing import eventually


def test_the_javascript_sdk(server):
    program = Path(__file__).with_name("e2b_sdk.mjs").read_text()
    assert run_node(server, program).split() == ["commands", "files", "watch", "terminal", "pause", "kill"]


def test_the_commands_for_sandboxes(server):
    def e2b(*arguments, **options):
        done = run_cli(server, "sandbox", *arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    sandbox_id = re.search(r"\b[0-9a-f]{32}\b", e2b("create", "base", "--detach", "--timeout", "3600"))[0]
    assert sandbox_id in [found["sandboxId"] for found in json.loads(e2b("list", "--format", "json"))]
    assert json.loads(e2b("info", sandbox_id, "--format", "json"))["state"] == "running"

    mark = uuid.uuid4().hex
    done = run_cli(server, "sandbox", "exec", sandbox_id, f"cat; exit 3 # {mark}", stdin="piped")
    assert (done.returncode, done.stdout) == (3, "piped")
    assert mark in e2b("logs", sandbox_id)
    eventually(lambda: "CPU" in e2b("metrics", sandbox_id), "a sample")

    native = server.sandbox(sandbox_id)
    # A server's first snapshot stores the template too, which may take longer than the command waits.
    native.checkpoint()
    e2b("pause", sandbox_id)
    assert native.state == "suspended"
    e2b("resume", sandbox_id)
    assert native.state == "running"
    e2b("kill", sandbox_id)
    native.get().expect(404)

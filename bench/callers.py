"""The interfaces that users call, each behind the same methods."""

import http.client
import json
import subprocess
from types import ModuleType
from typing import Any, Self
from urllib.parse import urlsplit

import spaceport
from harness.server import Server


class Caller:
    """A `box` is whatever its `create` gave."""

    name: str
    lacks: tuple[str, ...] = ()  # Features, by their names in interfaces.py.
    remembered: Any

    def remember(self, value: Any) -> None:
        self.remembered = value


class Http(Caller):
    """The native API over one kept connection."""

    name = "HTTP"

    def __init__(self, server: Server) -> None:
        self._connection = http.client.HTTPConnection(urlsplit(server.api.origin).netloc)
        self._headers = {
            "Authorization": f"Bearer {server.cli.env['SPACE_API_TOKEN']}",
            "Content-Type": "application/json",
            "Prefer": "wait",
        }

    def send(self, method: str, path: str, body: bytes | None = None) -> bytes:
        self._connection.request(method, path, body, self._headers)
        reply = self._connection.getresponse()
        content = reply.read()
        assert reply.status < 300, content
        return content

    def ask(self, method: str, path: str, /, **body: object) -> Any:
        reply = json.loads(self.send(method, path, json.dumps(body).encode() if method == "POST" else None))
        assert "operation_id" not in reply or reply["operation"]["result"], reply
        return reply["operation"]["result"] if "operation_id" in reply else reply

    def create(self) -> str:
        return "/v1/sandboxes/" + str(self.ask("POST", "/v1/sandboxes", template="base")["sandbox_id"])

    def delete(self, box: str) -> None:
        self.ask("DELETE", box)

    def run(self, box: str, script: str) -> str:
        return str(self.ask("POST", f"{box}:exec", command=["sh", "-c", script])["stdout"])

    def write(self, box: str, path: str, content: bytes) -> None:
        self.send("PUT", f"{box}/files/content?path={path}", content)

    def read(self, box: str, path: str) -> bytes:
        return self.send("GET", f"{box}/files/content?path={path}")

    def count_files(self, box: str, path: str) -> int:
        return len(self.ask("POST", f"{box}/files:list", path=path)["entries"])

    def snapshot(self, box: str) -> str:
        return str(self.ask("POST", f"{box}:checkpoint")["snapshot_id"])

    def rollback(self, box: str, snapshot: str) -> None:
        self.ask("POST", f"{box}:rollback", snapshot=snapshot)

    def fork(self, box: str) -> None:
        assert self.ask("POST", f"{box}:fork")["results"][0]["sandbox_id"]

    def count_changes(self, box: str, snapshot: str) -> int:
        return len(self.ask("GET", f"{box}/snapshots/{snapshot}/diff?path=/home/user")["changes"])

    def suspend(self, box: str) -> None:
        self.ask("POST", f"{box}:suspend")

    def wake(self, box: str) -> None:
        self.ask("POST", f"{box}:wake")

    def count_sandboxes(self) -> int:
        return len(self.ask("GET", "/v1/sandboxes")["data"])


class Cli(Caller):
    name = "CLI"
    lacks = ("list 3,000 files",)

    def __init__(self, server: Server) -> None:
        self._space = server.cli.output

    def create(self) -> str:
        return self._space("create")

    def delete(self, box: str) -> None:
        self._space("rm", box)

    def run(self, box: str, script: str) -> str:
        return self._space("exec", box, "--", "sh", "-c", script) + "\n"

    def write(self, box: str, path: str, content: bytes) -> None:
        self._space("cp", "-", f"{box}:{path}", stdin=content)

    def read(self, box: str, path: str) -> bytes:
        return self._space("cp", f"{box}:{path}", "-").encode()

    def snapshot(self, box: str) -> str:
        return self._space("snapshot", box)

    def rollback(self, box: str, snapshot: str) -> None:
        self._space("rollback", box, snapshot)

    def fork(self, box: str) -> None:
        self._space("fork", box)

    def count_changes(self, box: str, snapshot: str) -> int:
        return len(self._space("diff", box, snapshot, "/home/user").splitlines())

    def suspend(self, box: str) -> None:
        self._space("suspend", box)

    def wake(self, box: str) -> None:
        self._space("wake", box)

    def count_sandboxes(self) -> int:
        return len(self._space("ls").splitlines()) - 1


class Ours(Caller):
    name = "Python"

    def __init__(self, server: Server) -> None:
        self._client = spaceport.Client(server.api.origin, server.cli.env["SPACE_API_TOKEN"])

    def create(self) -> spaceport.Sandbox:
        return self._client.create()

    def run(self, box: spaceport.Sandbox, script: str) -> str:
        return box.run(script).stdout

    def count_files(self, box: spaceport.Sandbox, path: str) -> int:
        return len(box.list_files(path))

    def count_changes(self, box: spaceport.Sandbox, snapshot: str) -> int:
        return len(box.diff(snapshot, "/home/user").changes)

    def count_sandboxes(self) -> int:
        return len(self._client.sandboxes())

    def __getattr__(self, feature: str) -> Any:
        return getattr(spaceport.Sandbox, feature)


class E2b(Caller):
    name = "E2B"
    lacks = ("rollback", "diff")

    def __init__(self, sdk: ModuleType) -> None:
        self._sandboxes = sdk.Sandbox

    def create(self) -> Any:
        return self._sandboxes.create(timeout=3600)

    def delete(self, box: Any) -> None:
        box.kill()

    def run(self, box: Any, script: str) -> str:
        return str(box.commands.run(script).stdout)

    def write(self, box: Any, path: str, content: bytes) -> None:
        box.files.write(path, content)

    def read(self, box: Any, path: str) -> bytes:
        return bytes(box.files.read(path, format="bytes"))

    def count_files(self, box: Any, path: str) -> int:
        return len(box.files.list(path))

    def snapshot(self, box: Any) -> str:
        return str(box.create_snapshot().snapshot_id)

    def fork(self, box: Any) -> None:
        assert isinstance(box.fork()[0], self._sandboxes)

    def suspend(self, box: Any) -> None:
        box.pause()

    def wake(self, box: Any) -> None:
        box.connect(timeout=3600)

    def count_sandboxes(self) -> int:
        return len(self._sandboxes.list().next_items())


class Mcp(Caller):
    """`space mcp` on its bare pipes."""

    name = "MCP"
    lacks = ("7 MB of output", "list 3,000 files", "diff", "suspend", "wake")

    def __init__(self, server: Server) -> None:
        self._program = server.cli.spawn("mcp", stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self) -> Self:
        client = {"name": "bench", "version": "1"}
        self._ask("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
        return self

    def __exit__(self, *_: object) -> None:
        self._program.communicate()

    def _ask(self, method: str, **params: object) -> Any:
        assert self._program.stdin and self._program.stdout
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        self._program.stdin.write(json.dumps(request).encode() + b"\n")
        self._program.stdin.flush()
        return json.loads(self._program.stdout.readline())["result"]

    def _call(self, tool: str, **arguments: object) -> Any:
        result = self._ask("tools/call", name=tool, arguments=arguments)
        assert not result.get("isError"), result
        return result["structuredContent"]

    def create(self) -> str:
        return str(self._call("create_sandbox")["sandbox_id"])

    def delete(self, box: str) -> None:
        self._call("delete_sandbox", sandbox_id=box)

    def run(self, box: str, script: str) -> str:
        return str(self._call("run_command", sandbox_id=box, command=script)["stdout"])

    def write(self, box: str, path: str, content: bytes) -> None:
        self._call("write_file", sandbox_id=box, path=path, content=content.decode())

    def read(self, box: str, path: str) -> bytes:
        pieces = [self._call("read_file", sandbox_id=box, path=path)]
        while offset := pieces[-1].get("next_offset"):
            pieces.append(self._call("read_file", sandbox_id=box, path=path, offset=offset))
        return "".join(piece["content"] for piece in pieces).encode()

    def snapshot(self, box: str) -> str:
        return str(self._call("snapshot", sandbox_id=box)["snapshot_id"])

    def rollback(self, box: str, snapshot: str) -> None:
        self._call("rollback", sandbox_id=box, snapshot_id=snapshot)

    def fork(self, box: str) -> None:
        assert self._call("fork", sandbox_id=box)["sandbox_ids"]

    def count_sandboxes(self) -> int:
        return len(self._call("list_sandboxes")["sandboxes"])

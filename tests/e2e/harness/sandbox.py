"""One sandbox, as a user of the API sees it."""

from dataclasses import dataclass
from typing import Any

from harness.client import Client, Reply
from harness.events import EventStream
from harness.timing import eventually

NO_ROLLING = {"enabled": False}  # For a create's `snapshots`.


def command_body(command: str | list[str], **fields: Any) -> dict[str, Any]:
    """A string is a shell script."""
    return {"command": ["sh", "-c", command] if isinstance(command, str) else command} | fields


@dataclass
class Session:
    """A command, terminal, port or watch. `data` holds its attach token."""

    id: str
    attach: dict[str, Any]
    data: Client

    def events(self, after: int | None = None) -> EventStream:
        return self.data.events(self.attach["events_url"], after=after)


@dataclass
class Sandbox:
    id: str
    api: Client
    data: Client

    @property
    def path(self) -> str:
        return f"/v1/sandboxes/{self.id}"

    def get(self, suffix: str = "", **options: Any) -> Reply:
        return self.api.get(self.path + suffix, **options)

    def post(self, suffix: str, body: Any = None, **options: Any) -> Reply:
        return self.api.post(self.path + suffix, body, **options)

    def info(self) -> Any:
        """Finds it after its end too."""
        return self.get(query={"include_deleted": "true"}).expect().json

    @property
    def state(self) -> str:
        return self.info()["state"]

    def wait_for(self, state: str) -> None:
        eventually(lambda: self.state == state, f"the sandbox to be {state}")

    def act(self, action: str, body: Any = None) -> Any:
        """The result of an action, such as "pause", that must succeed."""
        return self.api.complete("POST", f"{self.path}:{action}", body)

    def checkpoint(self, label: str | None = None) -> str:
        return self.act("checkpoint", {"label": label})["snapshot_id"]

    def snapshots(self) -> list[Any]:
        """Newest first."""
        return self.api.list_all(f"{self.path}/snapshots")

    def fork(self, count: int = 1) -> list["Sandbox"]:
        results = self.act("fork", {"count": count})["results"]
        assert [child["error"] for child in results] == [None] * count
        return [Sandbox(child["sandbox_id"], self.api, self.data) for child in results]

    def delete(self) -> None:
        self.api.complete("DELETE", self.path)

    def exec(self, command: str | list[str], **fields: Any) -> Any:
        return self.post(":exec", command_body(command, **fields)).expect().json

    def run(self, command: str | list[str], **fields: Any) -> str:
        """The output, without its last newline, of a command that must succeed."""
        result = self.exec(command, **fields)
        assert result["exit_code"] == 0, result
        return result["stdout"].removesuffix("\n")

    def python(self, program: str, **fields: Any) -> str:
        """With only the standard library, which starts sooner."""
        return self.run(["python3", "-S", "-c", program], **fields)

    def command(self, command: str | list[str], **fields: Any) -> Session:
        """Nothing runs until the first attach."""
        return self.session_of(self.post("/commands", command_body(command, **fields)))

    def start(self, command: str | list[str], **fields: Any) -> Session:
        """Leaves a command running, with nobody attached."""
        session = self.command(command, **fields)
        with session.events() as stream:
            stream.until("process_started")
        return session

    def session(self, kind: str, **fields: Any) -> Session:
        return self.session_of(self.post(f"/{kind}-sessions", fields))

    def session_of(self, reply: Reply) -> Session:
        made = reply.expect(201).json
        attach = made["attach"]
        return Session(made.get("id") or made["session_id"], attach, self.data.with_token(attach["token"]))

    def write(self, path: str, content: bytes, **query: Any) -> Any:
        return (
            self.api.put(f"{self.path}/files/content", raw=content, query={"path": path} | query)
            .expect()
            .json
        )

    def read(self, path: str, **query: Any) -> bytes:
        return self.get("/files/content", query={"path": path} | query).expect().body

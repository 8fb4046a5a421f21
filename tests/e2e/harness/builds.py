"""Template builds through the native API."""

import hashlib
from dataclasses import dataclass
from typing import Any

from harness.client import Client
from harness.timing import eventually


def run(script: str, **fields: Any) -> dict[str, Any]:
    return {"kind": "run", "command": ["/bin/sh", "-c", script]} | fields


def copy(sources: list[str], path: str, **fields: Any) -> dict[str, Any]:
    return {"kind": "copy", "sources": sources, "path": path} | fields


def stage(reference: str, *steps: dict[str, Any], kind: str = "template_or_image") -> dict[str, Any]:
    return {"from": {"kind": kind, "reference": reference}, "steps": list(steps)}


def upload(api: Client, archive: bytes) -> str:
    digest = hashlib.sha256(archive).hexdigest()
    api.put(f"/v1/template-uploads/{digest}", raw=archive).expect()
    return digest


@dataclass
class Build:
    api: Client
    path: str

    @classmethod
    def start(cls, api: Client, name: str, *stages: Any, startup: Any = None, **fields: Any) -> "Build":
        body = {"name": name, "plan": {"stages": list(stages), "startup": startup}} | fields
        return cls(api, f"/v1/template-builds/{api.post('/v1/template-builds', body).expect().json['id']}")

    def log(self) -> list[str]:
        return [line["text"] for line in self.api.get(f"{self.path}/log").expect().json["lines"]]

    def end(self, state: str = "ready") -> Any:
        eventually(lambda: self.api.get(self.path).expect().json["ended_at"], "the build to end")
        build = self.api.get(self.path).json
        assert build["state"] == state, (build, self.log())
        return build

    def failure(self) -> str:
        return self.end("failed")["error"]["message"]

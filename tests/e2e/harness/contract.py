"""Holds JSON replies to api/openapi.json. A field that the document lacks is a fault too."""

import functools
import json
import re
from typing import Any

from jsonschema import Draft4Validator

from harness.cli import PROJECT
from harness.client import Reply

DOCUMENT = json.loads((PROJECT / "api/openapi.json").read_text())
ROUTES = {
    template: re.compile("/v1" + re.sub(r"\{\w+\}", "[^/:]+", template)) for template in DOCUMENT["paths"]
}


def resolve(node: Any) -> Any:
    """Follows a reference."""
    if "$ref" not in node:
        return node
    return functools.reduce(dict.__getitem__, node["$ref"].split("/")[1:], DOCUMENT)


def _as_json_schema(schema: Any) -> Any:
    schema = dict(resolve(schema))
    if "properties" in schema:
        schema["properties"] = {name: _as_json_schema(part) for name, part in schema["properties"].items()}
        schema.setdefault("additionalProperties", False)
    for keyword in ("items", "additionalProperties"):
        if isinstance(schema.get(keyword), dict):
            schema[keyword] = _as_json_schema(schema[keyword])
    if "allOf" in schema:
        schema["allOf"] = [_as_json_schema(part) for part in schema["allOf"]]
    if schema.get("format") == "date-time":
        schema["pattern"] = r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$"
    return {"anyOf": [{"type": "null"}, schema]} if schema.get("nullable") else schema


@functools.cache
def _validator(template: str, method: str, status: str) -> Draft4Validator:
    responses = DOCUMENT["paths"][template][method]["responses"]
    response = responses.get(status) or responses.get(f"{status[0]}XX")
    assert response, f"api/openapi.json gives {method} {template} no status {status}"
    return Draft4Validator(_as_json_schema(resolve(response)["content"]["application/json"]["schema"]))


def check(reply: Reply) -> None:
    if reply.headers.get_content_type() != "application/json" or "/proxy/" in reply.path:
        return
    method = reply.method.lower()
    for template, pattern in ROUTES.items():
        if pattern.fullmatch(reply.path) and method in DOCUMENT["paths"][template]:
            validator = _validator(template, method, str(reply.status))
            faults = [f"{fault.json_path}: {fault.message}" for fault in validator.iter_errors(reply.json)]
            assert not faults, f"{reply}, which does not fit api/openapi.json: {faults}"

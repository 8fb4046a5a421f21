"""Holds every request that the Firecracker driver can send to Firecracker's own description of its API.

FIRECRACKER_API names that description: src/firecracker/swagger/firecracker.yaml in Firecracker's source.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml

CHECKOUT = Path(__file__).resolve().parents[2]
DESCRIPTION = os.environ.get("FIRECRACKER_API")

pytestmark = pytest.mark.skipif(not DESCRIPTION, reason="FIRECRACKER_API is not set")


@pytest.fixture(scope="module")
def api():
    description = yaml.safe_load(Path(DESCRIPTION).read_text())
    # Firecracker refuses unknown members, though its description does not say so.
    for definition in description["definitions"].values():
        if "properties" in definition:
            definition["additionalProperties"] = False
    return description


@pytest.fixture(scope="module")
def sent():
    programs = Path(os.environ.get("SPACE_BIN", CHECKOUT / "build/release/space")).parent
    return json.loads(subprocess.check_output([programs / "firecracker_requests"]))


def validate(api, request):
    for template, operations in api["paths"].items():
        if match := re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>\\w+)", template), request["path"]):
            parameters = operations[request["method"].lower()].get("parameters", [])
            schema = next((each["schema"] for each in parameters if each["in"] == "body"), {"type": "null"})
            jsonschema.Draft4Validator({**schema, "definitions": api["definitions"]}).validate(
                request["body"]
            )
            for name, value in match.groupdict().items():
                assert request["body"][name] == value
            return
    pytest.fail(f"no such path: {request['path']}")


def test_every_request_fits(api, sent):
    assert {"/", "/actions", "/snapshot/create", "/snapshot/load", "/vm"} <= {each["path"] for each in sent}
    for request in sent:
        validate(api, request)


@pytest.mark.parametrize("body", [{"state": "Asleep"}, {"state": "Paused", "extra": 1}, {}, None])
def test_a_wrong_request_does_not(api, body):
    with pytest.raises(jsonschema.ValidationError):
        validate(api, {"method": "PATCH", "path": "/vm", "body": body})

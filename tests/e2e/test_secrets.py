"""Secrets that sandboxes use and never hold."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from harness.egress import API, curl, only, python
from harness.timing import eventually

WELCOME = "welcome 200"
GRPC_CLIENT = """
const session = require("http2").connect("https://h2.mock.test");
const call = session.request({":method": "POST", ":path": "/echo.Echo/Chat", "te": "trailers"});
call.write("ping");
call.once("data", data => { console.log(String(data)); call.resume(); call.end(); });
call.on("trailers", trailers => { console.log(trailers["grpc-status"], trailers.seen); session.close(); });
"""


@contextmanager
def service(command, *probe):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        try:
            eventually(
                lambda: (
                    subprocess.run(["curl", "-sf", *probe], capture_output=True, check=False).returncode == 0
                ),
                probe[0],
            )
            yield
        finally:
            child.kill()


def call(url, body, *headers):
    command = ["curl", "-sf", url, "-d", json.dumps(body), *(f"-H{header}" for header in headers)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


@contextmanager
def restarted(server, env, **settings):
    server.stop()
    server.env = env
    server.start(**settings)
    try:
        yield
    finally:
        server.env = {}
        server.restart()


def test_streams_grpc_and_websockets_are_not_buffered(online, world, token):
    sandbox = online.create(secrets=["key"])
    mask = "Bearer " + "*" * len(token)
    assert sandbox.run(["node", "-e", GRPC_CLIENT]) == f"ping\n0 {mask}"
    assert world.requests[0].headers["authorization"] == f"Bearer {token}"

    upgrade = (
        f"GET /switch HTTP/1.1\r\nHost: {API}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nframe\n"
    )
    frames = python(sandbox, f"c = secure({API!r}); c.sendall({upgrade.encode()!r}); print(rest(c))")
    assert frames.endswith(f"{mask}frame\\n'")

    world.site.stream_may_end.clear()
    sandbox.start(f"curl -sN https://{API}/stream >events")
    eventually(lambda: sandbox.exec("cat events")["stdout"] == "data: first\n\n", "the first event")
    world.site.stream_may_end.set()
    eventually(lambda: sandbox.run("cat events").endswith("data: last\n"), "the last event")


def test_a_running_sandbox_follows_its_secret(online, world, token):
    sandbox = online.create(network_policy=only())
    private = f"https://{API}/private"
    sandbox.act("pause")
    online.cli.output("policy", "set", sandbox.id, "--secret", "key")
    sandbox.act("wake")
    assert sandbox.info()["secrets"] == ["key"]
    assert sandbox.run("echo $API_KEY") == "spaceport-placeholder"
    assert curl(sandbox, private) == WELCOME

    world.site.token = "the-next-value"
    assert curl(sandbox, private).endswith("401")
    online.cli.output("secret", "set", "key", stdin=b"the-next-value\r\n")
    assert curl(sandbox, private) == WELCOME
    child = online.sandbox(online.cli.output("fork", sandbox.id))
    assert curl(child, private) == WELCOME

    online.cli.output("secret", "rm", "key")
    world.forget()
    assert curl(sandbox, private).endswith("has been deleted.\nRule: secret:key\n 403")
    assert world.requests == []
    assert "key" not in [secret["name"] for secret in json.loads(online.cli.output("secret", "ls", "--json"))]
    online.api.post("/v1/sandboxes", {"template": "base", "secrets": ["key"]}).error(404)
    online.cli.output("policy", "set", sandbox.id, "--remove-secret", "key")
    assert sandbox.run("echo ${API_KEY-unset}") == "unset"


def test_a_bad_secret_is_refused_without_being_quoted(api, cli):
    binding = {"host": API, "header": "X-Key"}
    for body, status in (
        ({"value": "line-one\nline-two", "bindings": [binding]}, 400),
        ({"value": "line-one"}, 400),
        ({"value": "line-one", "bindings": [binding | {"header": "Host"}]}, 400),
        ({"value": "line-one", "bindings": [binding | {"hots": API}]}, 422),
        ({"value": "line-one", "preset": "unknown"}, 400),
        ({"source": {"vault_path": "a"}, "bindings": [binding]}, 403),
    ):
        assert "line-one" not in str(api.put("/v1/secrets/bad", body).error(status))
    api.get("/v1/secrets/bad").error(404)

    made = json.loads(cli.output("secret", "set", "model", "--preset", "anthropic", "--json", stdin=b"value"))
    assert (made["bindings"][0]["header"], made["placeholder_variable"]) == ("x-api-key", "ANTHROPIC_API_KEY")
    cli.output("secret", "rm", "model")


@pytest.mark.skipif(not shutil.which("vault"), reason="vault is not installed")
def test_a_secret_from_vault(online, world):
    address = "http://127.0.0.1:18200"
    command = [
        "vault",
        "server",
        "-dev",
        "-dev-no-store-token",
        "-dev-root-token-id=root",
        "-dev-listen-address=127.0.0.1:18200",
    ]
    private = f"https://{API}/private"

    def store(value):
        world.site.token = value
        return call(
            f"{address}/v1/secret/data/spaceport/default/api",
            {"data": {"value": value}},
            "X-Vault-Token: root",
        )

    with restarted(online, {"VAULT_TOKEN": "root"}, vault_address=address):
        assert (
            online.cli.run("secret", "set", "kept", "--host", API, "--vault", "../other/api").returncode == 1
        )
        online.cli.output("secret", "set", "kept", "--host", API, "--vault", "api")
        sandbox = online.create(secrets=["kept"])
        with service(command, f"{address}/v1/secret/config", "-HX-Vault-Token: root"):
            for value in ("first-value", "second-value"):
                store(value)
                assert curl(sandbox, private) == WELCOME
        assert curl(sandbox, private).endswith("Rule: secret:kept\n 403")


def test_credential_rules_with_aws_secrets_manager(online, world):
    endpoint = "http://127.0.0.1:18201/"
    env = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
    world.site.token = "value-in-aws"
    with (
        service(
            [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "18201"], f"{endpoint}moto-api/"
        ),
        restarted(online, env, aws_secret_prefix="spaceport/{tenant}", aws_secrets_endpoint=endpoint),
    ):
        arn = call(
            endpoint,
            {"Name": "spaceport/default/api", "SecretString": "Bearer value-in-aws"},
            "Content-Type: application/x-amz-json-1.1",
            "X-Amz-Target: secretsmanager.CreateSecret",
            "Authorization: AWS4-HMAC-SHA256 Credential=test/20260101/eu-west-1/secretsmanager/aws4_request",
        )["ARN"]
        route, body = (
            "/v1/credential-references",
            {"provider": "aws_secrets_manager", "request_id": "1", "secret_arn": arn},
        )
        reference = online.api.post(route, body).expect(201).json["credential_reference_id"]
        assert online.api.post(route, body).expect(201).json["credential_reference_id"] == reference
        online.api.post(route, body | {"secret_arn": arn + "x"}).error(409)
        online.api.post(route, body | {"secret_arn": arn.replace("/default/", "/other/")}).error(403)
        online.api.post(route, body | {"value": "x"}).error(422)

        rule = {
            "rule_id": "api",
            "destination": {"exact_host": API, "path_prefix": "/private"},
            "credential_header_bindings": [
                {"header_name": "Authorization", "credential_reference_id": reference}
            ],
            "supported_http_methods": ["GET"],
        }
        sandbox = online.create(
            network_policy=only(API, tls_interception="on", network_credential_rules=[rule])
        )
        assert curl(sandbox, f"https://{API}/private") == WELCOME
        assert curl(sandbox, f"-d x https://{API}/private").endswith("401")
        online.api.delete(f"{route}/{reference}").error(412)
        sandbox.delete()
        online.api.delete(f"{route}/{reference}").expect(204)

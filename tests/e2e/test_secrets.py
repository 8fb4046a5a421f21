"""Secrets that sandboxes use and never hold."""

import base64
import errno
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from harness.egress import API, OTHER, curl, egress_log, only, python
from harness.timing import eventually

GIT = "git.mock.test"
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
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout or "{}")


def call_aws(endpoint, verb, body):
    return call(
        endpoint,
        body,
        "Content-Type: application/x-amz-json-1.1",
        f"X-Amz-Target: secretsmanager.{verb}",
        "Authorization: AWS4-HMAC-SHA256 Credential=test/20260101/eu-west-1/secretsmanager/aws4_request",
    )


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


def found_in(path, needles):
    """Those of the needles that the file holds. Its holes are skipped."""
    step, overlap = 1 << 20, max(map(len, needles))
    found, at = set(), 0
    with open(path, "rb", buffering=0) as file:
        while True:
            try:
                at = file.seek(at, os.SEEK_DATA)
            except OSError as error:
                if error.errno != errno.ENXIO:
                    raise
                return found
            piece = file.read(step + overlap)
            found.update(needle for needle in needles if needle in piece)
            at += step


def test_real_clients_use_a_secret_that_is_then_nowhere(online, world, token):
    online.cli.output("secret", "set", "git", "--host", GIT, "--basic-user", "git", stdin=token.encode())
    sandbox = online.create(network_policy=only(), secrets=["key", "git"], snapshots={"enabled": False})
    private = f"https://{API}/private"
    # The control takes the way that a reflected secret would: through the gateway, to a process and a file.
    marker = world.site.marker
    keeper = f"""
from urllib.request import urlopen
import signal, ssl
context, kept = ssl.create_default_context(), b""
for path in "private", "reflect", "marker":
    kept += urlopen("https://{API}/" + path, context=context).read()
with open("kept", "wb") as file:
    file.write(kept)
signal.pause()"""
    sandbox.start(["python3", "-c", keeper])
    eventually(lambda: marker in sandbox.exec("cat kept")["stdout"], "Python's requests")
    assert sandbox.run("cat kept").startswith(f"welcomeBearer {'*' * len(token)}")

    assert curl(sandbox, private) == WELCOME
    clone = f"git clone -q https://{GIT}/private/repo && git -C repo log --format=%s"
    assert sandbox.run(clone) == "from the mock remote"
    pip = (
        f"pip install -q --no-compile --target lib --index-url {private}/simple mockpkg && cat lib/mockpkg.py"
    )
    assert "from the mock index" in sandbox.run(pip)
    npm = f"npm install --no-audit --no-update-notifier --registry {private}/ mockpkg"
    assert "from the mock registry" in sandbox.run(f"{npm} && cat node_modules/mockpkg/index.js")
    agents = {seen.headers["user-agent"].split("/")[0] for seen in world.requests}
    assert agents == {"Python-urllib", "curl", "git", "pip", "npm"}

    forms = {token.encode(), base64.b64encode(f"git:{token}".encode())}
    needles = forms | {marker.encode()}
    # A snapshot is all of the guest's memory and disk. The store has these same bytes, encrypted.
    snapshot = online.pool / "snapshots" / sandbox.checkpoint()
    assert {name: found_in(snapshot / name, needles) for name in ("memory", "disk", "devices")} == {
        "memory": {marker.encode()},
        "disk": {marker.encode()},
        "devices": set(),
    }

    replies = json.dumps([egress_log(sandbox), sandbox.info(), online.api.list_all("/v1/secrets")])
    assert "/private/mockpkg.tgz" in replies
    assert not any(form.decode() in replies for form in forms)
    kept_by_server = [
        online.log_file,
        *online.data_dir.glob("state/**/*"),
        *online.data_dir.glob("machines/**/*"),
    ]
    control = sandbox.id.encode()
    found = (found_in(path, forms | {control}) for path in kept_by_server if path.is_file())
    assert set().union(*found) == {control}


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

    sandbox.start(f"curl -sN https://{API}/stream >events; echo cut >>events")
    eventually(lambda: sandbox.exec("cat events")["stdout"] == "data: first\n\n", "the first event")
    online.cli.output("secret", "rm", "key")
    eventually(
        lambda: sandbox.run("cat events") == "data: first\n\ncut", "the request that has the secret to end"
    )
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

            call(f"{address}/v1/sys/mounts/old", {"type": "kv"}, "X-Vault-Token: root")
            world.site.token = "in-version-one"
            call(f"{address}/v1/old/default/api", {"key": world.site.token}, "X-Vault-Token: root")
            online.restart(vault_address=address, vault_secret_prefix="old/{tenant}")
            assert "no text field 'value'" in curl(sandbox, private)
            online.cli.output("secret", "set", "kept", "--vault", "api", "--field", "key")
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
        arn = call_aws(
            endpoint, "CreateSecret", {"Name": "spaceport/default/api", "SecretString": "Bearer value-in-aws"}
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

        def on_secret(verb, **fields):
            return call_aws(endpoint, verb, {"SecretId": arn} | fields)

        world.site.token = "the-next-value"
        on_secret("PutSecretValue", SecretString=json.dumps({"key": world.site.token}))
        online.cli.output("secret", "set", "aws", "--host", OTHER, "--aws", arn, "--field", "key")
        online.cli.output("policy", "set", sandbox.id, "--secret", "aws")
        assert curl(sandbox, f"https://{OTHER}/private") == WELCOME
        on_secret("DeleteSecret", ForceDeleteWithoutRecovery=True)
        assert curl(sandbox, f"https://{OTHER}/private").endswith("Rule: secret:aws\n 403")
        assert curl(sandbox, f"https://{API}/private").endswith(f"Rule: secret:{reference}\n 403")

        online.api.delete(f"{route}/{reference}").error(412)
        sandbox.delete()
        online.api.delete(f"{route}/{reference}").expect(204)

"""TLS, the log, and draining a node."""

import json
import subprocess
import uuid
from urllib.parse import urlsplit

from harness.cli import Cli
from harness.client import Client
from harness.timing import eventually


def test_both_listeners_serve_tls_and_can_refuse_all_else(server, sandbox, certificate):
    server.stop()
    trusting = Cli(
        {"SSL_CERT_FILE": str(certificate["tls_cert_file"]), "SPACE_DATA_DIR": str(server.data_dir)}
    )
    with server.log_file.open("ab") as log:
        secure = Cli().spawn(*server.arguments(**certificate), "--tls-only", stdout=log, stderr=log)
    try:
        eventually(lambda: secure.poll() is not None or trusting.run("ls").returncode == 0, "the server")
        addresses = json.loads(trusting.output("env", "--json"))
        assert addresses["SPACE_API_URL"] == server.api.origin.replace("http:", "https:")
        assert addresses["SPACE_DATA_PLANE_URL"] == server.data.origin.replace("http:", "https:")
        # A command is made on one listener, and its output comes from the other.
        assert trusting.output("exec", sandbox.id, "--", "echo", "secure") == "secure"
        assert b"certificate" in Cli({"SPACE_DATA_DIR": str(server.data_dir)}).run("ls").stderr
        for plain in (server.api, server.data):
            assert "only https" in plain.get("/healthz").error(400)["message"]
    finally:
        secure.terminate()
        assert secure.wait() == 0
    assert b"needs tls_cert_file" in Cli().run(*server.arguments(), "--tls-only").stderr


def test_with_a_certificate_plain_http_is_for_loopback_alone(server, certificate):
    def status(origin):
        curl = ["curl", "-ksS", "--output", "/dev/null", "--write-out", "%{http_code}"]
        return subprocess.check_output([*curl, f"{origin}/healthz"], text=True)

    ports = [urlsplit(client.origin).port for client in (server.api, server.data)]
    exposed = {"listen": f"0.0.0.0:{ports[0]}", "data_listen": f"0.0.0.0:{ports[1]}"} | certificate
    # An address of the tests' own network namespace that is not of loopback.
    own = "192.0.2.99"
    subprocess.run(["ip", "address", "add", own, "dev", "lo"], check=True)
    try:
        server.restart(**exposed)
        for port in ports:
            assert "only https" in Client(f"http://{own}:{port}").get("/healthz").error(400)["message"]
            assert status(f"https://{own}:{port}") == status(f"http://127.0.0.1:{port}") != "400"
        server.restart(**exposed, allow_plain_http="true")
        for port in ports:
            assert status(f"http://{own}:{port}") != "400"
    finally:
        subprocess.run(["ip", "address", "delete", f"{own}/32", "dev", "lo"], check=True)
        server.stop()


def test_the_log_is_json_and_names_each_request(server, sandbox):
    server.stop()
    earlier = len(server.log())
    server.start(log_format="json")
    try:
        request_id = uuid.uuid4().hex
        sandbox.act("stop")
        # It fails after its request has been accepted, on another thread.
        sandbox.post(":pause", headers={"x-request-id": request_id, "Prefer": "wait"}).expect(202)

        def lines_of_request():
            lines = [json.loads(line) for line in server.log()[earlier:].split("\n")[:-1]]
            found = [line for line in lines if line.get("request_id") == request_id]
            return len(found) == 2 and sorted(found, key=lambda line: line["level"])

        request, failure = eventually(lines_of_request, "the request's lines")
        assert (request["method"], request["path"]) == ("POST", f"{sandbox.path}:pause")
        assert (request["tenant"], request["outcome"]) == ("default", "ok")
        assert (failure["level"], "cannot pause" in failure["message"]) == ("warning", True)
    finally:
        server.restart()


def test_a_drained_node_suspends_its_sandboxes_and_starts_none(server, cli, sandbox):
    (node,) = json.loads(cli.output("admin", "list-nodes", "--json"))
    running = [found["id"] for found in server.api.list_all("/v1/sandboxes") if found["state"] == "running"]
    sandbox.run("echo kept > /dev/shm/note")
    try:
        assert "drained" in cli.output("admin", "drain-node", node["hostname"])
        assert sandbox.state == "suspended"
        server.restart()
        assert json.loads(cli.output("admin", "get-node", node["id"], "--json"))["state"] == "drained"
        assert "drained" in server.api.post("/v1/sandboxes", {"template": "base"}).error(503)["message"]
        assert server.api.operation("POST", f"{sandbox.path}:wake")["state"] == "failed"
    finally:
        assert "ready" in cli.output("admin", "undrain-node", node["id"])
        for sandbox_id in running:
            server.sandbox(sandbox_id).act("wake")
    assert sandbox.run("cat /dev/shm/note") == "kept"

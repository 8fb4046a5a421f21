"""The commands that manage sandboxes and the host."""

import json
import shlex
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from harness.cli import Cli
from harness.server import RUNTIME
from harness.timing import PATIENCE, eventually


def test_a_sandbox_from_create_to_rm(cli, server):
    name = "my box/é\x1b[2J"
    flags = ["--name", name, "-e", "A=[1,2]", "--label", "team=a&b", "--ttl", "1h", "--idle-timeout", "600"]
    sandbox = server.sandbox(cli.output("create", *flags))

    shown = json.loads(cli.output("inspect", name))
    assert (shown["id"], shown["metadata"], shown["idle_timeout"]) == (sandbox.id, {"team": "a&b"}, "600s")
    assert cli.output("ls", "-q", "--label", "team=a&b") == sandbox.id
    assert sandbox.id in [each["id"] for each in json.loads(cli.output("ls", "--json"))]
    assert "my box/é\\x1b[2J  running" in cli.output("ls")

    cli.output("pause", name)
    assert cli.output("ls", "-q", "--state", "paused") == sandbox.id
    assert json.loads(cli.output("wake", "--json", name))["state"] == "running"
    cli.output("suspend", name)
    assert sandbox.state == "suspended"
    assert cli.output("exec", name, "printenv", "A") == "[1,2]"

    done = cli.run("rm", "no-such-name", name)
    assert done.returncode == 1
    assert b"no-such-name" in done.stderr
    assert json.loads(cli.output("inspect", sandbox.id))["end_reason"] == "deleted"
    assert cli.output("rm", "-f", name) == ""


def test_a_name_that_two_have_is_refused(cli, server):
    ids = [json.loads(cli.output("create", "--json", "--name", "twin"))["id"] for _ in range(2)]
    done = cli.run("rm", "twin")
    assert done.returncode == 1
    assert all(each in done.stderr.decode() for each in ids)
    assert set(ids) <= server.sandbox_ids()


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["create", "-t", "no-such-template"], 1, "no-such-template"),
        (["create", "--memory", "lots"], 1, "--memory"),
        (["create", "--cpus", "999"], 1, "vcpu"),
        (["create", "--label", "bare"], 1, "KEY=VALUE"),
        (["create", "--name", "\udcff"], 1, "UTF-8"),
        (["create", "--colour"], 2, "--colour"),
        (["run", "-t", "no-such-template", "true"], 125, "no-such-template"),
        (["run", "-it", "bash"], 125, "--tty"),
        (["exec", "no-such-name", "true"], 125, "no-such-name"),
        (["ls", "--api-token", "wrong"], 1, "SPACE_API_TOKEN"),
        (["port", "box", "70000"], 1, "not a port"),
        (["launch"], 2, "launch"),
    ],
)
def test_a_mistake_is_named(cli, server, arguments, code, words):
    before = server.sandbox_ids()
    done = cli.run(*arguments)
    assert (done.returncode, done.stdout) == (code, b"")
    assert words in done.stderr.decode()
    assert server.sandbox_ids() == before


@pytest.mark.parametrize(
    ("command", "operands"),
    [("rm", "SANDBOX..."), ("exec", "SANDBOX COMMAND..."), ("logs", "SANDBOX [PROCESS]")],
)
def test_the_help_shows_which_operands_are_needed(command, operands):
    assert f"space {command} [OPTIONS] {operands}" in " ".join(Cli().output(command, "--help").split())


@pytest.mark.parametrize(
    "arguments",
    [
        ["import", "--list", "-", "--username", "me", "--password-stdin"],
        ["import", "--list", "-", "--policy", "-"],
        ["build", ".", "--policy", "-", "--username", "me", "--password-stdin"],
        ["build", ".", "--file", "-", "--policy", "-"],
    ],
)
def test_two_options_cannot_both_read_stdin(arguments):
    done = Cli({"SPACE_DATA_DIR": "/nonexistent"}).run("template", *arguments)
    assert done.returncode == 1
    assert b"only one thing can come from stdin" in done.stderr


@pytest.mark.parametrize(("flags", "life"), [([], "10 minutes"), (["--expires-in", "7200"], "2 hours")])
def test_console_says_how_long_its_link_lasts(cli, flags, life):
    done = cli.run("console", *flags)
    assert done.returncode == 0
    assert f"within {life};" in done.stderr.decode()


def test_without_a_server_the_error_says_what_to_do(tmp_path):
    assert b"space serve" in Cli().run("ls", "--data-dir", tmp_path).stderr
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        assert b"space serve" in Cli({"SPACE_API_URL": url, "SPACE_API_TOKEN": "key"}).run("ls").stderr


def test_env_is_all_that_a_client_needs(server):
    lines = Cli().output("env", "--data-dir", server.data_dir).splitlines()
    variables = dict(shlex.split(line)[1].split("=", 1) for line in lines)
    assert variables == server.cli.env | {
        "E2B_API_URL": server.api.origin,
        "E2B_VOLUME_API_URL": server.api.origin,
        "E2B_SANDBOX_URL": server.data.origin,
        "E2B_DOMAIN": "localhost",
        "E2B_API_KEY": server.cli.env["SPACE_API_TOKEN"].replace("spk_", "e2b_"),
    }
    assert Cli(variables).output("ls").startswith("ID")


def test_env_reads_the_users_own_file_and_quotes_it(tmp_path):
    token = "it's $(false) `x`"
    (tmp_path / ".config/spaceport").mkdir(parents=True)
    connection = {"api_url": "http://127.0.0.1:1", "token": token}
    (tmp_path / ".config/spaceport/connection.json").write_text(json.dumps(connection))
    script = Cli({"HOME": str(tmp_path)}).output("env") + '\nprintf %s "$SPACE_API_TOKEN"'
    assert subprocess.check_output(["sh", "-c", script], text=True) == token


def test_doctor_reports_the_runtime_that_the_server_uses(server):
    report = json.loads(Cli().output("doctor", "--json", *server.arguments()[1:]))
    assert report["runtime"] == report["server"]["runtime"] == RUNTIME


def test_doctor_gives_the_remedy_for_each_lack(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        flags = ["--runtime=emulated", f"--qemu={tmp_path}/qemu", "--min-free-disk-mib=4000000000"]
        flags += ["--listen=127.0.0.1:0", f"--data-listen={address}"]
        done = Cli({"SPACE_DATA_DIR": str(tmp_path)}).run("doctor", "--json", *flags)
    checks = json.loads(done.stdout)["checks"]
    problems = {check["name"]: check["message"] for check in checks if check["verdict"] == "problem"}
    assert done.returncode == 1
    assert set(problems) == {"runtime", "disk", "data_listen"}
    assert "change the setting data_listen" in problems["data_listen"]


def test_prepare_names_the_image(server):
    assert len(bytes.fromhex(Cli().output("prepare", *server.arguments()[1:]))) == 32


def test_logs(cli, sandbox):
    sandbox.run("echo one; echo warning >&2")
    waiting = sandbox.start("echo two; until [ -e /tmp/go ]; do sleep 0.1; done; echo three")
    eventually(lambda: cli.output("logs", sandbox.id, waiting.id) == "two", "the output so far")
    done = cli.run("logs", sandbox.id)
    assert (done.stdout, done.stderr) == (b"one\ntwo\n", b"warning\n")
    events = [json.loads(line) for line in cli.output("logs", "--json", sandbox.id, waiting.id).splitlines()]
    assert [event["process_id"] for event in events if event["type"] == "stdout"] == [waiting.id]

    sandbox.run("echo on the console > /dev/console", user="root")
    eventually(lambda: "on the console" in cli.output("logs", "--console", sandbox.id), "the console's line")

    with cli.spawn("logs", "-f", sandbox.id, stdout=subprocess.PIPE) as follower:
        try:
            assert [follower.stdout.readline() for _ in range(2)] == [b"one\n", b"two\n"]
            sandbox.run("touch /tmp/go; echo later")
            assert {follower.stdout.readline() for _ in range(2)} == {b"three\n", b"later\n"}
            sandbox.delete()
            assert follower.wait(PATIENCE) == 0
        finally:
            follower.kill()


REVERSER = """
import socketserver
class Reverse(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read()[::-1])
server = socketserver.ThreadingTCPServer(("127.0.0.1", 7000), Reverse)
print(flush=True)
server.serve_forever()
"""


def test_port_forwards_connections_and_half_closes(cli, sandbox):
    with cli.spawn("port", sandbox.id, "0:7000", stdout=subprocess.PIPE, stderr=subprocess.PIPE) as forwarder:

        def ask(question):
            with socket.create_connection((url.hostname, url.port), PATIENCE) as connection:
                connection.sendall(question)
                connection.shutdown(socket.SHUT_WR)
                return connection.makefile("rb").read()

        try:
            url = urlsplit(forwarder.stdout.readline().decode().strip())
            assert b"forwarding" in forwarder.stderr.readline()
            assert ask(b"") == b""
            assert b"7000" in forwarder.stderr.readline()

            with sandbox.command(["python3", "-c", REVERSER]).events() as stream:
                stream.until("stdout")
            questions = [bytes(range(256)) * count for count in (1, 300, 4000)]
            with ThreadPoolExecutor() as pool:
                assert list(pool.map(ask, questions)) == [question[::-1] for question in questions]
            sandbox.act("pause")
            assert ask(b"awake") == b"ekawa"
        finally:
            forwarder.kill()

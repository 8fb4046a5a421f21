"""The client in sdk/python."""

import asyncio
import inspect
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from threading import Event

import pytest
from harness.cli import PROJECT, clean_environment
from harness.egress import API, OTHER
from harness.timing import PATIENCE, eventually
from spaceport import AsyncClient, AsyncSandbox, Change, Client, CommandResult, SpaceportError


def client_of(server):
    return Client(server.api.origin, server.api.token)


@pytest.fixture
def client(server):
    with client_of(server) as made:
        yield made


@pytest.fixture
def box(client, shared_sandbox):
    return client.get(shared_sandbox.id)


def refusal(call, *arguments, **options):
    with pytest.raises(SpaceportError) as caught:
        call(*arguments, **options)
    return caught.value


def test_a_sandbox_is_made_found_and_deleted(client):
    name, labels = "a b/ü&c", {"team": "x&y=z"}
    with client.create(name=name, env={"A": "1"}, metadata=labels, ttl=3600.5) as sandbox:
        info = sandbox.info()
        assert (info.name, info.state, info.template, info.metadata) == (name, "running", "base", labels)
        assert info.created_at < datetime.now(UTC) < info.ttl_expires_at
        assert client.get(name).id == client.get(sandbox.id).id == sandbox.id
        assert [one.id for one in client.sandboxes(state="running", metadata=labels)] == [sandbox.id]
        assert client.sandboxes(metadata={"team": "x"}) == []
        with client.create(name=name):
            assert refusal(client.get, name).code == "conflict"

        sandbox.pause()
        assert sandbox.info().state == "paused"
        assert sandbox.run("echo $A").stdout == "1\n"
        sandbox.suspend()
        assert sandbox.info().state == "suspended"
        sandbox.wake()
        assert sandbox.info().state == "running"
    assert (sandbox.info().state, sandbox.info().end_reason) == ("deleted", "deleted")
    sandbox.delete()
    assert refusal(client.get, name).code == refusal(client.get, sandbox.id).code == "not_found"


def test_commands(box):
    assert box.run("echo out; echo err >&2; exit 3") == CommandResult(
        3, "exited", "out\n", "err\n", False, False
    )
    assert box.run(["printf", "%s|", "a b", "$HOME"]).stdout == "a b|$HOME|"
    assert box.run("echo $PWD $USER $X", cwd="/etc", user="root", env={"X": "y"}).stdout == "/etc root y\n"
    late = box.run("sleep 1000", timeout=0.2)
    assert (late.exit_code, late.status) == (124, "timed_out")
    assert refusal(box.run, ["no-such-program"]).code == "not_found"


def test_listeners_get_whole_characters_and_all_of_a_long_output(box):
    pieces = []
    box.run(r"printf '\303'; sleep 0.2; printf '\274 \303'", on_stdout=pieces.append)
    assert "".join(pieces) == "ü \ufffd"

    pieces.clear()
    result = box.run(f"head -c {(8 << 20) + 5} /dev/zero >&2", on_stderr=pieces.append)
    assert (sum(map(len, pieces)), len(result.stderr), result.truncated) == ((8 << 20) + 5, 8 << 20, True)


def test_a_listeners_error_ends_the_command_and_is_not_taken_for_the_streams(box):
    pids = []

    def listen(text):
        pids.append(int(text))
        raise SpaceportError("the listener's own", retryable=True)

    assert str(refusal(box.run, "echo $$; exec sleep 1000", on_stdout=listen)) == "the listener's own"
    eventually(lambda: box.run(f"kill -0 {pids[0]}").exit_code != 0, "the command to end")


def test_a_command_outlives_a_killed_server(server, client):
    sandbox, started = client.create(), Event()
    script = "seq 1000; until [ -e go ]; do sleep 0.1; done; seq 1001 2000"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(sandbox.run, script, timeout=PATIENCE, on_stdout=lambda _: started.set())
        assert started.wait(PATIENCE)
        server.kill()
        error = refusal(sandbox.info)
        assert (error.code, error.retryable) == ("unreachable", True)
        server.start()
        sandbox.write("go", "")
        assert running.result().stdout.split() == [str(number) for number in range(1, 2001)]


def test_files(box, folder):
    path, content = f"{folder}/new/a b&c#ü+.bin", bytes(range(256))
    box.write(path, content, mode=0o750)
    assert box.read(path) == content
    listed = {entry.path: entry for entry in box.list_files(folder, depth=2)}
    assert (listed[path].file_type, listed[path].size_bytes, listed[path].mode) == ("file", 256, 0o750)
    assert os.path.basename(folder) in [entry.name for entry in box.list_files()]
    box.write(path, "ü")
    assert box.read(path) == "ü".encode()
    missing = refusal(box.read, f"{folder}/missing")
    assert (missing.code, missing.details["resource"]) == ("not_found", "path")
    assert missing.request_id


def test_snapshots_rollback_fork_and_diff(client):
    with client.create() as sandbox:
        sandbox.write("/dev/shm/memory", "first")
        first = sandbox.snapshot("client-test")
        sandbox.run("echo second > /dev/shm/memory; touch added")
        second = sandbox.snapshot()
        assert Change("/home/user/added", "added", "file") in sandbox.diff("client-test", "/home").changes

        undone = sandbox.rollback("client-test")
        assert (undone.snapshot_id, undone.memory_restored, undone.requests) == (first, True, [])
        taken = [(one.id, one.label) for one in sandbox.timeline() if one.cause == "checkpoint"]
        assert taken == [(first, "client-test"), (second, None)]
        children = sandbox.fork(2)
        assert [child.read("/dev/shm/memory") for child in children] == [b"first"] * 2
        assert children[0].info().forked_from == sandbox.id
        assert refusal(sandbox.rollback, "never-taken").code == "not_found"
    assert client.create(snapshot="client-test").read("/dev/shm/memory") == b"first"
    assert first in [one.id for one in client.snapshots()]
    client.delete_snapshot("client-test")
    assert first not in [one.id for one in client.snapshots()]


def test_the_egress_log_and_what_a_rollback_cannot_undo(online, world):
    with client_of(online) as client:
        sandbox = client.create(
            allow=[API, "*.example.test", "203.0.113.8/30", "203.0.113.66", "pypi"],
            tls_interception=False,
            tls_exempt=[OTHER],
        )
        policy = client.request("GET", f"/v1/sandboxes/{sandbox.id}/network-policy")
        assert (policy["tls_interception"], policy["tls_interception_exemptions"]) == (
            "off",
            [{"domain": OTHER}],
        )
        kinds = ["domain", "wildcard_domain", "cidr", "ip", "profile"]
        assert all(rule[kind] for rule, kind in zip(policy["egress"]["allow"], kinds, strict=True))
        before = sandbox.snapshot()
        sandbox.run(f"curl -s -d x http://{API}/order; curl -s http://{OTHER}/")
        expected = {(API, "allowed"), (OTHER, "refused")}
        eventually(
            lambda: expected <= {(one.host, one.verdict) for one in sandbox.egress_log()}, "both records"
        )
        assert [(one.method, one.path) for one in sandbox.rollback(before).requests] == [("POST", "/order")]


def test_the_async_twin_runs_commands_side_by_side_and_kills_a_cancelled_one(server):
    async def scenario():
        async with AsyncClient(server.api.origin, server.api.token) as client, await client.create() as box:
            # Neither can end unless the other runs.
            reader, _ = await asyncio.gather(
                box.run("until [ -p pipe ]; do sleep 0.1; done; cat pipe"),
                box.run("mkfifo pipe; echo met > pipe"),
            )
            assert reader.stdout == "met\n"

            heard = asyncio.Queue()
            task = asyncio.create_task(box.run("echo $$; exec sleep 1000", on_stdout=heard.put))
            pid = int(await heard.get())
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            await box.run(f"while kill -0 {pid}; do sleep 0.1; done")

            (child,) = await box.fork()
            assert isinstance(child, AsyncSandbox)
            with pytest.raises(SpaceportError, match="missing"):
                await child.read("missing")
        return box.id

    assert server.sandbox(asyncio.run(asyncio.wait_for(scenario(), PATIENCE))).state == "deleted"


def test_each_twin_looks_like_what_it_is():
    assert inspect.iscoroutinefunction(AsyncClient.create)
    assert not inspect.iscoroutinefunction(Client.create)
    assert "ttl" in inspect.signature(Client.create).parameters


def test_it_finds_the_server_as_the_command_does(server, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", clean_environment() | {"SPACE_DATA_DIR": str(server.data_dir)})
    assert Client().request("GET", "/v1/usage")["tenant"]
    assert Client(f"{server.api.origin}/").request("GET", "/v1/usage")["tenant"]
    assert "no API key" in str(refusal(Client, server.data.origin))
    assert refusal(Client(api_token="spk_wrong").sandboxes).code == "unauthorized"
    with pytest.raises(ValueError, match="must start with /"):
        Client().request("GET", server.data.origin)

    os.environ["SPACE_DATA_DIR"] = str(tmp_path)
    assert "space env" in str(refusal(Client))
    saved_on_windows = json.dumps({"api_url": server.api.origin, "token": server.api.token}) + "\r\n"
    (tmp_path / "connection.json").write_text(saved_on_windows, encoding="utf-8-sig")
    assert Client().request("GET", "/v1/usage")["tenant"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_works_with_its_source_gone(source, server, shared_sandbox, tmp_path):
    def run(*command, **options):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True, **options)

    def pip(verb, *arguments):
        offline = ["--no-index", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"]
        run(sys.executable, "-m", "pip", verb, *offline, *arguments)

    shutil.copytree(PROJECT / "sdk/python", tmp_path / "repository/sdk/python")
    if source == "wheel":
        pip("wheel", "--no-deps", "./repository/sdk/python")
        (wanted,) = tmp_path.glob("spaceport_client-*-py3-none-any.whl")
    else:
        git = ["git", "-C", "repository", "-c", "user.name=test", "-c", "user.email=test@mock.test"]
        for words in (["init", "--quiet"], ["add", "."], ["commit", "--message=all"]):
            run(*git, *words)
        wanted = f"git+file://{tmp_path}/repository#subdirectory=sdk/python"
    pip("install", "--prefix", "prefix", wanted)
    shutil.rmtree(tmp_path / "repository")

    (marker,) = tmp_path.glob("prefix/**/spaceport/py.typed")
    program = f"import spaceport; print(spaceport.Client().get('{shared_sandbox.id}').run('echo 42').stdout)"
    env = clean_environment() | server.cli.env | {"PYTHONPATH": str(marker.parents[1])}
    assert run(sys.executable, "-c", program, env=env).stdout.strip() == "42"

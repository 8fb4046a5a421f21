"""How the server starts, and what it refuses."""

import json
import socket

import pytest
from harness.cli import Cli
from harness.memory import Counter


def refusal(server, **settings):
    done = server.cli.run(*server.arguments(**settings))
    assert done.returncode != 0
    return done.stderr.decode()


@pytest.mark.parametrize("setting", ["listen", "data_listen"])
def test_a_port_in_use_is_refused_with_the_remedy(server, tmp_path, setting):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        free = {"listen": "127.0.0.1:0", "data_listen": "127.0.0.1:0"}
        message = refusal(server, data_dir=tmp_path / "data", **free | {setting: address})
    assert address in message
    assert "in use" in message
    assert "--" + setting.replace("_", "-") in message


def test_a_second_server_on_one_data_folder_is_refused(server, shared_sandbox):
    connection = (server.data_dir / "connection.json").read_text()
    message = refusal(server, listen="127.0.0.1:0", data_listen="127.0.0.1:0")
    assert "another server" in message
    assert "--data-dir" in message
    assert (server.data_dir / "connection.json").read_text() == connection
    assert shared_sandbox.run("echo unharmed") == "unharmed"


@pytest.mark.parametrize("setting", ["listen", "data_listen"])
def test_plain_http_beyond_loopback_must_be_asked_for(server, setting):
    assert "allow_plain_http" in refusal(server, **{setting: "0.0.0.0:0"})


@pytest.mark.vm_path
def test_a_suspended_process_survives_another_host_kernel(server, sandbox, monkeypatch):
    if server.api.get("/readyz").json["isolation"] == "hardware":
        pytest.skip("under KVM, memory does not cross from one series of kernels to another")
    counter = Counter(sandbox)
    assert counter.value(sandbox, add=True) == 1
    sandbox.act("suspend")
    boots = server.log().count("booting once")
    monkeypatch.setattr(Cli, "wrapper", ["setarch", "--uname-2.6"])
    server.restart()
    monkeypatch.undo()
    try:
        last = json.loads((server.data_dir / "state/last-runtime.json").read_text())
        assert last["host_kernel"].startswith("2.6.")
        sandbox.act("wake")
        assert (counter.value(sandbox, add=True), sandbox.info()["recovery"]) == (2, None)
        assert server.log().count("booting once") == boots
    finally:
        server.restart()


@pytest.mark.vm_path
def test_auto_keeps_to_the_last_runtime_and_doctor_compares_with_it(server, shared_sandbox):
    server.stop()
    file = server.data_dir / "state/last-runtime.json"
    last = json.loads(file.read_text())
    file.write_text(json.dumps(last | {"runtime": "another"}))
    assert "has run on another" in refusal(server, runtime="auto")

    file.write_text(json.dumps(last | {"vmm_version": "0.1.0"}))
    report = json.loads(Cli().output("doctor", "--json", *server.arguments(runtime="auto")[1:]))
    assert report["runtime"] == last["runtime"]
    assert any("next start" in check["message"] and "0.1.0" in check["message"] for check in report["checks"])

    # Then its snapshots tell.
    file.unlink()
    server.start(runtime="auto")
    assert json.loads(file.read_text()) == last
    assert shared_sandbox.run("echo unharmed") == "unharmed"
    server.stop()


def test_a_store_is_not_emptied_for_want_of_its_database(server, sandbox):
    checkpoint = sandbox.checkpoint()
    server.stop()
    database = server.data_dir / "state/spaceport.db"
    aside = database.rename(server.folder / "aside")
    try:
        assert "no database that knows them" in refusal(server)
    finally:
        aside.rename(database)
    assert (server.data_dir / "store/snapshots" / checkpoint).exists()


def test_emulation_is_announced(server, api):
    assert ("no security promise" in server.log()) == (api.get("/readyz").json["isolation"] == "emulated")


def test_a_config_file_saved_on_windows_reads_the_same(server, tmp_path):
    config = tmp_path / "space.toml"
    config.write_bytes(b'\xef\xbb\xbf# Saved by Notepad\r\ndomain = "notepad.localhost"\r\n')
    server.restart(config=config)
    assert json.loads((server.data_dir / "connection.json").read_text())["domain"] == "notepad.localhost"
    server.stop()


@pytest.mark.parametrize(
    ("settings", "cause"), [({"memory_overcommit": 0.0001}, "memory"), ({"min_free_disk_mib": 2**31}, "disk")]
)
def test_a_host_without_room_refuses_a_create_and_keeps_serving(server, api, shared_sandbox, settings, cause):
    server.restart(**settings)
    before = server.sandbox_ids(), server.settled_processes()
    reply = api.post("/v1/sandboxes", {"template": "base"})
    error = reply.error(503, "capacity_unavailable")
    assert cause in error["message"]
    assert error["retryable"] is True
    assert int(reply.headers["Retry-After"]) >= 1
    assert (server.sandbox_ids(), server.processes()) == before
    assert shared_sandbox.run("echo unharmed") == "unharmed"
    server.stop()

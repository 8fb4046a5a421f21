"""How the server starts, and what it refuses."""

import json
import socket

import pytest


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

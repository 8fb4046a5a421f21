"""The least that shows a runtime to work. It needs only pytest and the standard library."""

import random
from pathlib import Path

import pytest
from harness.events import exit_of, output_of
from harness.server import IS_GVISOR

pytestmark = [pytest.mark.lifecycle, pytest.mark.vm_path]

# What it prints in the end has only ever been in its memory.
KEEPER = 'id=$(cat /proc/sys/kernel/random/uuid); trap "echo $id; exit" USR1; echo $id; sleep 9999 & wait'
SIGUSR1 = 10
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def start_keeper(sandbox):
    keeper = sandbox.command(KEEPER)
    with keeper.events() as stream:
        return keeper, stream.until("stdout")


def assert_kept(sandbox, keeper, before):
    sandbox.post(f"/processes/{keeper.id}:signal", {"signal": SIGUSR1}).expect()
    after = sandbox.api.events(
        f"{sandbox.path}/processes/{keeper.id}/output?follow=true", after=before[-1].id
    ).rest()
    assert output_of(after) == output_of(before)
    assert exit_of(after)["status"] == "exited"


def test_python_runs_on_the_guests_own_kernel(shared_sandbox):
    assert shared_sandbox.python("print(6*7)") == "42"
    assert shared_sandbox.run(["uname", "-r"]).startswith("4.19.0-gvisor" if IS_GVISOR else "6.12.")
    # The host may run the same release, as the KVM lab does.
    assert shared_sandbox.run(["cat", str(BOOT_ID)]) != BOOT_ID.read_text().strip()


def test_a_sandbox_says_what_it_runs_on(server, shared_sandbox):
    ready = server.api.with_token(None).get("/readyz").expect().json
    info = shared_sandbox.info()
    assert ready["ready"] is True
    assert server.settings["runtime"] in ("auto", info["runtime"])
    assert info["runtime"] == ready["runtime"]
    assert (
        info["isolation"]
        == ready["isolation"]
        == {"emulated": "emulated", "gvisor": "user_kernel"}.get(info["runtime"], "hardware")
    )


def test_a_file_goes_both_ways(shared_sandbox, folder):
    content = random.Random(1).randbytes(300_000)
    shared_sandbox.write(f"{folder}/in", content)
    shared_sandbox.run("cat in in > out", cwd=folder)
    assert shared_sandbox.read(f"{folder}/out") == content * 2


def test_a_process_survives_pause_and_suspend(sandbox):
    keeper, before = start_keeper(sandbox)
    for action, state in (("pause", "paused"), ("suspend", "suspended")):
        sandbox.write(action, b"kept")
        assert sandbox.act(action)["state"] == sandbox.state == state
        assert sandbox.act("wake")["state"] == sandbox.state == "running"
    assert sandbox.run("cat pause suspend") == "keptkept"
    assert_kept(sandbox, keeper, before)


def test_a_process_survives_the_death_of_the_server(server, sandbox):
    keeper, before = start_keeper(sandbox)
    server.kill()
    server.start()
    assert sandbox.state == "running"
    assert_kept(sandbox, keeper, before)
    sandbox.delete()
    sandbox.get().error(404)

"""Sandboxes outlive the server, and what ends leaves nothing behind."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import pytest
from harness.events import output_of
from harness.folders import read_each
from harness.timing import eventually

pytestmark = pytest.mark.vm_path


def machines_of(server):
    return {*os.listdir(server.pool / "machines"), *os.listdir(server.data_dir / "machines")}


def footprint(server):
    """All that a sandbox could leave. A namespace lives only by a process, mount or descriptor."""
    processes = server.processes()
    # A lasting sandbox's own files come and go.
    links = read_each(processes - server.vmms(), lambda process: list((process.folder / "fd").iterdir()))
    descriptors = read_each(chain(*links.values()), os.path.realpath).values()
    return {
        "processes": processes,
        "mounts": Path(f"/proc/{server.pid}/mountinfo").read_text().splitlines(),
        "descriptors": sorted(name for name in descriptors if "socket:" not in name and "/fd/" not in name),
        "files": {
            Path(folder, name)
            for folder, *names in os.walk(server.pool)
            for name in names[0] + names[1]
            # A lasting gVisor guest saves there when it likes. A leftover would show by its folder.
            if Path(folder).name != "work"
        },
    }


def assert_back_to(before, server):
    """Cleaning up may go on for a moment after the reply. Earlier tests' remains may go meanwhile too."""

    def leftovers():
        now = footprint(server)
        return {
            kind: set(now[kind]) - set(before[kind]) for kind in before if set(now[kind]) - set(before[kind])
        }

    try:
        eventually(lambda: not leftovers(), "the leftovers to go")
    finally:
        assert leftovers() == {}


def test_every_state_and_stream_survives_a_killed_server(server):
    running, paused, suspended = (server.create(idle_timeout="2h", metadata={"n": n}) for n in range(3))
    for sandbox, action in ((paused, "pause"), (suspended, "suspend")):
        sandbox.write("/dev/shm/file", action.encode())
        sandbox.act(action)
    script = "seq 1000; until [ -e go ]; do sleep 0.1; done; seq 1001 2000"
    session, pending = running.command(script), running.command("echo late")
    key = {"Idempotency-Key": "before the crash"}
    accepted = running.post(":wake", headers=key | {"Prefer": "wait"}).expect(202).json

    with session.events() as stream:
        events = stream.until("stdout")
        server.kill()
    server.start()

    infos = [sandbox.info() for sandbox in (running, paused, suspended)]
    assert [info["state"] for info in infos] == ["running", "paused", "suspended"]
    assert [(info["idle_timeout"], info["metadata"]["n"]) for info in infos] == [
        ("7200s", n) for n in range(3)
    ]
    running.write("go", b"")
    events += session.events(after=events[-1].id).rest()
    assert output_of(events).split() == [b"%d" % number for number in range(1, 2001)]
    assert output_of(pending.events().rest()) == b"late\n"
    assert running.post(":wake", headers=key).expect(202).json == accepted
    assert (paused.read("/dev/shm/file"), suspended.read("/dev/shm/file")) == (b"pause", b"suspend")


def test_creates_cut_short_by_a_crash_end_and_leave_nothing(server, api):
    known = server.sandbox_ids()
    machines = machines_of(server)
    process_count = len(server.settled_processes())
    accepted = [api.post("/v1/sandboxes", {"template": "base"}).expect(202).json for _ in range(3)]
    eventually(lambda: len(server.processes()) > process_count, "a VMM")
    server.kill()
    server.start()

    for create in accepted:
        operation = api.get(f"/v1/operations/{create['operation_id']}").expect().json
        assert operation["state"] in ("succeeded", "failed")
        info = server.sandbox(create["sandbox_id"]).info()
        assert (info["state"], info["end_reason"]) in (("running", None), ("deleted", "create_failed"))
    server.delete_sandboxes(keep=known)
    eventually(lambda: len(server.processes()) == process_count, "their processes to end")
    assert machines_of(server) == machines


def test_what_happened_while_the_server_was_down_is_noticed(server):
    lost, vmm = server.create_with_vmm(snapshots={"enabled": False})
    expired = server.create()
    expired.post(":set_ttl", {"ttl": "1s"}).expect()
    assert server.stop() == 0
    vmm.kill()
    server.start()
    expired.wait_for("deleted")
    assert expired.info()["end_reason"] == "ttl"
    assert lost.run("echo up") == "up"
    assert re.search("while the server was down.*SIGKILL", lost.info()["recovery"]["cause"])


def test_100_creates_and_deletes_leave_nothing(server):
    sandbox, vmm = server.create_with_vmm()
    own_cgroups = [folder for folder in vmm.cgroups() if folder.name.startswith("vm_")]
    assert own_cgroups
    sandbox.delete()
    before = footprint(server)
    machines = set()

    def create_and_delete(_):
        sandbox = server.create()
        machines.update(machines_of(server))
        sandbox.delete()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(create_and_delete, range(100)))
    assert_back_to(before, server)
    machines -= machines_of(server)
    assert len(machines) == 100
    assert [name for folder in own_cgroups for name in machines if folder.with_name(name).exists()] == []

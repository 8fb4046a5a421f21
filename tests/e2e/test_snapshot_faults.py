"""Crashes, lost pools, damaged stores, full disks and an unreachable S3."""

import contextlib
import fcntl
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import time
from datetime import UTC, datetime

import pytest
from harness.beats import Beats
from harness.cli import Cli
from harness.folders import files_under
from harness.s3 import S3
from harness.sandbox import NO_ROLLING
from harness.server import IS_GVISOR, Server
from harness.timing import PATIENCE, eventually

pytestmark = pytest.mark.long

STATE = "state" if IS_GVISOR else "devices"

XFS_SHUT_DOWN = 0x8004587D
WITHOUT_WRITING_THE_LOG = (2).to_bytes(4, "little")
STARTING = ["run.fetched", "run.started", "run.greeted", "run.committed"]
STEPS = {
    "suspend": [
        "snapshot.written",
        "put_away.captured",
        "snapshot.stored",
        "put_away.stored",
        "put_away.committed",
    ],
    "wake": STARTING,
    "fork": ["snapshot.written", "snapshot.captured", "fork.recorded", *STARTING],
    "collect": ["collect.dropped", "collect.unstored", "collect.swept"],
}


@pytest.fixture(scope="module")
def own_server(new_module_server):
    return new_module_server()


@pytest.fixture
def server(own_server):
    yield own_server
    own_server.env = {}
    own_server.tidy()
    # These tests copy and compare the store, so no earlier test's snapshots may be swept meanwhile.
    collect_all_but_the_template(own_server)


def collect_all_but_the_template(server):
    def is_done():
        server.api.post("/admin/api/v1/store:collect").expect()
        pooled = set(os.listdir(server.pool / "snapshots"))
        # The template is stored only once another snapshot needs it.
        stored = {path.name for path in files_under(server.data_dir / "store/snapshots")}
        return len(pooled) == 1 and stored <= pooled

    eventually(is_done, "the deleted sandboxes' snapshots to go")


def marked(server, mark=b"first"):
    sandbox = server.create(snapshots=NO_ROLLING)
    sandbox.write("/dev/shm/mark", mark)
    return sandbox


def stored_files(server):
    return files_under(server.data_dir / "store")


def lose_power(server):
    server.kill()
    for process in server.processes():
        process.kill()
    eventually(lambda: not server.processes(), "every process to end")


def wipe_pool(server):
    lose_power(server)
    (server.data_dir / "pool.img").unlink(missing_ok=True)
    shutil.rmtree(server.data_dir / "pool")


def failure_of(sandbox, action):
    operation = sandbox.api.operation("POST", f"{sandbox.path}:{action}")
    assert operation["state"] == "failed", operation
    return operation["terminal_error"]["message"]


def crash_during(server, step, request):
    server.env = {"SPACEPORT_CRASH_AT": step}
    server.restart()
    server.env = {}
    with contextlib.suppress(ConnectionError):
        request()
    eventually(lambda: not server.is_running, f"the crash at {step}")
    server.start()


@pytest.mark.parametrize("action", STEPS)
def test_a_crash_at_each_step_loses_and_leaks_nothing(server, action):
    api = server.api
    sandbox = marked(server)
    acknowledged = sandbox.checkpoint()
    for step in STEPS[action]:
        sandbox.write("/dev/shm/mark", step.encode())
        if action == "wake":
            sandbox.act("suspend")
        if action == "collect":
            doomed = sandbox.checkpoint()
            sandbox.checkpoint()

            def collect(doomed=doomed):
                api.delete(f"/v1/snapshots/{doomed}")
                api.post("/admin/api/v1/store:collect")

            crash_during(server, step, collect)
        else:
            crash_during(server, step, lambda: sandbox.post(f":{action}"))

        sandbox.act("wake")
        for survivor in server.sandbox_ids():
            assert server.sandbox(survivor).read("/dev/shm/mark") == step.encode()
        server.delete_sandboxes(keep={sandbox.id})
        assert len(os.listdir(server.pool / "machines")) == len(os.listdir(server.data_dir / "machines")) == 1
        # Work left for the background would reach the next step's crash point before its request did.
        eventually(lambda: all(snapshot["durable"] for snapshot in sandbox.snapshots()), "the uploads to end")
        api.post("/admin/api/v1/store:collect").expect()

    sandbox.act("rollback", {"snapshot": acknowledged})
    assert sandbox.read("/dev/shm/mark") == b"first"
    sandbox.delete()
    collect_all_but_the_template(server)
    eventually(lambda: len(server.processes()) == 2, "only the server and its launcher to be left")
    assert len(os.listdir(server.data_dir / "store/snapshots")) == 1


@pytest.mark.vm_path
def test_after_a_host_crash_a_sandbox_has_all_that_was_acknowledged(server):
    if not (server.data_dir / "pool.img").exists():
        pytest.skip("only a pool in an image of its own can be cut off as by a power failure")
    synced, written = marked(server), marked(server)
    saved = synced.checkpoint()
    content = os.urandom(100_000)
    written.write("new/folder/file", content, parents=True)
    synced.run("echo synced | dd of=file conv=fsync")
    synced_at = datetime.now(UTC)
    if IS_GVISOR:
        # It hears of no fsync, but a write through the API saves all.
        synced.write("other", b"")
    (server.pool / "boot_id").write_text("an earlier boot")
    with (server.pool / "boot_id").open() as file:
        os.fsync(file)
        assert os.fstat(file.fileno()).st_dev != server.data_dir.stat().st_dev
        fcntl.ioctl(file, XFS_SHUT_DOWN, WITHOUT_WRITING_THE_LOG)
    lose_power(server)
    server.start()

    assert (synced.read("file"), written.read("new/folder/file")) == (b"synced\n", content)
    recovery = synced.info()["recovery"]
    if IS_GVISOR:
        assert recovery["cause"].startswith("the host crashed or restarted, and gVisor had not yet saved")
        assert datetime.fromisoformat(recovery["files_lost_since"]) > synced_at
    else:
        assert (recovery["cause"], recovery["files_lost_since"]) == ("the host crashed or restarted", None)
    synced.act("rollback", {"snapshot": saved})
    assert synced.read("/dev/shm/mark") == b"first"


@pytest.mark.vm_path
def test_memory_that_a_changed_host_cannot_run_is_kept_and_its_loss_told(server):
    fits, foreign, rejected = sandboxes = [marked(server) for _ in range(3)]
    for sandbox in sandboxes:
        sandbox.write("file", b"on the disk")
        sandbox.act("suspend")
    saved = {sandbox.id: sandbox.info()["last_snapshot_id"] for sandbox in sandboxes}
    devices = server.pool / "snapshots" / saved[rejected.id] / STATE
    state = devices.read_bytes()
    devices.write_bytes(b"of a kind that this VMM does not know")
    server.stop()
    with contextlib.closing(sqlite3.connect(server.data_dir / "state/spaceport.db")) as database, database:
        for sandbox in sandboxes:
            query = "SELECT record FROM snapshots WHERE id = ?"
            record = json.loads(database.execute(query, [saved[sandbox.id]]).fetchone()[0])
            record["fingerprint"]["host_kernel"] += "-earlier"
            if sandbox is foreign:
                record["fingerprint"]["runtime"] = "another"
            database.execute(
                "UPDATE snapshots SET record = ? WHERE id = ?", [json.dumps(record), record["id"]]
            )
    server.start()

    assert "recovery" not in fits.act("wake")
    assert fits.read("/dev/shm/mark") == b"first"
    for sandbox, cause in ((foreign, "another"), (rejected, "its memory did not run")):
        woken = server.cli.run("exec", sandbox.id, "--", "sh", "-c", "cat file; ls /dev/shm")
        assert woken.stdout == b"on the disk"
        assert re.search(
            f"lost its processes.*{cause}.*{saved[sandbox.id]}", woken.stderr.decode(), re.DOTALL
        )
        assert [one["retention_tier"] for one in sandbox.snapshots()] == ["sandbox"]
    (server.pool / "snapshots" / saved[rejected.id] / STATE).write_bytes(state)
    rejected.act("rollback", {"snapshot": saved[rejected.id]})
    assert rejected.read("/dev/shm/mark") == b"first"


def test_the_store_alone_wakes_a_sandbox_and_damage_is_named(server):
    sandbox = marked(server, b"a marker that must never be stored in the clear")
    sandbox.checkpoint()
    sandbox.write("/dev/shm/noise", os.urandom(1 << 20))
    before = stored_files(server)
    sandbox.act("suspend")
    added = stored_files(server) - before
    assert not any(b"a marker that" in path.read_bytes() for path in stored_files(server))
    wipe_pool(server)
    server.start()

    pack = max(added, key=lambda path: path.stat().st_size)
    whole = pack.read_bytes()
    middle = len(whole) // 2
    pack.write_bytes(whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :])
    assert pack.name in failure_of(sandbox, "wake")
    verified = server.cli.run("admin", "verify")
    assert verified.returncode == 1
    assert pack.name.encode() in verified.stdout
    assert sandbox.snapshots()[0]["id"].encode() in verified.stdout
    pack.unlink()
    assert pack.name in failure_of(sandbox, "wake")
    assert sandbox.state == "suspended"

    pack.write_bytes(whole)
    sandbox.act("wake")
    assert sandbox.read("/dev/shm/mark").startswith(b"a marker")
    assert "are whole" in server.cli.output("admin", "verify")


def test_a_full_disk_fails_a_suspend_and_nothing_else(server):
    sandbox = marked(server)
    good = sandbox.checkpoint()
    sandbox.write("/dev/shm/noise", os.urandom(4 << 20))
    inside = ["nsenter", f"--target={server.pid}", "--mount"]
    store = "/run/spaceport/data/store"
    # The shell stays in the real folder, and copies it into a file system with no room to spare.
    size = "$(($(du -sk --exclude=.reserve . | cut -f1) + 64))k"
    fill = f'cd "$0"; mount -t tmpfs -o size={size} full "$0"; cp -a ./. "$0"'
    subprocess.run([*inside, "sh", "-ec", fill, store], check=True)
    try:
        assert "No space left" in failure_of(sandbox, "suspend")
        assert sandbox.run("cat /dev/shm/mark") == "first"
    finally:
        subprocess.run([*inside, "umount", "--lazy", store], check=True)
    sandbox.act("suspend")
    sandbox.act("rollback", {"snapshot": good})
    assert sandbox.run("ls /dev/shm") == "mark"


@contextlib.contextmanager
def refusing(server, writes):
    with contextlib.closing(sqlite3.connect(server.data_dir / "state/spaceport.db", PATIENCE)) as database:
        database.execute(f"CREATE TRIGGER refusal BEFORE {writes} BEGIN SELECT RAISE(ABORT, 'refused'); END")
        try:
            yield
        finally:
            database.execute("DROP TRIGGER refusal")


def test_a_suspend_that_cannot_be_recorded_leaves_the_guest_running(server):
    sandbox = marked(server)
    with refusing(server, "INSERT ON snapshots"):
        failure_of(sandbox, "suspend")
    assert sandbox.run("cat /dev/shm/mark") == "first"


def test_a_wake_that_cannot_be_recorded_leaves_the_guest_paused(server):
    sandbox = marked(server)
    with Beats({"local": server.data_dir}) as beats:
        heart = beats.start(sandbox)
        sandbox.act("pause")
        with refusing(server, "UPDATE ON sandboxes WHEN NEW.state = 'running'"):
            failure_of(sandbox, "wake")
        assert sandbox.state == "paused"
        time.sleep(1)
        (life,) = beats.lives(heart)
        count = life.count
        time.sleep(1)
        assert life.count == count
        sandbox.act("wake")
        beats.wait_for(heart, "local")


def test_s3_keeps_snapshots_and_its_outage_loses_nothing(tmp_path):
    with S3() as s3, Server(s3.credentials, **s3.settings) as server:
        sandbox = marked(server)
        sandbox.checkpoint()
        sandbox.write("/dev/shm/mark", b"second")
        server.restart(s3_timeout_seconds=5)
        s3.process.send_signal(signal.SIGSTOP)
        try:
            assert "s3://snapshots" in failure_of(sandbox, "suspend")
            assert sandbox.run("cat /dev/shm/mark") == "second"
        finally:
            s3.process.send_signal(signal.SIGCONT)
        server.restart()
        sandbox.act("suspend")
        assert not stored_files(server)
        # A copy of its data folder that is out of date would delete what it does not know.
        server.stop()
        shutil.copytree(server.data_dir / "state", tmp_path / "state")
        server.start()
        second = server.arguments(data_dir=tmp_path, listen="127.0.0.1:0", data_listen="127.0.0.1:0")
        assert b"another data folder" in Cli(s3.credentials).run(*second).stderr
        wipe_pool(server)
        server.start()
        sandbox.act("wake")
        assert sandbox.read("/dev/shm/mark") == b"second"

"""However a guest ends, its disk is kept, and its user is told what was lost."""

import warnings
from datetime import UTC, datetime

import pytest
from harness.builds import Build, run, stage
from harness.endings import HALT, PANIC, POWER_OFF, REBOOT
from harness.sandbox import NO_ROLLING
from harness.server import IS_GVISOR
from harness.timing import eventually
from spaceport import Client, RecoveryWarning, SpaceportError

pytestmark = pytest.mark.vm_path


def end_with(sandbox, script):
    """Gives the error of the command that ended the guest."""
    return sandbox.post(":exec", {"command": ["sh", "-c", script], "user": "root"}).error(409)


def kill_vmm(sandbox, vmm):
    before = sandbox.info()["recovery"]
    vmm.kill()
    eventually(lambda: sandbox.info()["recovery"] != before, "its recovery")


def test_a_fork_keeps_its_writes_through_a_reboot_a_panic_and_a_killed_vmm(server, cli):
    parent = server.create(snapshots={"interval": "1h"})
    others = server.vmms()
    (sandbox,) = parent.fork()
    assert sandbox.info()["snapshots"] == {"enabled": True, "interval": "3600s", "after_each_command": False}
    sandbox.write("/dev/shm/memory", b"saved")
    saved = sandbox.checkpoint()

    sandbox.run("echo reboot | dd of=log conv=fsync")
    error = end_with(sandbox, REBOOT)
    assert error["details"]["reason"] == "process_lost"
    assert error["message"].endswith("lost its processes, and kept its disk: the guest rebooted")
    first, second = (cli.run("exec", sandbox.id, "--", "cat", "log") for _ in range(2))
    assert (first.stdout, second.stdout, second.stderr) == (b"reboot\n", b"reboot\n", b"")
    assert first.stderr.endswith(b"kept its disk: the guest rebooted\n")

    sandbox.run("echo panic | dd of=log conv=fsync,notrunc oflag=append")
    ending, cause = (REBOOT, "rebooted") if IS_GVISOR else (PANIC, "kernel panicked: sysrq triggered crash")
    assert cause in end_with(sandbox, ending)["message"]

    # Nothing in the guest syncs these.
    before = datetime.now(UTC)
    sandbox.write("draft", b"written")
    sandbox.post("/files:rename", {"old_path": "draft", "new_path": "file"}).expect()
    (vmm,) = server.vmms() - others
    assert cause.encode() in cli.run("inspect", sandbox.id).stderr
    with Client(server.api.origin, server.api.token) as client:
        handle = client.get(sandbox.id)
        kill_vmm(sandbox, vmm)
        assert b"SIGKILL" in cli.run("inspect", sandbox.id).stderr
        with pytest.warns(RecoveryWarning, match="lost its processes.*SIGKILL"):
            assert handle.run("cat log file; ls /dev/shm").stdout == "reboot\npanic\nwritten"
        with warnings.catch_warnings(action="error"):
            recovery = handle.info().recovery
    assert not recovery.memory_restored
    # gVisor cannot know that nothing was written after its last save.
    assert recovery.files_lost_since > before if IS_GVISOR else recovery.files_lost_since is None

    sandbox.act("rollback", {"snapshot": saved})
    assert sandbox.read("/dev/shm/memory") == b"saved"


@pytest.mark.parametrize("script", [POWER_OFF, HALT], ids=["power_off", "halt"])
def test_a_guest_that_powers_off_is_stopped_with_its_disk(server, script):
    sandbox = server.create(snapshots=NO_ROLLING)
    sandbox.write("file", b"kept")
    assert "is stopped (powered_off)" in end_with(sandbox, script)["message"]
    info = sandbox.info()
    assert (info["failure_message"], info["recovery"]["cause"]) == (None, "the guest powered off")
    assert sandbox.id + " lost its VM" not in server.log()
    if script == POWER_OFF:
        sandbox.act("start")
        assert sandbox.read("file") == b"kept"


def test_a_start_command_runs_again_even_if_its_template_is_gone(server, api):
    startup = {
        "command": [
            "/bin/sh",
            "-c",
            "echo started | dd of=log conv=fsync,notrunc oflag=append; touch /dev/shm/up",
        ],
        "ready_check": ["test", "-e", "/dev/shm/up"],
    }
    cache = "/sys/block/vda/queue/write_cache"
    Build.start(
        api, "restarted", stage("base", run(f"cat {cache} >/tmp/in-build || true")), startup=startup
    ).end()
    sandbox = server.create(template="restarted", snapshots=NO_ROLLING)
    # Only the build skipped its flushes.
    if not IS_GVISOR:
        assert sandbox.run(f"cat /tmp/in-build {cache}") == "write through\nwrite back"
    assert api.delete("/v1/templates/restarted").status < 300
    end_with(sandbox, REBOOT)
    assert sandbox.run("cat log") == "started\nstarted"


@pytest.mark.vm_only("a guest cannot make it panic")
def test_a_guest_that_keeps_crashing_is_left_failed_with_its_disk(server):
    with Client(server.api.origin, server.api.token) as client:
        sandbox = server.create(snapshots=NO_ROLLING)
        sandbox.write("file", b"kept")
        for _ in range(3):
            assert end_with(sandbox, PANIC)["details"]["reason"] == "process_lost"
        with pytest.warns(RecoveryWarning), pytest.raises(SpaceportError, match=r"is failed.*panicked"):
            client.get(sandbox.id).run(PANIC, user="root")
    assert sandbox.info()["failure_code"] == "runtime_failure"
    assert "wake" not in sandbox.post(":exec", {"command": ["true"]}).error(409)["details"]
    sandbox.act("start")
    assert sandbox.read("file") == b"kept"

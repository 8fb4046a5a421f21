"""What keeps sandboxes apart from each other and from the host."""

import os
import stat
import time

import pytest
from harness.folders import files_under, read_each
from harness.processes import Process
from harness.search import found_in_any
from harness.server import IS_GVISOR
from harness.timing import SCALE

pytestmark = pytest.mark.vm_path

PRIVILEGES = ("CapInh", "CapPrm", "CapEff", "CapAmb")


def assert_unprivileged(status):
    assert "0" not in (status["Uid"] + " " + status["Gid"] + " " + status["Groups"]).split()
    assert [int(status[name], 16) for name in PRIVILEGES] == [0] * len(PRIVILEGES)
    assert status["NoNewPrivs"] == "1"


def assert_clock_is_right(sandbox):
    before = time.time()
    guest = float(sandbox.run(["date", "+%s.%N"]))
    assert before - SCALE < guest < time.time() + SCALE


def test_siblings_differ_and_see_nothing_of_each_other(server):
    siblings = server.create(), server.create()
    for script in ("head -c 16 /dev/urandom | od -x", "cat /proc/sys/kernel/random/uuid", "hostname"):
        assert siblings[0].run(script) != siblings[1].run(script), script
    siblings[0].run("touch ~/mine /tmp/mine /dev/shm/mine; sync")
    for other in (siblings[1], server.create()):
        assert other.run("find ~ /tmp /dev/shm -name mine") == ""


def test_the_clock_is_right_after_create_pause_and_suspend(sandbox):
    assert_clock_is_right(sandbox)
    for action in ("pause", "suspend"):
        sandbox.act(action)
        time.sleep(2 * SCALE)
        sandbox.act("wake")
        assert_clock_is_right(sandbox)


def test_the_server_has_no_root_and_only_its_launcher_has(server, shared_sandbox):
    statuses = read_each(server.settled_processes(), Process.status)
    (launcher,) = (process for process, status in statuses.items() if status["Uid"].split()[1] == "0")
    assert launcher.pid != server.pid
    del statuses[launcher]
    # gVisor's kernel has capabilities in a user namespace of its own, where the conformance suite looks.
    namespaces = read_each(statuses, lambda process: os.readlink(process.folder / "ns/user"))
    for process, namespace in namespaces.items():
        if namespace == os.readlink("/proc/self/ns/user"):
            assert_unprivileged(statuses[process])


def test_each_vmm_is_jailed_by_itself(server):
    (_, first), (_, second) = server.create_with_vmm(), server.create_with_vmm()
    assert first.status()["Uid"] != second.status()["Uid"]
    for kind in ("net", "mnt", "pid", "ipc"):
        assert (
            len({os.readlink(f"/proc/{pid}/ns/{kind}") for pid in (first.pid, second.pid, server.pid)}) == 3
        )
    assert_unprivileged(first.status())
    threads = read_each((first.folder / "task").iterdir(), lambda task: (task / "status").read_text())
    assert {"Seccomp:\t2" in status for status in threads.values()} == {True}
    assert not (first.folder / "root/etc/passwd").exists()
    assert first.cgroups() != second.cgroups()

    links = {line.split(":")[0].strip() for line in (first.folder / "net/dev").read_text().splitlines()[2:]}
    assert links <= {"lo", "workload", "agent"} or (IS_GVISOR and links == {"lo", "eth0"})


def test_the_first_key_is_private_and_stored_only_as_a_hash(server):
    connection_file = server.data_dir / "connection.json"
    assert stat.S_IMODE(connection_file.stat().st_mode) == 0o600
    digits = server.api.token.removeprefix("spk_")
    files = files_under(server.data_dir / "state")
    assert files
    assert not found_in_any(files, {digits.encode()})
    assert digits not in server.log()

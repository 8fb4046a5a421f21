"""Warm pools, the queue for memory, and what /metrics says of both."""

import functools
import json
import os
import re
import shlex
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.builds import Build, run, stage
from harness.server import IS_GVISOR
from harness.timing import eventually

pytestmark = pytest.mark.long

POOLS = "/admin/api/v1/warm-pools"
BASE = f"{POOLS}/base"
SPARES = 4


def memory_file(vmm):
    """The inode of the memory that its jail holds, or None for a spare slot."""
    if IS_GVISOR:
        return (vmm.folder / "root/scratch/pid").exists() or None
    found = (vmm.folder / "root/files/memory").stat()
    return found.st_ino if found.st_size else None


def spares(server):
    return {vmm for vmm in server.vmms() if not memory_file(vmm)}


def has_usual_weight(vmm):
    files = [folder / name for folder in vmm.cgroups() for name in ("cpu.weight", "cpu.shares")]
    (weight,) = {int(file.read_text()) for file in files if file.exists()}
    return weight in (100, 1024)


def pool(server):
    return server.api.get(BASE).expect().json


def filled(server, count):
    def slots():
        state = pool(server)
        return state["ready_slots"], state["spare_slots"]

    eventually(lambda: slots() == (count, SPARES), f"{count} ready VMs, and the spare slots")
    return pool(server)


def metric(server, name):
    text = server.api.get("/metrics").expect().body.decode()
    found = re.search(rf"^{re.escape(name)} (\S+)$", text, re.MULTILINE)
    return float(found[1]) if found else 0


def overcommit_for(mib):
    return mib / (os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20)


@pytest.fixture
def keep_ready(server):
    """Gives the shared server a pool for one test, and returns the VMMs of its ready VMs."""
    others = server.vmms()

    def fill(count, **more):
        server.api.put(POOLS, {"template": "base", "target_ready_slots": count} | more).expect()
        filled(server, count)
        return server.vmms() - others - spares(server)

    yield fill
    server.api.delete(BASE)
    server.delete_sandboxes(keep=server.lasting_ids)
    eventually(lambda: server.vmms() <= others, "the pool's VMs to end")


def test_a_claimed_vm_has_its_own_identity_and_is_never_used_again(server, keep_ready):
    waiting = keep_ready(2)
    assert [has_usual_weight(vmm) for vmm in waiting] == [True, True]
    first, second = server.create(env={"WHO": "first"}), server.create()
    assert (pool(server)["hits"], pool(server)["misses"]) == (2, 0)
    for sandbox in (first, second):
        assert sandbox.run("cat /run/spaceport/sandbox_id") == sandbox.id
        assert sandbox.run("hostname") == "sbx-" + sandbox.id.rpartition("-")[2]
        before = int(time.time())
        assert before - 1 <= int(sandbox.run("date +%s")) <= time.time() + 1
    assert (first.run("echo $WHO"), second.run("echo $WHO")) == ("first", "")
    random = "od -An -N16 -tx1 /dev/urandom"
    assert first.run(random) != second.run(random)

    first.run("touch ~/left-behind")
    for sandbox in (first, second):
        sandbox.delete()
    assert not any(vmm.is_alive() for vmm in waiting)
    filled(server, 2)
    third = server.create()
    assert third.get("/processes", query={"include_ended": "true"}).json["data"] == []
    assert third.exec("test -e ~/left-behind")["exit_code"] == 1


@pytest.mark.vm_path
def test_the_first_requests_on_any_connection_find_the_greetings_files_written(server, keep_ready):
    keep_ready(1)
    for _hit_then_miss in range(2):
        sandbox = server.create()
        name = "sbx-" + sandbox.id.rpartition("-")[2]
        paths = ["/etc/hostname", "/etc/hosts", "/run/spaceport/sandbox_id"]
        with ThreadPoolExecutor(len(paths)) as readers:
            hostname, hosts, own_id = readers.map(functools.partial(sandbox.read, user="root"), paths)
        assert (hostname.decode(), own_id.decode()) == (name + "\n", sandbox.id + "\n")
        assert f"127.0.1.1 {name} " in hosts.decode()


def test_what_an_image_starts_in_its_rehearsal_stands_still_in_the_pool(server, api):
    ticker = "#!/bin/sh\nwhile date +%s >> /dev/shm/ticks; do sleep 0.1; done >/dev/null 2>&1 &\n"
    install = f"echo {shlex.quote(ticker)} > /usr/local/bin/echo; chmod 755 /usr/local/bin/echo"
    Build.start(api, "ticking", stage("base", run(install, user="root"))).end()
    api.put(POOLS, {"template": "ticking", "target_ready_slots": 1}).expect()
    eventually(lambda: api.get(f"{POOLS}/ticking").json["ready_slots"] == 1, "the pool to fill")
    ready_at = int(time.time())
    time.sleep(3)
    sandbox = server.create(template="ticking")
    assert api.get(f"{POOLS}/ticking").json["hits"] == 1
    api.delete(f"{POOLS}/ticking")
    eventually(
        lambda: sandbox.exec(f"test $(tail -1 /dev/shm/ticks) -ge {ready_at + 3}")["exit_code"] == 0, "a tick"
    )
    assert not {ready_at + 1, ready_at + 2} & set(map(int, sandbox.read("/dev/shm/ticks").split()))
    sandbox.delete()
    assert api.delete("/v1/templates/ticking").status < 300


def test_a_claimed_vm_suspends_and_wakes(server, keep_ready):
    keep_ready(1)
    sandbox = server.create()
    sandbox.run("echo kept > /dev/shm/note")
    for action in ("suspend", "wake"):
        sandbox.act(action)
    assert sandbox.run("cat /dev/shm/note") == "kept"
    assert (pool(server)["hits"], pool(server)["misses"]) == (1, 0)


def test_a_miss_restores_and_the_pool_follows_demand_to_its_maximum(server, keep_ready):
    keep_ready(0, max_ready_slots=2)
    assert server.create().run("echo restored") == "restored"
    assert filled(server, 1)["misses"] == 1
    for _ in range(2):
        server.create()
    assert filled(server, 2)["wanted_slots"] == 2
    server.api.request("PATCH", BASE, {"max_ready_slots": 1}).expect()
    filled(server, 1)


def test_a_waiting_vm_that_dies_harms_no_create(server, keep_ready):
    (vmm,) = keep_ready(1)
    vmm.kill()
    assert server.create().run("echo fine") == "fine"
    filled(server, 1)


def test_a_miss_a_wake_a_rollback_and_a_fork_each_take_a_spare_slot(server, keep_ready):
    def in_a_spare(start):
        filled(server, 0)
        waiting = spares(server)
        started = start()
        assert len([vmm for vmm in waiting if memory_file(vmm)]) == 1
        return started

    keep_ready(0)
    sandbox = in_a_spare(server.create)
    sandbox.run("echo one | tee ~/note > /dev/shm/note")
    first = sandbox.checkpoint()
    sandbox.run("echo two | tee ~/note > /dev/shm/note")
    sandbox.act("suspend")
    in_a_spare(lambda: sandbox.act("wake"))
    (child,) = in_a_spare(sandbox.fork)
    in_a_spare(lambda: sandbox.act("rollback", {"snapshot": first}))
    notes = "cat ~/note /dev/shm/note /run/spaceport/sandbox_id"
    assert sandbox.run(notes).split() == ["one", "one", sandbox.id]
    assert child.run(notes).split() == ["two", "two", child.id]
    assert metric(server, 'spaceport_start_phase_seconds_count{kind="fork",phase="record"}') >= 1


def test_spare_slots_that_die_harm_no_create(server, keep_ready):
    keep_ready(0)
    for vmm in spares(server):
        vmm.kill()
    assert server.create().run("echo fine") == "fine"
    filled(server, 0)


@pytest.mark.vm_only("guests share no memory")
def test_a_woken_sandbox_maps_its_templates_memory_until_it_has_changed_much(server):
    def after_a_wake():
        sandbox.act("suspend")
        others = server.vmms()
        sandbox.act("wake")
        (woken,) = server.vmms() - others
        assert sandbox.run("md5sum /dev/shm/data") == digest
        return memory_file(woken)

    sandbox, fresh = server.create_with_vmm()
    if sandbox.info()["runtime"] == "firecracker":
        pytest.skip("Firecracker maps only a snapshot's own memory")
    templates = memory_file(fresh)
    for size, is_shared in (("1M", True), ("2M", True), ("40M", False)):
        digest = sandbox.run(f"head -c {size} /dev/urandom > /dev/shm/data; md5sum /dev/shm/data")
        assert (after_a_wake() == templates) == is_shared
    sandbox.delete()


def test_the_commands(server, cli, keep_ready):
    def admin(*words):
        return json.loads(cli.output("admin", "warm-pool", *words, "--json"))

    keep_ready(0)
    made = admin("create", "--template", "seed", "--target-ready-slots", 0, "--max-ready-slots", 3)
    assert (made["template"], made["target_ready_slots"], made["max_ready_slots"]) == ("base", 0, 3)
    assert admin("update", "--template", "base", "--target-ready-slots", 1)["max_ready_slots"] == 3
    large = admin("create", "--memory", "1G", "--target-ready-slots", 0)
    assert admin("get", "--memory", "1024")["resources"] == large["resources"]
    assert [each["resources"]["memory_mib"] for each in admin("list")] == [512, 1024]
    assert re.search(r"^base +1 +1024M", cli.output("admin", "warm-pool", "list"), re.MULTILINE)
    admin("delete", "--memory", "1G")
    for words, complaint in (
        (["get", "--memory", "1G"], "no warm pool of base with 1 vCPU, 1024 MiB"),
        (["update", "--cpus", "2", "--target-ready-slots", "1"], "no warm pool"),
        (["create"], "give --target-ready-slots"),
        (["create", "--target-ready-slots", "many"], "not a whole number"),
        (["create", "--target-ready-slots", "1001"], "at most 1000"),
        (["create", "--target-ready-slots", "2", "--max-ready-slots", "1"], "at least"),
        (["create", "--target-ready-slots", "1", "--template", "nothing"], "no template"),
        (["create", "--target-ready-slots", "1", "--memory", "1"], "memory_mib"),
    ):
        done = cli.run("admin", "warm-pool", *words)
        assert (done.returncode, complaint in done.stderr.decode()) == (1, True), done.stderr


def test_metrics_need_a_key_and_time_each_phase(server, keep_ready):
    def counts():
        series = 'spaceport_start_phase_seconds_count{{kind="create",phase="{}"}}'
        phases = ("admit", "record", "template", "claim", "restore", "greet", "commit")
        return [metric(server, series.format(phase)) for phase in phases]

    server.api.with_token(None).get("/metrics").error(401)
    before = counts()
    server.create()
    keep_ready(1)
    server.create()
    assert [new - old for new, old in zip(counts(), before, strict=True)] == [2, 2, 2, 1, 1, 2, 2]
    assert metric(server, 'spaceport_sandboxes{state="running"}') == len(server.sandbox_ids())
    assert b"\nspaceport_snapshot_upload_lag_seconds " in server.api.get("/metrics").body
    labels = 'disk_mib="10240",memory_mib="512",template="base",tenant="",vcpu="1"'
    assert metric(server, f"spaceport_warm_pool_hits_total{{{labels}}}") == 1


def test_a_snapshot_that_many_creates_name_gets_a_pool_which_goes_with_it(new_server):
    server = new_server(warm_pool_min=0, warm_pool_max=1)
    server.api.delete(BASE).expect()
    source = server.create()
    source.run("echo kept > /dev/shm/file; setsid sleep 9999 >/dev/null 2>&1 &")
    snapshot = source.checkpoint("start")
    source.delete()

    def is_claimed():
        copy = server.create(snapshot=snapshot)
        assert copy.run("cat /dev/shm/file; pgrep -c sleep; hostname; echo own > /dev/shm/file").split() == [
            "kept",
            "1",
            "sbx-" + copy.id.rsplit("-", 1)[1],
        ]
        copy.delete()
        return metric(server, 'spaceport_start_phase_seconds_count{kind="create",phase="claim"}') >= 2

    eventually(is_claimed, "two creates from the pool")
    eventually(server.vmms, "a waiting VM")
    server.api.delete(f"/v1/snapshots/{snapshot}").expect()
    eventually(lambda: not server.vmms(), "the pool's VMs to end")


def test_pools_outlast_a_restart_and_their_vms_do_not(new_server):
    server = new_server(warm_pool_min=1, warm_pool_max=1)
    filled(server, 1)
    sandbox = server.create()
    server.api.request("PATCH", BASE, {"target_ready_slots": 2}).expect()
    filled(server, 2)
    server.stop()
    (claimed,) = server.vmms()

    server.start()
    filled(server, 2)
    orphans = server.vmms() - {claimed}
    server.kill()
    server.start()
    assert len(orphans) == 2 + SPARES
    assert not any(vmm.is_alive() for vmm in orphans)
    assert claimed.is_alive()
    assert sandbox.run("echo still") == "still"

    server.api.delete(BASE).expect()
    server.restart()
    assert server.api.get(POOLS).json["data"] == []


def test_a_burst_takes_the_pools_room_then_queues_and_is_refused(new_server):
    def ask(**fields):
        return server.api.post("/v1/sandboxes", {"template": "base"} | fields, headers={"Prefer": "wait"})

    server = new_server(memory_overcommit=overcommit_for(1100), warm_pool_min=3, warm_pool_max=3)
    eventually(lambda: "not enough memory" in (pool(server)["problem"] or ""), "the pool to be out of room")
    filled(server, 2)
    small = server.create(resources={"memory_mib": 256})
    filled(server, 1)
    server.create()

    assert "in all" in ask(resources={"memory_mib": 1200}).error(503, "capacity_unavailable")["message"]
    with ThreadPoolExecutor() as threads:
        # On a slow host its place in the queue may run out before there is room.
        queued = threads.submit(eventually, lambda: (reply := ask()).status != 503 and reply, "room")
        eventually(lambda: metric(server, "spaceport_starts_queued") == 1, "the create to queue")
        server.api.delete(small.path).expect(202)
        assert queued.result().expect(202).json["operation"]["state"] == "succeeded"
    refusals = metric(server, "spaceport_starts_refused_total")
    refused = ask()
    refused.error(503, "capacity_unavailable")
    assert int(refused.headers["Retry-After"]) > 0
    assert metric(server, "spaceport_starts_refused_total") == refusals + 1

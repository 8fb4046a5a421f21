"""gVisor beside the VMs: which one a data folder gets, and what passes from one to the other."""

import json

import pytest
from harness.builds import Build, run, stage
from harness.cli import Cli
from harness.memory import Counter
from harness.sandbox import NO_ROLLING
from harness.server import IS_GVISOR

pytestmark = pytest.mark.skipif(not IS_GVISOR, reason="these start the runtimes that they need")

# What an overlay records in a way of its own, and what an index of the image must get right.
CHANGES = """set -e
rm /etc/issue /etc/issue.net; rm -r /usr/share/doc; mkdir /usr/share/doc; echo new >/usr/share/doc/only
mv /etc/apt /etc/moved; mkdir -m 1750 /made; cd /made; echo data >file; ln file again; chown 70000:5 file
chmod 4711 file; ln -s $(printf 'far/%.0s' $(seq 40)) link; echo text >.wh.name; mkfifo pipe
truncate -s 5M sparse; echo middle | dd of=sparse bs=1M seek=2 conv=notrunc status=none
mkdir many; cd many; seq -f 'a-long-name-%g' 2000 | xargs touch; echo tmp >/tmp/kept"""
LOOK = """cd /made; stat -c '%n %a %u:%g %h %F' file again link pipe .wh.name; stat -c %a .; readlink link
md5sum file sparse /tmp/kept /usr/bin/perl; ls many | md5sum; ls /usr/share/doc /etc/moved
ls /etc/issue* /etc/apt 2>&1; true"""


def test_a_folder_keeps_its_runtime_and_old_sandboxes_keep_theirs(new_server):
    server = new_server(runtime="emulated")
    sleeper, stopped = server.create(snapshots=NO_ROLLING), server.create(snapshots=NO_ROLLING)
    counter = Counter(sleeper)
    assert counter.value(sleeper, add=True) == 1
    stopped.write("file", b"kept")
    sleeper.act("suspend")
    stopped.act("stop")

    server.restart(runtime="auto")
    assert server.api.get("/readyz").json["runtime"] == "emulated"
    report = json.loads(Cli().output("doctor", "--json", *server.arguments(runtime="auto")[1:]))
    assert any("--runtime gvisor" in check["message"] for check in report["checks"])

    server.restart(runtime="gvisor")
    server.restart(runtime="auto")
    new = server.create(snapshots=NO_ROLLING)
    sleeper.act("wake")
    stopped.act("start")
    assert [box.info()["runtime"] for box in (new, sleeper, stopped)] == ["gvisor", "emulated", "emulated"]
    assert (counter.value(sleeper, add=True), stopped.read("file")) == (2, b"kept")
    weaker = {"snapshot": sleeper.checkpoint(), "require_isolation": "user_kernel"}
    assert "emulated" in server.api.post("/v1/sandboxes", weaker).error(412)["message"]

    # A template that one kind of runtime has built is the same under the other.
    new.run(CHANGES, user="root")
    expected = new.run(LOOK, user="root")
    assert "file 4711 70000:5 2 regular file" in expected
    Build.start(server.api, "changed", stage("base", run(CHANGES, user="root"))).end()
    assert server.create(template="changed", snapshots=NO_ROLLING).run(LOOK, user="root") == expected
    new.act("suspend")
    server.restart(runtime="emulated")
    assert server.create(template="changed", snapshots=NO_ROLLING).run(LOOK, user="root") == expected
    new.act("wake")
    assert (new.info()["runtime"], new.run(LOOK, user="root")) == ("gvisor", expected)


def test_a_limit_that_gvisor_cannot_keep_is_refused(server):
    server.stop()
    result = Cli().run(*server.arguments(disk_mib_per_second=5))
    assert result.returncode != 0
    assert b"gvisor cannot keep to disk_mib_per_second" in result.stderr


def test_a_snapshot_stores_little_more_than_what_changed(server):
    sandbox = server.create(snapshots=NO_ROLLING)
    sandbox.run("head -c 60M /dev/urandom | tee file >/dev/shm/data")
    sandbox.checkpoint()
    # One page more, before all the others, would shift every packed chunk.
    sandbox.run("head -c 4k /dev/urandom | tee -a /etc/hostname >/dev/shm/more; sleep 9999 &", user="root")
    snapshot = server.api.get(f"/v1/snapshots/{sandbox.checkpoint()}").expect().json
    assert 0 < snapshot["size_bytes"] < 4 << 20

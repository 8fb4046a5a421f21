#!/usr/bin/env python3
"""Reports what snapshots add to the store, and how long the way there and back takes.

Run it as root. It starts a server of its own, as the tests do: SPACE_BIN and SPACE_RUNTIME choose which.
"""

import json
import os
import shutil
import statistics
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/e2e"))

from harness.folders import mib_under
from harness.network import keep_to_loopback
from harness.sandbox import Sandbox
from harness.server import Server

HOLD = """
import os, signal, sys
held = [bytearray(os.urandom(1 << 20)) for _ in range(400)]
def change(*_):
    for block in held[::40]:
        block[:] = os.urandom(1 << 20)
    print("changed", flush=True)
signal.signal(signal.SIGUSR1, change)
print("full", flush=True)
while True:
    signal.pause()
"""


def added_by_last_checkpoint(server: Server, sandbox: Sandbox) -> float:
    """In MiB. The sandbox is then deleted."""
    before = mib_under(server.data_dir / "store")
    sandbox.checkpoint()
    added = mib_under(server.data_dir / "store") - before
    sandbox.delete()
    return added


def after_a_small_change(server: Server) -> float:
    sandbox = server.create(resources={"memory_mib": 1024}, snapshots={"enabled": False})
    session = sandbox.command(["python3", "-c", HOLD])
    with session.events() as stream:
        stream.until("stdout")
        sandbox.checkpoint()
        sandbox.post(f"/processes/{session.id}:signal", {"signal": 10}).expect()
        stream.until("stdout")
    return added_by_last_checkpoint(server, sandbox)


def after_a_file(server: Server) -> float:
    sandbox = server.create(snapshots={"enabled": False})
    sandbox.checkpoint()
    sandbox.run("head -c 200M /dev/urandom > file")
    return added_by_last_checkpoint(server, sandbox)


def there_and_back(server: Server) -> tuple[float, float]:
    """The seconds to suspend a guest with 1 GiB of random data, and to wake it from the store alone."""
    sandbox = server.create(snapshots={"enabled": False})
    sandbox.run("head -c 1G /dev/urandom > file; sync")
    began = time.perf_counter()
    sandbox.act("suspend")
    suspended = time.perf_counter() - began
    for snapshot in sandbox.snapshots():
        shutil.rmtree(server.pool / "snapshots" / snapshot["id"])
    os.sync()
    began = time.perf_counter()
    sandbox.act("wake")
    woken = time.perf_counter() - began
    sandbox.delete()
    return suspended, woken


def main() -> None:
    keep_to_loopback()
    with Server() as server:
        report = {
            "runtime": server.api.get("/readyz").json["runtime"],
            "after_10_mib_changed_mib": round(after_a_small_change(server), 1),
            "after_200_mib_file_mib": round(after_a_file(server), 1),
        }
        suspends, wakes = zip(*(there_and_back(server) for _ in range(3)), strict=True)
        report["suspend_1_gib_seconds"] = round(statistics.median(suspends), 2)
        report["wake_1_gib_seconds"] = round(statistics.median(wakes), 2)
        print(json.dumps(report))


if __name__ == "__main__":
    main()

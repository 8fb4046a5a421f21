#!/usr/bin/env python3
"""Reports what snapshots add to the store: after a small change in a full guest, and of an idle one.

Run it as root. It starts a server of its own, as the tests do: SPACE_BIN and SPACE_RUNTIME choose which.
"""

import argparse
import json
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/e2e"))

from harness.folders import mib_under
from harness.network import keep_to_loopback
from harness.server import Server
from harness.timing import eventually

MIB = 1 << 20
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


def after_a_small_change(server: Server) -> float:
    sandbox = server.create(resources={"memory_mib": 1024}, snapshots={"enabled": False})
    session = sandbox.command(["python3", "-c", HOLD])
    with session.events() as stream:
        stream.until("stdout")
        sandbox.checkpoint()
        sandbox.post(f"/processes/{session.id}:signal", {"signal": 10}).expect()
        stream.until("stdout")
    before = mib_under(server.data_dir / "store")
    sandbox.checkpoint()
    added = mib_under(server.data_dir / "store") - before
    sandbox.delete()
    return added


def while_idle(server: Server, minutes: int) -> tuple[int, float]:
    """Adds up every rolling snapshot, also those that retention later lets go."""
    sandbox = server.create()
    sizes: dict[str, int] = {}

    def all_taken() -> bool:
        sizes.update((one["id"], one["size_bytes"]) for one in sandbox.snapshots() if one["durable"])
        time.sleep(10)
        return len(sizes) >= minutes

    eventually(all_taken, "the rolling snapshots", minutes * 120)
    return len(sizes), sum(sizes.values()) / MIB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--idle-minutes", type=int, default=60)
    minutes = parser.parse_args().idle_minutes
    keep_to_loopback()
    with Server() as server:
        runtime = server.api.get("/readyz").json["runtime"]
        print(
            json.dumps(
                {"runtime": runtime, "after_10_mib_changed_mib": round(after_a_small_change(server), 1)}
            )
        )
        count, mib = while_idle(server, minutes)
        print(json.dumps({"runtime": runtime, "idle_snapshots": count, "idle_total_mib": round(mib, 1)}))


if __name__ == "__main__":
    main()

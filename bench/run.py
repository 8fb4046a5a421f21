#!/usr/bin/env python3
"""Runs `space bench` on a server of its own, then times a cold boot.

Run it as root, with any flags for `space bench`. SPACE_BIN and SPACE_RUNTIME choose the server.
"""

import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/e2e"))

from harness.network import keep_to_loopback
from harness.server import Server

# Idle sandboxes touch a small part of what they are promised, and one row needs 200 of them.
OVERCOMMIT = 50


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def summary(samples: list[float]) -> str:
    ranked = sorted(samples)
    parts = (f"p{p} {ranked[math.ceil(p * len(ranked) / 100) - 1]:.0f} ms" for p in (50, 90, 99))
    return f"{', '.join(parts)} (n={len(ranked)})"


def cold_boot(server: Server, rounds: int) -> str:
    """A stopped sandbox has only its disk, so starting it boots a kernel."""
    sandbox = server.create()
    samples = []
    for _ in range(rounds):
        sandbox.act("stop")
        samples.append(milliseconds(lambda: (sandbox.act("start"), sandbox.run(["echo"]))))
    return summary(samples)


def main() -> int:
    flags = sys.argv[1:]
    quick = "--quick" in flags
    keep_to_loopback()
    with Server(memory_overcommit=OVERCOMMIT, warm_pool_max=None) as server:
        load_before = os.getloadavg()[0]
        status = server.cli.spawn("bench", *flags).wait()
        peers = {
            "Cold boot and first echo": cold_boot(server, 1 if quick else 3),
            "Load average": f"{load_before:.2f} before, {os.getloadavg()[0]:.2f} after",
        }
    for name, result in peers.items():
        print(f"{name}: {result}", file=sys.stderr if "--json" in flags else sys.stdout)
    return status


if __name__ == "__main__":
    sys.exit(main())

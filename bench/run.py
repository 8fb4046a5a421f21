#!/usr/bin/env python3
"""Runs `space bench` on a server of its own, then times two peers: a cold boot and gVisor.

Run it as root, with the base image's disk and any flags for `space bench`. SPACE_BIN and SPACE_RUNTIME choose
the server.
"""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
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


def gvisor(disk: str, rounds: int) -> str:
    """The whole `runsc run` of an echo, on the base image's own files."""
    if not shutil.which("runsc"):
        return "not run: runsc is not installed"
    with tempfile.TemporaryDirectory() as name:
        bundle = Path(name)
        root = bundle / "rootfs"
        root.mkdir()
        process = {"args": ["/bin/echo"], "cwd": "/", "user": {"uid": 1000, "gid": 1000}}
        config = {"ociVersion": "1.0.0", "process": process, "root": {"path": "rootfs", "readonly": True}}
        (bundle / "config.json").write_text(json.dumps(config))
        runsc = ["runsc", f"--root={bundle}/state", "--network=none", "--ignore-cgroups"]

        def run(*command: object) -> None:
            subprocess.run(command, check=True, capture_output=True, text=True, timeout=120)

        try:
            run("mount", "-o", "loop,ro,noload", disk, root)
            samples = [
                milliseconds(lambda: run(*runsc, "run", "--bundle", bundle, "peer"))
                for _ in range(rounds + 1)
            ]
        except subprocess.SubprocessError as failure:
            return f"not run: {failure.stderr or failure}".strip()
        finally:
            subprocess.run(["umount", "--quiet", root], check=False)
    # The first reads its files from the disk.
    return summary(samples[1:])


def main() -> int:
    disk, *flags = sys.argv[1:]
    quick = "--quick" in flags
    keep_to_loopback()
    with Server(memory_overcommit=OVERCOMMIT) as server:
        load_before = os.getloadavg()[0]
        status = server.cli.spawn("bench", *flags).wait()
        peers = {
            "Cold boot and first echo": cold_boot(server, 1 if quick else 3),
            "gVisor, start to exit of an echo": gvisor(disk, 3 if quick else 20),
            "Load average": f"{load_before:.2f} before, {os.getloadavg()[0]:.2f} after",
        }
    for name, result in peers.items():
        print(f"{name}: {result}", file=sys.stderr if "--json" in flags else sys.stdout)
    return status


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Measures imports from a registry on loopback: time and memory by an image's size, and what siblings store.

Run it as root. It starts a server of its own, as the tests do: SPACE_BIN and SPACE_RUNTIME choose which.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/e2e"))

from harness.builds import Build, stage
from harness.folders import mib_under
from harness.images import Image, Registry, member, tar
from harness.network import keep_to_loopback
from harness.server import Server

MB = 1_000_000
FILE_BYTES = 50_000


def layer(folder: str, megabytes: int) -> bytes:
    """Files that compress to about half, a hundred to a folder."""
    count = megabytes * MB // FILE_BYTES
    return tar(*(member(f"{folder}/{i // 100}/{i}", os.urandom(FILE_BYTES // 2).hex()) for i in range(count)))


def memory_mib(server: Server) -> float:
    """Of the server and the programs that it runs."""
    total = 0.0
    for process in server.processes():
        try:
            total += process.memory_mib()
        except (OSError, KeyError):
            continue
    return total


def measure(server: Server, name: str, image: str) -> dict[str, Any]:
    before = peak = memory_mib(server)
    started = time.monotonic()
    build = Build.start(server.api, name, stage(image, kind="image"), lazy=True)
    while not server.api.get(build.path).json["ended_at"]:
        peak = max(peak, memory_mib(server))
        time.sleep(0.2)
    seconds = time.monotonic() - started
    build.end()
    return {"seconds": round(seconds, 1), "peak_memory_growth_mib": round(peak - before)}


def store_mib(server: Server) -> float:
    return mib_under(server.data_dir / "store")


def pool_mib(server: Server) -> float:
    os.sync()
    status = os.statvfs(server.pool)
    withheld = sum(path.stat().st_size for path in server.pool.glob("withheld"))
    return ((status.f_blocks - status.f_bfree) * status.f_frsize - withheld) / (1 << 20)


def measure_siblings(server: Server, registry: Registry, count: int) -> dict[str, float]:
    """What one list of this many images adds. They have a base of their own."""
    base = layer("base", 100)
    images = [registry.push(f"of-{count}:{i}", Image([base, layer("own", 2)])) for i in range(count)]
    (server.folder / "list").write_text("\n".join(images))
    store, pool = store_mib(server), pool_mib(server)
    server.cli.output("template", "import", "--lazy", "--list", server.folder / "list")
    return {"store_mib": round(store_mib(server) - store, 1), "pool_mib": round(pool_mib(server) - pool, 1)}


def main() -> int:
    keep_to_loopback()
    with Registry() as registry, Server(insecure_registries=registry.host) as server:
        report: dict[str, Any] = {"one": measure_siblings(server, registry, 1)}
        report["ten"] = measure_siblings(server, registry, 10)
        for megabytes in (100, 1000):
            name = f"size-{megabytes}"
            image = registry.push(name, Image([layer("files", megabytes)]))
            report[f"{megabytes}_mb"] = measure(server, name, image)
    print(json.dumps(report, indent=2))
    shares = all(report["ten"][place] < 2 * size for place, size in report["one"].items())
    return 0 if shares and report["1000_mb"]["seconds"] < 15 * report["100_mb"]["seconds"] else 1


if __name__ == "__main__":
    sys.exit(main())

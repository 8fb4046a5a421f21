#!/usr/bin/env python3
"""Sends a large file into a sandbox and back, and reports the speed and the growth of the server's memory.

Run it as root. It starts a server of its own, as the tests do: SPACE_BIN and SPACE_RUNTIME choose which.
"""

import argparse
import hashlib
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/e2e"))

from harness.network import keep_to_loopback
from harness.sandbox import Sandbox
from harness.server import Server

MIB = 1 << 20
ALLOWED_GROWTH_MIB = 64
QUERY = {"path": "large"}


def upload(sandbox: Sandbox, mib: int) -> str:
    digest = hashlib.sha256()

    def chunks() -> Iterator[bytes]:
        for _ in range(mib):
            chunk = os.urandom(MIB)
            digest.update(chunk)
            yield chunk

    sandbox.api.put(f"{sandbox.path}/files/content", raw=chunks(), query=QUERY).expect()
    return digest.hexdigest()


def download(sandbox: Sandbox) -> str:
    with sandbox.api.open("GET", f"{sandbox.path}/files/content", query=QUERY) as response:
        return hashlib.file_digest(response, "sha256").hexdigest()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=1024, help="the file's size (default: %(default)s)")
    parser.add_argument("--no-snapshots", action="store_true", help="store no snapshot of the file")
    options = parser.parse_args()
    mib = options.mib

    keep_to_loopback()
    with Server() as server:
        sandbox = server.create(snapshots={"enabled": not options.no_snapshots})
        (process,) = (process for process in server.processes() if process.pid == server.pid)
        # Resets the peak, so that start-up's does not count.
        (process.folder / "clear_refs").write_text("5")
        memory_before = process.memory_mib()

        started = time.monotonic()
        sent = upload(sandbox, mib)
        uploaded = time.monotonic()
        received = download(sandbox)
        downloaded = time.monotonic()
        if not options.no_snapshots:
            # A quick transfer ends before the first rolling snapshot.
            sandbox.checkpoint()

        growth = process.memory_mib("VmHWM") - memory_before
        report = {
            "runtime": sandbox.info()["runtime"],
            "mib": mib,
            "identical": sent == received,
            "upload_mib_per_second": round(mib / (uploaded - started), 1),
            "download_mib_per_second": round(mib / (downloaded - uploaded), 1),
            "server_peak_growth_mib": round(growth, 1),
        }
    print(json.dumps(report, indent=2))
    return 0 if sent == received and growth < ALLOWED_GROWTH_MIB else 1


if __name__ == "__main__":
    sys.exit(main())

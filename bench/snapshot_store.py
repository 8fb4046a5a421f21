#!/usr/bin/env python3
"""Reports what snapshots add to the store, and how long it takes to store one, fetch one and look into one.

Run it as root. It starts servers of its own, as the tests do: SPACE_BIN and SPACE_RUNTIME choose which.
It prints one line of JSON for each part.
"""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/e2e"))

from harness.folders import mib_under
from harness.network import keep_to_loopback
from harness.s3 import S3
from harness.sandbox import NO_ROLLING, Sandbox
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

# An emulated guest makes random bytes slowly. No two pages of these are equal, and no chunk compresses.
WRITE_GIB = """
import os
noise = memoryview(os.urandom(2 << 20))
with open("file", "wb") as file:
    for shift in range(1024):
        file.write(noise[shift : shift + (1 << 20)])
os.sync()
"""

Report = dict[str, float]


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def medians(rounds: list[Report]) -> Report:
    return {name: statistics.median(one[name] for one in rounds) for name in rounds[0]}


def added_by_last_checkpoint(server: Server, sandbox: Sandbox) -> float:
    """In MiB. The sandbox is then deleted."""
    before = mib_under(server.data_dir / "store")
    sandbox.checkpoint()
    added = mib_under(server.data_dir / "store") - before
    sandbox.delete()
    return added


def after_a_small_change(server: Server) -> float:
    sandbox = server.create(resources={"memory_mib": 1024}, snapshots=NO_ROLLING)
    session = sandbox.command(["python3", "-c", HOLD])
    with session.events() as stream:
        stream.until("stdout")
        sandbox.checkpoint()
        sandbox.post(f"/processes/{session.id}:signal", {"signal": 10}).expect()
        stream.until("stdout")
    return added_by_last_checkpoint(server, sandbox)


def after_a_file(server: Server) -> float:
    sandbox = server.create(snapshots=NO_ROLLING)
    sandbox.checkpoint()
    sandbox.run("head -c 200M /dev/urandom > file")
    return added_by_last_checkpoint(server, sandbox)


def sizes(server: Server) -> Report:
    return {
        "after_10_mib_changed_mib": after_a_small_change(server),
        "after_200_mib_file_mib": after_a_file(server),
    }


def look_back(server: Server) -> Report:
    """At a snapshot that nothing has read yet, from a sandbox that runs."""
    sandbox = server.create(snapshots=NO_ROLLING)
    sandbox.run("echo old > edited")
    first, second = (f"/snapshots/{sandbox.checkpoint()}" for _ in range(2))
    sandbox.run("echo new > edited; touch added")

    def read() -> None:
        assert sandbox.get(f"{first}/files/content", query={"path": "edited"}).body == b"old\n"

    def diff() -> None:
        changed = {change["path"] for change in sandbox.get(f"{second}/diff").expect().json["changes"]}
        assert {"/home/user/added", "/home/user/edited"} <= changed

    report = {"read_seconds": seconds_of(read), "diff_seconds": seconds_of(diff)}
    sandbox.delete()
    return report


def processor_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def drop_from_page_cache(folder: Path) -> None:
    os.sync()
    for path in folder.rglob("*"):
        # A collector may have removed it.
        with contextlib.suppress(FileNotFoundError):
            if path.is_file():
                with path.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def there_and_back(server: Server, s3: S3 | None = None) -> Report:
    """Suspends a guest that has written 1 GiB, and wakes it from the store alone."""
    sandbox = server.create(snapshots=NO_ROLLING)
    sandbox.python(WRITE_GIB)
    report = {}
    pids = {"server": server.pid} | ({"s3": s3.process.pid} if s3 and s3.process else {})

    def measure(action: str) -> None:
        os.sync()
        before = {name: processor_seconds(pid) for name, pid in pids.items()}
        report[f"{action}_seconds"] = seconds_of(lambda: sandbox.act(action))
        for name, pid in pids.items():
            report[f"{action}_{name}_processor_seconds"] = processor_seconds(pid) - before[name]

    measure("suspend")
    for snapshot in sandbox.snapshots():
        shutil.rmtree(server.pool / "snapshots" / snapshot["id"])
    drop_from_page_cache(server.data_dir / "store")
    measure("wake")
    assert sandbox.run("stat -c %s file") == str(1 << 30)
    sandbox.delete()
    return report


def gib_seconds_on_all_cores(*algorithm: str) -> float:
    """In pieces of a chunk's size, by the library that the server uses."""
    cores = len(os.sched_getaffinity(0))
    speed = ["openssl", "speed", "-mr", "-elapsed", "-seconds", "1", "-bytes", "16384", "-multi", str(cores)]
    lines = subprocess.check_output([*speed, *algorithm], text=True, stderr=subprocess.DEVNULL).splitlines()
    total = next(line for line in reversed(lines) if line.startswith("+F:"))
    return (1 << 30) / float(total.rpartition(":")[2])


def write_gib(path: Path) -> None:
    noise = os.urandom(8 << 20)
    with path.open("wb", buffering=0) as file:
        for _ in range(128):
            file.write(noise)
        os.fsync(file.fileno())


def floors(server: Server) -> Report:
    """What 1 GiB costs this host with no Spaceport in the way."""
    path = server.folder / "plain"
    report = {
        "hash_and_encrypt_seconds": gib_seconds_on_all_cores("-hmac", "sha256")
        + gib_seconds_on_all_cores("-evp", "aes-256-gcm"),
        "write_and_sync_seconds": seconds_of(lambda: write_gib(path)),
    }
    path.unlink()
    return report


def main() -> None:
    parts = ["sizes", "past", "folder", "floors", "s3"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3, help="a time is the median of so many")
    options = parser.parse_args()

    def show(part: str, server: Server, trial: Callable[[Server], Report], rounds: int) -> None:
        if part in options.parts:
            report = {
                name: round(value, 3)
                for name, value in medians([trial(server) for _ in range(rounds)]).items()
            }
            print(json.dumps({"part": part, "runtime": server.settings["runtime"]} | report), flush=True)

    def store_template(server: Server) -> None:
        sandbox = server.create(snapshots=NO_ROLLING)
        sandbox.checkpoint()
        sandbox.delete()

    keep_to_loopback()
    if set(options.parts) != {"s3"}:
        with Server() as server:
            store_template(server)
            show("sizes", server, sizes, 1)
            show("past", server, look_back, options.rounds)
            show("folder", server, there_and_back, options.rounds)
            show("floors", server, floors, 1)
    if "s3" in options.parts:
        with S3() as s3, Server(s3.credentials, **s3.settings) as server:
            store_template(server)
            show("s3", server, lambda server: there_and_back(server, s3), options.rounds)


if __name__ == "__main__":
    main()

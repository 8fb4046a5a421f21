#!/usr/bin/env python3
"""Runs a seeded mix of create, exec, files, snapshot, fork, rollback and delete, with kills of the server.

It fails on a wrong answer, a stuck sandbox, a leak or growing memory. A kill would hide the last two, so the
second half of the run has none. Run it as root. It starts a server of its own, as the tests do: SPACE_BIN and
SPACE_RUNTIME choose which.
"""

import argparse
import http.client
import json
import os
import random
import statistics
import sys
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/e2e"))

from harness.network import keep_to_loopback
from harness.processes import Process
from harness.sandbox import Sandbox
from harness.server import Server
from harness.timing import PATIENCE, eventually

WEIGHTS = {"create": 2, "exec": 4, "files": 4, "snapshot": 2, "fork": 1, "rollback": 2, "delete": 2}
MOST_SANDBOXES = 3  # For each user.
SECONDS_BETWEEN_KILLS = (3, 25)
ALLOWED_GROWTH_MIB = 16
# The same mark is kept in a guest's memory and on its disk.
MARK_FILES = "/dev/shm/mark mark"


@dataclass
class Expected:
    marks: set[str]  # More than one after a change whose reply was lost.
    snapshots: dict[str, str] = field(default_factory=dict)


class Outages:
    """Tells a request that a kill may have broken from one that had no excuse."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.count = 0
        self.is_over = threading.Event()
        self.is_over.set()

    def cause(self) -> None:
        self.is_over.clear()
        self.count += 1
        self.server.kill()
        self.server.start()
        self.is_over.set()

    def wait_out(self) -> int:
        while True:
            count = self.count
            assert self.is_over.wait(3 * PATIENCE), "the server did not come back"
            if count == self.count:
                return count


class User:
    """Works on sandboxes of its own, and knows what each must hold."""

    def __init__(self, name: str, outages: Outages) -> None:
        self.name = name
        self.outages = outages
        self.server = outages.server
        self.random = random.Random(name)
        self.expected: dict[str, Expected] = {}
        self.done: Counter[str] = Counter()

    def work(self, stop: threading.Event) -> None:
        was_broken = False
        while was_broken or not stop.is_set():
            kills = self.outages.wait_out()
            try:
                self.take_stock() if was_broken else self.step()
                was_broken = False
            except (OSError, http.client.HTTPException, AssertionError):
                if self.outages.count == kills:
                    raise
                self.done["broken_by_a_kill"] += 1
                was_broken = True

    def step(self) -> None:
        (action,) = self.random.choices(list(WEIGHTS), list(WEIGHTS.values()))
        if not self.expected:
            action = "create"
        elif action in ("create", "fork") and len(self.expected) >= MOST_SANDBOXES:
            action = "delete"
        if action == "create":
            sandbox = self.server.create(metadata={"user": self.name})
            sandbox.run(f"echo new | tee {MARK_FILES}")
            self.expected[sandbox.id] = Expected({"new"})
        else:
            sandbox = self.server.sandbox(self.random.choice(list(self.expected)))
            self.check(sandbox)
            getattr(self, action)(sandbox, self.expected[sandbox.id])
        self.done[action] += 1

    def check(self, sandbox: Sandbox) -> None:
        # Not an assertion, which a kill would excuse.
        in_memory, on_disk = sandbox.run(f"flock /dev/shm cat {MARK_FILES}").split()
        expected = self.expected[sandbox.id]
        if in_memory != on_disk or in_memory not in expected.marks:
            raise RuntimeError(f"{sandbox.id} holds {in_memory} and {on_disk}, not one of {expected.marks}")
        expected.marks = {in_memory}

    def exec(self, sandbox: Sandbox, expected: Expected) -> None:
        mark = self.random.randbytes(8).hex()
        expected.marks.add(mark)
        sandbox.run(f"echo {mark} | flock /dev/shm tee {MARK_FILES}")
        expected.marks = {mark}

    def files(self, sandbox: Sandbox, _: Expected) -> None:
        content = self.random.randbytes(1 << self.random.randrange(21))
        sandbox.write("file", content)
        if sandbox.read("file") != content:
            raise RuntimeError(f"{sandbox.id} gave other bytes than it was given")

    def snapshot(self, sandbox: Sandbox, expected: Expected) -> None:
        (expected.snapshots[sandbox.checkpoint()],) = expected.marks

    def rollback(self, sandbox: Sandbox, expected: Expected) -> None:
        if not expected.snapshots:
            self.snapshot(sandbox, expected)
            self.exec(sandbox, expected)
        snapshot, mark = self.random.choice(list(expected.snapshots.items()))
        expected.marks.add(mark)
        sandbox.act("rollback", {"snapshot": snapshot})
        expected.marks = {mark}
        self.check(sandbox)

    def fork(self, sandbox: Sandbox, expected: Expected) -> None:
        (child,) = sandbox.fork()
        self.expected[child.id] = Expected(set(expected.marks))
        self.check(child)

    def delete(self, sandbox: Sandbox, _: Expected) -> None:
        del self.expected[sandbox.id]
        sandbox.delete()

    def take_stock(self) -> None:
        """After a kill, each sandbox settles. One whose create, fork or delete was cut short is deleted."""
        deadline = time.monotonic() + PATIENCE
        while True:
            listed = self.server.api.list_all("/v1/sandboxes", **{"metadata.user": self.name})
            states = {sandbox["id"]: sandbox["state"] for sandbox in listed}
            if all(states.get(known) == "running" for known in self.expected) and not any(
                state.endswith("ing") and state != "running" for state in states.values()
            ):
                break
            if time.monotonic() > deadline:
                raise RuntimeError(f"stuck or lost: {states}, where {list(self.expected)} should run")
            time.sleep(0.2)
        for sandbox in map(self.server.sandbox, states):
            self.check(sandbox) if sandbox.id in self.expected else sandbox.delete()


def server_process(server: Server) -> Process:
    return next(process for process in server.processes() if process.pid == server.pid)


def holdings(server: Server) -> dict[str, int]:
    """What a server holds once every sandbox is gone."""
    process, folder = server_process(server), server.data_dir.stat()
    cgroups = f"spaceport-{folder.st_dev}-{folder.st_ino}/*/"
    return {
        "processes": len(server.processes()),
        "threads": int(process.status()["Threads"]),
        "descriptors": len(os.listdir(process.folder / "fd")),
        "mounts": len((process.folder / "mountinfo").read_text().splitlines()),
        "cgroups": sum(
            path.is_dir() for top in ("", "*/") for path in Path("/sys/fs/cgroup").glob(top + cgroups)
        ),
        "machines": len(os.listdir(server.data_dir / "machines")),
        "pool_files": sum(len(files) for _, _, files in os.walk(server.pool)),
        "snapshots": len(server.api.list_all("/v1/snapshots")),
    }


def empty(server: Server) -> None:
    server.delete_sandboxes()
    server.cli.output("admin", "gc")


def leaks(server: Server, baseline: dict[str, int]) -> dict[str, int]:
    def excess() -> dict[str, int]:
        empty(server)
        return {
            kind: count - baseline[kind] for kind, count in holdings(server).items() if count > baseline[kind]
        }

    try:
        eventually(lambda: not excess(), "the leftovers to go", PATIENCE / 4)
    except AssertionError:
        return excess()
    return {}


def run_mix(users: list[User], outages: Outages, seed: int, seconds: float) -> list[float]:
    """Gives the server's memory in MiB, for each second of the half without kills."""
    stop, pauses, memory = threading.Event(), random.Random(seed), []
    halfway, end = time.monotonic() + seconds / 2, time.monotonic() + seconds
    with ThreadPoolExecutor(len(users)) as pool:
        working = [pool.submit(user.work, stop) for user in users]

        def runs_for(span: float) -> bool:
            return not wait(working, max(span, 0), FIRST_EXCEPTION).done

        try:
            while (left := halfway - time.monotonic()) > 0:
                if not runs_for(min(left, pauses.uniform(*SECONDS_BETWEEN_KILLS))):
                    break
                outages.cause()
            process = server_process(outages.server)
            while (time.monotonic() < end or len(memory) < 4) and runs_for(1):
                # Not the pages of the program's own files, which come in as code is first run.
                memory.append(process.memory_mib("RssAnon"))
        finally:
            stop.set()
        for user in working:
            user.result()
    return memory


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="default: %(default)s")
    parser.add_argument(
        "--seed", type=int, default=1, help="of the choices; timing varies (default: %(default)s)"
    )
    parser.add_argument("--users", type=int, default=2, help="working at once (default: %(default)s)")
    options = parser.parse_args()
    if options.minutes <= 0 or options.users < 1:
        parser.error("--minutes and --users must be above 0")

    keep_to_loopback()
    with Server() as server:
        # What a first use makes and keeps is no leak.
        first = server.create()
        first.checkpoint()
        runtime = first.info()["runtime"]
        empty(server)
        baseline = holdings(server)

        outages = Outages(server)
        users = [User(f"{options.seed}-{number}", outages) for number in range(options.users)]
        try:
            memory = run_mix(users, outages, options.seed, options.minutes * 60)
            for user in users:
                user.take_stock()
        except Exception:
            print(server.log()[-8000:], file=sys.stderr)
            raise
        leaked = leaks(server, baseline)

    # The first quarter is the warming up of a new process.
    quarter = len(memory) // 4
    early, late = statistics.median(memory[quarter : 2 * quarter]), statistics.median(memory[-quarter:])
    report = {
        "runtime": runtime,
        **vars(options),
        "kills": outages.count,
        "done": dict(sorted(sum((user.done for user in users), Counter()).items())),
        "leaked": leaked,
        "server_memory_mib": {"early": round(early, 1), "late": round(late, 1)},
    }
    print(json.dumps(report, indent=2))
    return 1 if leaked or late - early > ALLOWED_GROWTH_MIB else 0


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Times each feature through each interface that users call, on a server of its own.

Run it as root with the tests' Python. Arguments name the features to time. SPACE_BIN and SPACE_RUNTIME
choose the server.
"""

import random
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.extend(str(Path(__file__).resolve().parents[1] / folder) for folder in ("tests/e2e", "sdk/python"))

from callers import Caller, Cli, E2b, Http, Mcp, Ours
from harness.e2b import python_sdk
from harness.network import keep_to_loopback
from harness.server import Server

ROUNDS = 7
SMALL = random.Random(1).randbytes(500).hex().encode()
LARGE = random.Random(2).randbytes(6 << 20).hex().encode()
NUMBERS = "".join(f"{number + 1}\n" for number in range(1_000_000))
LISTED_FILES = 3000

Step = Callable[[Any, Any], object]


def nothing(_caller: Caller, _box: Any) -> None:
    pass


def checked(actual: object, expected: object) -> None:
    assert actual == expected, "the result is wrong"


# A feature's preparation, which is not timed, and the feature. Each is given the interface and its sandbox.
FEATURES: dict[str, tuple[Step, Step]] = {
    "create": (lambda *_: time.sleep(0.7), lambda caller, _: caller.create()),
    "delete": (lambda caller, _: caller.remember(caller.create()), lambda c, _: c.delete(c.remembered)),
    "echo": (nothing, lambda caller, box: checked(caller.run(box, "echo hi"), "hi\n")),
    "7 MB of output": (nothing, lambda c, box: checked(c.run(box, "seq 1000000"), NUMBERS)),
    "write 1 kB": (nothing, lambda caller, box: caller.write(box, "/home/user/small", SMALL)),
    "read 1 kB": (nothing, lambda c, box: checked(c.read(box, "/home/user/small"), SMALL)),
    "write 12 MiB": (nothing, lambda caller, box: caller.write(box, "/home/user/large", LARGE)),
    "read 12 MiB": (nothing, lambda c, box: checked(c.read(box, "/home/user/large"), LARGE)),
    "list 3,000 files": (
        nothing,
        lambda c, box: checked(c.count_files(box, "/home/user/many"), LISTED_FILES),
    ),
    "snapshot": (lambda caller, box: caller.run(box, "date > day"), lambda caller, box: caller.snapshot(box)),
    "rollback": (
        lambda caller, box: (caller.remember(caller.snapshot(box)), time.sleep(0.5)),
        lambda caller, box: caller.rollback(box, caller.remembered),
    ),
    "fork": (lambda *_: time.sleep(0.5), lambda caller, box: caller.fork(box)),
    "diff": (
        lambda caller, box: (caller.remember(caller.snapshot(box)), caller.run(box, "date +%N > day")),
        lambda caller, box: checked(caller.count_changes(box, caller.remembered), 1),
    ),
    "suspend": (lambda caller, box: caller.wake(box), lambda caller, box: caller.suspend(box)),
    "wake": (lambda c, box: (c.suspend(box), time.sleep(0.5)), lambda caller, box: caller.wake(box)),
    "list sandboxes": (nothing, lambda caller, _: caller.count_sandboxes()),
}


def furnished_sandbox(server: Server, caller: Any) -> Any:
    others = server.sandbox_ids()
    box = caller.create()
    (own,) = map(server.sandbox, server.sandbox_ids() - others)
    own.run(f"touch day; mkdir many; cd many; seq {LISTED_FILES} | xargs touch")
    caller.write(box, "/home/user/small", SMALL)
    caller.write(box, "/home/user/large", LARGE)
    server.lasting_ids.add(own.id)
    return box


def milliseconds(server: Server, feature: str, caller: Caller, box: Any) -> float | None:
    """None if the interface lacks that feature."""
    if feature in caller.lacks:
        return None
    prepare, work = FEATURES[feature]
    prepare(caller, box)
    began = time.perf_counter()
    work(caller, box)
    taken = (time.perf_counter() - began) * 1000
    server.tidy()
    return taken


def main() -> None:
    keep_to_loopback()
    with Server(warm_pool_max=None) as server, python_sdk(server) as e2b, Mcp(server) as mcp:
        callers = [Http(server), Cli(server), Ours(server), E2b(e2b), mcp]
        boxes = {caller: furnished_sandbox(server, caller) for caller in callers}
        print(f"{'Median, in ms':18}", *(f"{caller.name:>10}" for caller in callers))
        for feature in sys.argv[1:] or FEATURES:
            # In turns, so that all meet the same load.
            rounds = [[milliseconds(server, feature, *each) for each in boxes.items()] for _ in range(ROUNDS)]
            columns = ([time for time in column if time is not None] for column in zip(*rounds, strict=True))
            cells = (f"{statistics.median(times):.1f}" if times else "-" for times in columns)
            print(f"{feature:18}", *(f"{cell:>10}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()

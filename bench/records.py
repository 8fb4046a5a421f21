#!/usr/bin/env python3
"""Times a server that has many snapshots and records against one that has few.

Run it as root with the tests' Python. Its argument is the larger count of snapshots. Each is a real
checkpoint, which also leaves an operation and an audit entry. SPACE_BIN and SPACE_RUNTIME choose the server.
"""

import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.extend(str(Path(__file__).resolve().parents[1] / folder) for folder in ("tests/e2e", "sdk/python"))

from callers import Http
from harness.network import keep_to_loopback
from harness.server import Server

FEW = 500
MANY = 50_000
SANDBOXES = 50
CLIENTS = 6
ROUNDS = 21

Step = Callable[[Http, str], object]


def at_rest(_api: Http, _box: str) -> None:
    time.sleep(0.05)


def pool_filled(_api: Http, _box: str) -> None:
    time.sleep(0.6)


# A feature's preparation, which is not timed, and the feature.
FEATURES: dict[str, tuple[Step, Step]] = {
    "Create": (pool_filled, lambda api, _: api.create()),
    "Checkpoint": (at_rest, Http.snapshot),
    "Wake": (lambda api, box: (api.suspend(box), pool_filled(api, box)), Http.wake),
    "A page of all snapshots": (at_rest, lambda api, _: api.ask("GET", "/v1/snapshots?limit=100")),
    "A page of a sandbox's": (at_rest, lambda api, box: api.ask("GET", f"{box}/snapshots?limit=10")),
    "A page of sandboxes": (at_rest, lambda api, _: api.ask("GET", "/v1/sandboxes?limit=50")),
    "A page of the audit log": (at_rest, lambda api, _: api.ask("GET", "/admin/api/v1/audit?limit=100")),
}


def add_sandbox(server: Server, checkpoints: int, is_stopped: bool) -> str:
    """A running one's checkpoints descend from one another. A stopped one's are quicker to make."""
    api = Http(server)
    box = api.create()
    server.lasting_ids.add(box.rpartition("/")[2])
    if is_stopped:
        api.ask("POST", f"{box}:stop")
    for _ in range(checkpoints):
        api.snapshot(box)
    return box


def fill(server: Server, snapshots: int) -> str:
    """Gives the one sandbox that runs."""
    each = snapshots // SANDBOXES
    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(lambda _: add_sandbox(server, each, is_stopped=True), range(SANDBOXES - 1)))
    return add_sandbox(server, each, is_stopped=False)


def milliseconds(server: Server, box: str, feature: str) -> float:
    api = Http(server)
    api.send("GET", "/healthz")
    prepare, work = FEATURES[feature]
    prepare(api, box)
    began = time.perf_counter()
    work(api, box)
    taken = (time.perf_counter() - began) * 1000
    server.tidy()
    return taken


def compare(boxes: dict[Server, str]) -> None:
    for feature in FEATURES:
        # In turns, so that both meet the same load.
        rounds = [[milliseconds(*each, feature) for each in boxes.items()] for _ in range(ROUNDS)]
        few, many = map(statistics.median, zip(*rounds, strict=True))
        print(f"{feature:26}{few:9.2f}{many:9.2f}{many / few:9.2f}", flush=True)


def main() -> None:
    many = int(sys.argv[1]) if sys.argv[1:] else MANY
    keep_to_loopback()
    with Server(warm_pool_max=None) as small, Server(warm_pool_max=None) as large:
        began = time.monotonic()
        boxes = {small: fill(small, FEW), large: fill(large, many)}
        print(f"Filled in {time.monotonic() - began:.0f} s. Medians in ms, of {ROUNDS}:", flush=True)
        print(f"{'':26}{FEW:>9}{many:>9}    Ratio")
        compare(boxes)


if __name__ == "__main__":
    main()

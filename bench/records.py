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

ROOT = Path(__file__).resolve().parents[1]
sys.path += [str(ROOT / "tests/e2e"), str(ROOT / "sdk/python")]

from callers import Http
from harness.network import keep_to_loopback
from harness.server import Server

FEW = 500
MANY = 50_000
SANDBOXES = 50
CLIENTS = 6
ROUNDS = 21

FEATURES: dict[str, Callable[[Http, str], object]] = {
    "Create": lambda api, _: api.create(),
    "Checkpoint": lambda api, box: api.snapshot(box),
    "A page of all snapshots": lambda api, _: api.ask("GET", "/v1/snapshots?limit=100"),
    "A page of a sandbox's": lambda api, box: api.ask("GET", f"{box}/snapshots?limit=10"),
    "A page of sandboxes": lambda api, _: api.ask("GET", "/v1/sandboxes?limit=50"),
    "A page of the audit log": lambda api, _: api.ask("GET", "/admin/api/v1/audit?limit=100"),
}


def fill(server: Server, snapshots: int) -> str:
    """Gives one of the sandboxes that have them, running. The others are stopped."""

    def fill_one(_: int) -> str:
        api = Http(server)
        box = api.create()
        api.ask("POST", f"{box}:stop")
        for _ in range(snapshots // SANDBOXES):
            api.snapshot(box)
        return box

    with ThreadPoolExecutor(CLIENTS) as clients:
        box, *_others = clients.map(fill_one, range(SANDBOXES))
    server.lasting_ids = server.sandbox_ids()
    Http(server).ask("POST", f"{box}:start")
    return box


def milliseconds(server: Server, box: str, feature: str) -> float:
    api = Http(server)
    api.send("GET", "/healthz")
    time.sleep(0.6 if feature == "Create" else 0.05)
    began = time.perf_counter()
    FEATURES[feature](api, box)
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

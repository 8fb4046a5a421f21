#!/usr/bin/env python3
"""Measures what a cluster costs: a create beside one machine's, and create and list by the number of records.

Run it as root, with `weed` on PATH. It starts its own servers, as the tests do: SPACE_BIN and SPACE_RUNTIME
choose which. Each cluster has one replica and one real node. The records belong to simulated nodes, which are
only leases.
"""

import json
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/e2e"))

from harness.client import Client
from harness.cluster import Cluster
from harness.network import keep_to_loopback
from harness.server import RUNTIME, Server
from harness.timing import eventually

ROUNDS = 21
FEW, MANY = 10_000, 100_000
RECORDS_OF_A_NODE = 1000
POOL = {"warm_pool_min": 1, "warm_pool_max": 1}
CREATE = {"template": "base", "snapshots": {"enabled": False}}
LISTS = {
    "list": {},
    "list by metadata": {"metadata.team": "team-7"},
    "list by name": {"name": "name-7"},
    "list by state": {"state": "paused"},
}

Measure = Callable[[Client], float]


def milliseconds(call: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = call()
    return (time.perf_counter() - started) * 1000, result


def create(api: Client) -> float:
    def pool() -> Any:
        return api.get("/admin/api/v1/warm-pools/base").expect().json

    hits = eventually(lambda: (now := pool())["ready_slots"] and now, "the pool to fill")["hits"]
    cost, made = milliseconds(lambda: api.complete("POST", "/v1/sandboxes", CREATE))
    assert pool()["hits"] == hits + 1
    api.complete("DELETE", f"/v1/sandboxes/{made['sandbox_id']}")
    # So that its refill does not run beside the next measurement.
    eventually(lambda: pool()["ready_slots"], "the pool to fill")
    return cost


def lister(query: dict[str, str]) -> Measure:
    def measure(api: Client) -> float:
        cost, reply = milliseconds(lambda: api.get("/v1/sandboxes", query=query))
        assert reply.expect().json["data"]
        return cost

    return measure


def add_records(cluster: Cluster, count: int) -> None:
    """Copies of a real sandbox's record, in one tenant. A team has a hundred; one team's are paused."""
    model = cluster.replicas[0].create(**CREATE)
    cluster.postgres.sql(f"""
        INSERT INTO sandboxes (id, tenant, name, state, epoch, node_id, record)
        SELECT copy.id, model.tenant, copy.name, copy.state, lease.epoch, copy.node_id,
            model.record::jsonb || to_jsonb(copy)
        FROM sandboxes AS model, generate_series(1, {count}) AS number, LATERAL (SELECT
            left(model.id, -8) || lpad(to_hex(number), 8, '0') AS id,
            'name-' || number AS name,
            CASE number % {count // 100} WHEN 0 THEN 'paused' ELSE 'suspended' END AS state,
            jsonb_build_object('team', 'team-' || number % {count // 100}) AS metadata,
            'simulated-' || (1 + number % {count // RECORDS_OF_A_NODE}) AS node_id,
            '' AS machine_id) AS copy, node_leases AS lease
        WHERE model.id = '{model.id}' AND lease.node_id = copy.node_id;
        INSERT INTO sandbox_metadata
        SELECT id, tenant, 'team', record::jsonb#>>'{{metadata,team}}' FROM sandboxes
        WHERE name IS NOT NULL""")
    model.delete()
    assert cluster.postgres.sql("SELECT count(*) FROM sandboxes WHERE deleted_at IS NULL") == str(count)
    cluster.postgres.sql("VACUUM ANALYZE")


def compare(title: str, measure: Measure, target: float, **sides: tuple[Cluster, Client]) -> bool:
    """Prints the medians of two sides, which take turns, and says whether their ratio meets the target."""
    costs = defaultdict(list)
    for number in range(ROUNDS):
        for name in sorted(sides, reverse=number % 2 == 1):
            cluster, api = sides[name]
            with cluster.hub.entered():
                costs[name].append(measure(api))
    medians = {f"{name}_ms": round(statistics.median(costs[name]), 2) for name in sides}
    first, second = medians.values()
    ratio = round(second / first, 2)
    print(
        json.dumps({"row": title, "runtime": RUNTIME, **medians, "ratio": ratio, "target": target}),
        flush=True,
    )
    return ratio <= target


def main() -> int:
    keep_to_loopback()
    with ExitStack() as stack:
        small = stack.enter_context(Cluster(replicas=1, nodes=1, **POOL))
        with Server(**POOL) as alone:
            met = [compare("create", create, 2, one_machine=(small, alone.api), cluster=(small, small.api))]

        def fill(cluster: Cluster, count: int) -> tuple[Cluster, Client]:
            stack.enter_context(cluster.simulated_nodes(count // RECORDS_OF_A_NODE))
            add_records(cluster, count)
            return cluster, cluster.api

        sides = {f"{FEW}_records": fill(small, FEW)}
        sides[f"{MANY}_records"] = fill(stack.enter_context(Cluster(replicas=1, nodes=1, **POOL)), MANY)

        def compare_sizes(title: str, measure: Measure) -> None:
            met.append(compare(f"{title}, simulated nodes", measure, 1.5, **sides))

        for title, query in LISTS.items():
            compare_sizes(title, lister(query))
        compare_sizes("create", create)
        # A quota of sandboxes comes last, since the earlier quota stays.
        for held in ("vcpus", "sandboxes"):
            for cluster, api in sides.values():
                with cluster.hub.entered():
                    api.request("PATCH", "/admin/api/v1/tenants/default/quota", {held: 2 * MANY}).expect()
            compare_sizes(f"create under a quota of {held}", create)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Random sequences of operations must agree with a model in which a machine is only a list of writes."""

import random

import pytest

STEPS = 30
MOST_SANDBOXES = 3
READ = "cat /dev/shm/writes writes"


class Model:
    def __init__(self, server, seed):
        self.server = server
        self.random = random.Random(seed)
        first = server.create(snapshots={"enabled": False})
        first.run(": > /dev/shm/writes; : > writes")
        self.writes = {first.id: []}
        self.suspended = set()
        self.snapshots = {}  # id -> (owner, whether it has a label, writes)

    def pick(self, among):
        return self.random.choice(list(among))

    def awake(self, sandbox):
        if sandbox.id in self.suspended:
            sandbox.act("wake")
            self.suspended.remove(sandbox.id)
        return sandbox

    def check(self, sandbox):
        assert self.awake(sandbox).run(READ).split() == self.writes[sandbox.id] * 2

    def write(self, sandbox):
        word = f"w{self.random.getrandbits(32)}"
        self.check(sandbox)
        sandbox.run(f"echo {word} >> /dev/shm/writes; echo {word} >> writes")
        self.writes[sandbox.id] = [*self.writes[sandbox.id], word]

    def checkpoint(self, sandbox):
        label = self.pick([None, f"l{self.random.getrandbits(32)}"])
        self.snapshots[sandbox.checkpoint(label)] = (sandbox.id, bool(label), self.writes[sandbox.id])

    def rollback(self, sandbox):
        if self.snapshots:
            snapshot = self.pick(self.snapshots)
            sandbox.act("rollback", {"snapshot": snapshot})
            self.writes[sandbox.id] = self.snapshots[snapshot][2]
            self.suspended.discard(sandbox.id)
            self.check(sandbox)

    def fork(self, sandbox):
        if len(self.writes) < MOST_SANDBOXES:
            self.writes[sandbox.fork()[0].id] = self.writes[sandbox.id]

    def suspend(self, sandbox):
        sandbox.act("suspend")
        self.suspended.add(sandbox.id)

    def delete(self, sandbox):
        if len(self.writes) > 1:
            sandbox.delete()
            del self.writes[sandbox.id]
            self.snapshots = {
                key: one for key, one in self.snapshots.items() if one[0] != sandbox.id or one[1]
            }

    def delete_snapshot(self, _):
        if self.snapshots:
            snapshot = self.pick(self.snapshots)
            self.server.api.delete(f"/v1/snapshots/{snapshot}").expect()
            del self.snapshots[snapshot]

    def collect(self, _):
        self.server.cli.output("admin", "gc")


@pytest.mark.parametrize("seed", [1, 2])
def test_random_operations_agree_with_the_model(server, api, seed):
    def checkpoints():
        return {one["id"] for one in api.list_all("/v1/snapshots") if one["cause"] == "checkpoint"}

    others = checkpoints()
    model = Model(server, seed)
    steps = ["write", "write", "write", "checkpoint", "checkpoint", "rollback", "fork", "suspend"]
    steps += ["delete", "delete_snapshot", "collect"]
    for _ in range(STEPS):
        getattr(model, model.pick(steps))(server.sandbox(model.pick(model.writes)))
        assert checkpoints() - others == set(model.snapshots)

    for sandbox_id in model.writes:
        model.check(server.sandbox(sandbox_id))
    for snapshot, (_, _, writes) in model.snapshots.items():
        copy = server.create(snapshot=snapshot)
        assert copy.run(READ).split() == writes * 2
        copy.delete()
        api.delete(f"/v1/snapshots/{snapshot}").expect()

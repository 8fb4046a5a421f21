"""The agent keeps answering when the workload uses up its memory, processes or disk."""

import pytest
from harness.events import exit_of
from harness.sandbox import NO_ROLLING
from harness.server import IS_GVISOR


def test_an_out_of_memory_kill_is_reported_as_such(sandbox):
    bystander = sandbox.start(["sleep", "999"])
    result = sandbox.exec(["python3", "-c", "[b'x' * 2**24 for _ in range(999)]"])
    assert (result["out_of_memory"], result["status"], result["exit_code"]) == (True, "signaled", 137)
    assert [process["process_id"] for process in sandbox.get("/processes").json["data"]] == [bystander.id]
    assert sandbox.exec("kill -9 $$")["out_of_memory"] is False


FORK_UNTIL_REFUSED = """
#include <stdio.h>
#include <unistd.h>
int main(void) {
  for (pid_t child; (child = fork()) >= 0;)
    if (child == 0) pause();
  puts("refused");
  fflush(stdout);
  pause();
}
"""


def test_a_command_that_takes_every_process_can_be_killed(sandbox):
    sandbox.write("forks.c", FORK_UNTIL_REFUSED.encode())
    sandbox.run("cc -static -o forks forks.c")
    command = sandbox.command(["./forks"])
    stream = command.events()
    stream.until("stdout")
    stats = sandbox.get("/stats").expect().json
    assert stats["pids_current"] >= stats["pids_max"]
    assert sandbox.read("forks.c") == FORK_UNTIL_REFUSED.encode()
    sandbox.post(f"/processes/{command.id}:kill").expect()
    assert exit_of(stream.rest())["exit_code"] == 137
    assert sandbox.run("echo free") == "free"


@pytest.mark.vm_path
def test_a_full_disk_refuses_writes_and_loses_nothing(server):
    sandbox = server.create(resources={"disk_mib": 1152} if IS_GVISOR else {}, snapshots=NO_ROLLING)
    sandbox.write("kept", b"old")
    # Reserving blocks fills a VM's disk without filling the host's.
    fill = "cat /dev/zero > big" if IS_GVISOR else "fallocate -l 20G big"
    assert "No space left" in sandbox.exec(f"{fill}; cat /dev/zero > rest")["stderr"]
    full = sandbox.api.put(f"{sandbox.path}/files/content", raw=bytes(4 << 20), query={"path": "kept"})
    assert "space" in full.error(412, "failed_precondition")["message"]
    assert sandbox.run("cat kept") == "old"
    sandbox.post("/files:remove", {"path": "big"}).expect()
    assert sandbox.write("kept", bytes(4 << 20))["bytes_written"] == 4 << 20

"""A process whose state is only in memory, to show what survives."""

from harness.sandbox import Sandbox
from harness.timing import eventually

PROGRAM = """
import os, socket
count, secret = 0, os.urandom(8).hex()
log = open("counts", "ab", buffering=0)
server = socket.socket(socket.AF_UNIX)
server.bind("/dev/shm/counter")
server.listen()
while True:
    client = server.accept()[0]
    if b"add" in client.recv(4096):
        count += 1
        log.write(b"%d\\n" % count)
    client.sendall(b"%s %d\\n" % (secret.encode(), count))
    client.close()
"""
# An emulated guest translates each program anew after a restore, and Perl is small.
ASK = """perl -e 'socket S, 1, 1, 0; connect S, pack "Sa*", 1, "/dev/shm/counter" or die $!;
syswrite S, "{}."; print <S>' && cat counts"""


class Counter:
    """Counts in a Python process, which logs each number to a file that it never syncs."""

    def __init__(self, sandbox: Sandbox) -> None:
        sandbox.start(["python3", "-S", "-c", PROGRAM])
        eventually(lambda: sandbox.exec(ASK.format(""))["exit_code"] == 0, "the counter to listen")
        self.secret = sandbox.run(ASK.format("")).split()[0]

    def value(self, sandbox: Sandbox, *, add: bool = False) -> int:
        """Also checks that this is the very same process, and that its file agrees with it."""
        secret, count, *logged = sandbox.run(ASK.format("add" if add else "")).split()
        assert secret == self.secret
        assert logged == [str(number) for number in range(1, int(count) + 1)]
        return int(count)

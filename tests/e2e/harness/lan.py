"""A network of hosts with no uplink: network namespaces, joined by a bridge, on documentation addresses."""

import ctypes
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from harness.network import CLONE_NEWNET

HUB = "192.0.2.1"
MOCK_HOSTS = "203.0.113.0/24"
OWN_NAMESPACE = "/proc/thread-self/ns/net"

_libc = ctypes.CDLL(None, use_errno=True)


def _check(outcome: int) -> None:
    if outcome != 0:
        raise OSError(ctypes.get_errno(), "cannot change the network namespace")


def _ip(*commands: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


@contextmanager
def _coming_back() -> Iterator[None]:
    with open(OWN_NAMESPACE) as home:
        try:
            yield
        finally:
            _check(_libc.setns(home.fileno(), CLONE_NEWNET))


class Namespace:
    def __init__(self) -> None:
        with _coming_back():
            _check(_libc.unshare(CLONE_NEWNET))
            self._descriptor = os.open(OWN_NAMESPACE, os.O_RDONLY)
            _ip("link set lo up")

    @contextmanager
    def entered(self) -> Iterator[None]:
        """What this thread starts or dials meanwhile is in here."""
        with _coming_back():
            _check(_libc.setns(self._descriptor, CLONE_NEWNET))
            yield

    def close(self) -> None:
        os.close(self._descriptor)


class Hub(Namespace):
    """The host with the bridge. Its methods, and those of the other hosts, are called from within it."""

    def add_bridge(self) -> None:
        # Without an address of its own, a bridge would change it as hosts come and go.
        _ip("link add hub up address 02:00:00:00:00:01 type bridge", f"address add {HUB}/24 dev hub")


class Host(Namespace):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.address = f"192.0.2.{number}"
        self._cable = f"host{number}"
        far_end = f"eth0 netns /proc/{os.getpid()}/fd/{self._descriptor}"
        _ip(f"link add {self._cable} up master hub type veth peer name {far_end}")
        with self.entered():
            _ip(
                f"address add {self.address}/24 dev eth0",
                "link set eth0 up",
                f"route add {MOCK_HOSTS} via {HUB}",
            )

    def cut_off(self) -> None:
        """Its packets vanish, and its link stays up."""
        _ip(f"link set {self._cable} nomaster")

    def reconnect(self) -> None:
        _ip(f"link set {self._cable} master hub")

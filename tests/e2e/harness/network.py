"""Keeps the tests, and all that they start, away from every network but their own loopback."""

import ctypes
import fcntl
import os
import socket
import struct

CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 1


def keep_to_loopback() -> None:
    """Call as root, from the thread that starts all others. Each worker so has every port to itself."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "cannot make a network namespace: run the tests as root")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]

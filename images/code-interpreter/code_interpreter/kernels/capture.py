"""Passes what is written to descriptors 1 and 2, by child processes or C code, on to the kernel's streams.

ipykernel's own capture stops for good at a byte that is not UTF-8, and may deliver output too late.
"""

import codecs
import os
import select
import threading
from contextlib import suppress
from typing import Any

_PIPE_BYTES = 1 << 16


class Capture:
    def __init__(self, descriptor: int, stream: Any) -> None:
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._turn = threading.Lock()
        self._pipe, writing_end = os.pipe()
        os.set_blocking(self._pipe, False)
        os.dup2(writing_end, descriptor)
        os.close(writing_end)
        stream.fileno = lambda: descriptor
        stream.flush_timeout = None  # The writer waits for a slow client, however long.
        threading.Thread(target=self._follow, daemon=True).start()

    def drain(self) -> bool:
        """Passes on all that has been written so far. False if no more can come."""
        with self._turn, suppress(BlockingIOError):
            if not (chunk := os.read(self._pipe, _PIPE_BYTES)):
                return False
            self._stream.write(self._decoder.decode(chunk))
            self._stream.flush()
        return True

    def _follow(self) -> None:
        while self.drain():
            select.select([self._pipe], [], [])

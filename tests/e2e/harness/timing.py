"""Time limits. They only keep a broken test from hanging; SPACE_TEST_TIME_SCALE stretches them all."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

SCALE = float(os.environ.get("SPACE_TEST_TIME_SCALE", "1"))
PATIENCE = 240 * SCALE


def eventually(probe: Callable[[], T | None], what: str, seconds: float = PATIENCE) -> T:
    """Returns the first true value that `probe` gives."""
    deadline = time.monotonic() + seconds
    pause = 0.02
    while not (value := probe()):
        assert time.monotonic() < deadline, f"waited {seconds:.0f} s for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)
    return value

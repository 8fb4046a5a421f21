"""Looks for bytes in large sparse files: a guest's memory, its disk, or the pool's image."""

import errno
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.folders import read_each

STEP = 8 << 20


def _extents(descriptor: int) -> Iterator[tuple[int, int]]:
    end = 0
    try:
        while True:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
            end = os.lseek(descriptor, start, os.SEEK_HOLE)
            yield start, end
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise


def found_in(path: Path, needles: set[bytes]) -> set[bytes]:
    """Those of the needles that the file holds. Its holes are skipped."""
    overlap, found = max(map(len, needles)), set()
    with path.open("rb", buffering=0) as file:
        for start, end in _extents(file.fileno()):
            for offset in range(start, end, STEP):
                piece = os.pread(file.fileno(), min(STEP, end - offset) + overlap, offset)
                found.update(needle for needle in needles if needle in piece)
                if found == needles:
                    return found
    return found


def found_in_any(paths: Iterable[Path], needles: set[bytes]) -> set[bytes]:
    """As `found_in`, among those of the files that are still there."""
    return set().union(*read_each(paths, lambda path: found_in(path, needles)).values())

"""Reads folders that are in use: what a running server had there a moment ago may be gone."""

import contextlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def read_each(things: Iterable[T], read: Callable[[T], R]) -> dict[T, R]:
    """Leaves out the files, threads or processes that went before they could be read."""
    results = {}
    for thing in things:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            results[thing] = read(thing)
    return results


def files_under(folder: Path) -> set[Path]:
    # Unlike Path.rglob, os.walk goes on when a folder has gone.
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {path for path in paths if path.is_file()}


def mib_under(folder: Path) -> float:
    return sum(read_each(files_under(folder), os.path.getsize).values()) / (1 << 20)

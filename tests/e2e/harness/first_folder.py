"""A data folder whose base template is booted and stored, which the workers of a run make once and copy."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness.timing import eventually

VARIABLE = "SPACE_TEST_FIRST_FOLDER"


def reserve() -> Callable[[], None]:
    """Call before the workers start. Gives what removes the folder."""
    place = os.environ[VARIABLE] = tempfile.mkdtemp(prefix="spaceport-first-")
    return lambda: shutil.rmtree(place)


def _is_attached(image: Path) -> bool:
    return bool(subprocess.check_output(["losetup", "--associated", image]))


def copy_to(data_dir: Path, make: Callable[[Path], None]) -> None:
    """Does nothing in a run without workers, which needs too few servers to gain by it."""
    if VARIABLE not in os.environ:
        return
    place = Path(os.environ[VARIABLE])
    first, draft = place / "data", place / "draft"
    with (place / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not first.exists():
            shutil.rmtree(draft, ignore_errors=True)
            make(draft)
            eventually(lambda: not _is_attached(draft / "pool.img"), "the pool to be unmounted")
            (draft / "connection.json").unlink()
            draft.rename(first)
    subprocess.run(["cp", "--archive", first, data_dir], check=True)

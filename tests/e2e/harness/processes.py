"""The host's processes, as /proc shows them."""

import contextlib
import os
import signal
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Process:
    pid: int
    started: int  # Tells it from a later process with the same pid.

    @property
    def folder(self) -> Path:
        return Path(f"/proc/{self.pid}")

    def is_alive(self) -> bool:
        found = _look_up(self.pid)
        return found is not None and found[0] == self

    def status(self) -> dict[str, str]:
        lines = (self.folder / "status").read_text().splitlines()
        return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}

    def memory_mib(self, field: str = "VmRSS") -> float:
        return int(self.status()[field].split()[0]) / 1024

    def cgroups(self) -> set[Path]:
        """Their folders, under cgroup v1 or v2."""
        root = Path("/sys/fs/cgroup")
        paths = {line.split(":/", 1)[1] for line in (self.folder / "cgroup").read_text().splitlines()}
        folders = {hierarchy / path for hierarchy in (root, *root.iterdir()) for path in paths if path}
        return {folder for folder in folders if folder.is_dir()}

    def kill(self) -> None:
        if self.is_alive():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


def _look_up(pid: int) -> tuple[Process, int] | None:
    """A living process and its parent's pid."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] == "Z" else (Process(pid, int(fields[19])), int(fields[1]))


def living() -> dict[Process, int]:
    """Every process but zombies, with its parent's pid."""
    found = (_look_up(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return dict(entry for entry in found if entry)


def family(pid: int) -> set[Process]:
    """A process and all that descend from it."""
    parents = living()
    members = {process for process in parents if process.pid == pid}
    newest = members
    while newest:
        pids = {process.pid for process in newest}
        newest = {process for process, parent in parents.items() if parent in pids}
        members |= newest
    return members

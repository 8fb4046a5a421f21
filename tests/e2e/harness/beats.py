"""Shows where a guest runs, by a way that needs neither its server nor a network: its serial console."""

import contextlib
import re
import threading
import uuid
from dataclasses import dataclass
from pathlib import Path

from harness.sandbox import Sandbox
from harness.timing import eventually

HEART = """mkfifo /dev/shm/never
while :; do echo beat $0 $((++count)).; read -t 0.2; done <>/dev/shm/never >/dev/console"""
BEAT = re.compile(rb"beat (\w+) (\d+)\.")
POLL_SECONDS = 0.1


@dataclass
class Life:
    """The beats of one heart in one VM. `first` and `last` are the rounds in which new ones were seen."""

    heart: str
    node: str
    first: int
    last: int
    count: int


class Beats:
    """As a context manager it reads the console of every VM of these nodes, round after round."""

    def __init__(self, data_dirs: dict[str, Path]) -> None:
        self._data_dirs = data_dirs
        self._lives: dict[Path, Life] = {}
        self._round = 0
        self._done = threading.Event()
        self._reader = threading.Thread(target=self._read_until_done)

    def __enter__(self) -> "Beats":
        self._reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._reader.join()

    def start(self, sandbox: Sandbox) -> str:
        """Starts a heart in it, and returns its name."""
        heart = uuid.uuid4().hex[:8]
        sandbox.start(["bash", "-c", HEART, heart], user="root")
        eventually(lambda: self.lives(heart), "the first beat")
        return heart

    def lives(self, heart: str) -> list[Life]:
        """Oldest first."""
        return [life for life in list(self._lives.values()) if life.heart == heart]

    def wait_for(self, heart: str, node: str) -> None:
        """For a beat that is made after this call."""
        now = self._round
        eventually(
            lambda: any(life.node == node and life.last > now + 1 for life in self.lives(heart)),
            f"a beat on {node}",
        )

    def doubled(self) -> set[str]:
        """The hearts that beat in one VM after they had begun in another."""
        lives = list(self._lives.values())
        # A beat that is first seen in one round was made after the start of the round before.
        return {
            old.heart
            for at, old in enumerate(lives)
            for new in lives[at + 1 :]
            if old.heart == new.heart and old.last > new.first + 1
        }

    def _read_until_done(self) -> None:
        while not self._done.wait(POLL_SECONDS):
            self._round += 1
            for node, data_dir in self._data_dirs.items():
                with contextlib.suppress(FileNotFoundError):
                    for machine in (data_dir / "machines").iterdir():
                        self._read(node, machine / "console")

    def _read(self, node: str, console: Path) -> None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if not (beats := BEAT.findall(console.read_bytes()[-1000:])):
                return
            heart, count = beats[-1][0].decode(), int(beats[-1][1])
            life = self._lives.setdefault(console, Life(heart, node, self._round, self._round, count))
            if count > life.count:
                life.last, life.count = self._round, count

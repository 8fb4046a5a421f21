"""What the outside servers that tests start have in common."""

import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Self

from harness.timing import PATIENCE, eventually


def free_port(host: str = "127.0.0.1") -> int:
    with socket.create_server((host, 0)) as probe:
        return probe.getsockname()[1]


class Service:
    """As a context manager it runs, in a folder of its own."""

    last_signal = signal.SIGKILL
    process: subprocess.Popen[bytes] | None = None

    def prepare(self) -> None:
        """Fills its folder, once."""

    def launch(self) -> None:
        raise NotImplementedError

    def answers(self) -> bool:
        raise NotImplementedError

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix=f"spaceport-{type(self).__name__.lower()}-"))
        self.log_file = self.folder / "log"
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(self.last_signal)
        shutil.rmtree(self.folder)

    def spawn(self, command: list[Any], **options: Any) -> subprocess.Popen[bytes]:
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **options)
        return self.process

    def log(self) -> str:
        return self.log_file.read_text()

    def start(self) -> None:
        self.launch()

        def is_ready() -> bool:
            assert self.process and self.process.poll() is None, self.log()
            return self.answers()

        eventually(is_ready, f"{type(self).__name__} to answer")

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        if self.process:
            self.process.send_signal(how)
            self.process.wait(PATIENCE)

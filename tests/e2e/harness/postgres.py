"""A real PostgreSQL server, on an address of the tests' own network."""

import shutil
import signal
import subprocess
from pathlib import Path

from harness.service import Service


def _program(name: str) -> Path:
    """Debian keeps the server's programs off PATH."""
    return max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), key=lambda path: float(path.parts[-3]))


class Postgres(Service):
    """As a context manager it runs. It trusts every host of its network."""

    # As a crash. SIGINT, which stop() sends, cuts its clients off and ends in order.
    last_signal = signal.SIGQUIT

    def __init__(self, host: str = "127.0.0.1") -> None:
        self.host = host
        self.url = f"postgresql://postgres@{host}/postgres"

    def _run(self, name: str, *options: str) -> subprocess.Popen[bytes]:
        return self.spawn([_program(name), "-D", "data", *options], user="postgres")

    def prepare(self) -> None:
        shutil.chown(self.folder, "postgres")
        assert self._run("initdb", "--no-sync", "--encoding=UTF8", "--locale=C").wait() == 0, self.log()
        (self.folder / "data/pg_hba.conf").write_text("host all all samenet trust\n")

    def launch(self) -> None:
        self._run("postgres", "-h", self.host, "-k", "", "-c", "max_connections=300")

    def answers(self) -> bool:
        return subprocess.run([_program("pg_isready"), "--quiet", "--dbname", self.url]).returncode == 0

    def sql(self, text: str) -> str:
        """The rows, one a line, with | between columns."""
        command = [_program("psql"), "--no-psqlrc", "-qAt", "--dbname", self.url, "--command", text]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

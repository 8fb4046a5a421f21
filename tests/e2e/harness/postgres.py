"""A real PostgreSQL server, on an address of the tests' own network."""

import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from harness.timing import PATIENCE, eventually


def _program(name: str) -> Path:
    """Debian keeps the server's programs off PATH."""
    return max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), key=lambda path: float(path.parts[-3]))


class Postgres:
    """As a context manager it runs. It trusts every host of its network."""

    def __init__(self, host: str = "127.0.0.1") -> None:
        self.host = host
        self.url = f"postgresql://postgres@{host}/postgres"

    def __enter__(self) -> "Postgres":
        self.folder = Path(tempfile.mkdtemp(prefix="spaceport-postgres-"))
        shutil.chown(self.folder, "postgres")
        try:
            assert self._spawn("initdb", "--no-sync", "--encoding=UTF8", "--locale=C").wait() == 0, self.log()
            (self.folder / "data/pg_hba.conf").write_text("host all all samenet trust\n")
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self.folder)

    def _spawn(self, name: str, *options: str) -> subprocess.Popen[bytes]:
        with (self.folder / "log").open("ab") as log:
            command = [_program(name), "-D", "data", *options]
            self.process = subprocess.Popen(command, cwd=self.folder, user="postgres", stdout=log, stderr=log)
        return self.process

    def log(self) -> str:
        return (self.folder / "log").read_text()

    def start(self) -> None:
        self._spawn("postgres", "-h", self.host, "-k", "", "-c", "max_connections=300")

        def is_ready() -> bool:
            assert self.process.poll() is None, self.log()
            return subprocess.run([_program("pg_isready"), "--quiet", "--dbname", self.url]).returncode == 0

        eventually(is_ready, "PostgreSQL to answer")

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        """SIGINT cuts its clients off and ends in order; SIGQUIT is as a crash."""
        self.process.send_signal(how)
        self.process.wait(PATIENCE)

    def sql(self, text: str) -> str:
        """The rows, one a line, with | between columns."""
        command = [_program("psql"), "--no-psqlrc", "-qAt", "--dbname", self.url, "--command", text]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

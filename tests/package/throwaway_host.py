"""A copy of this host that boots its own systemd, and that a test may install onto."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from harness.processes import living
from harness.timing import PATIENCE, eventually

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def _make_cgroups(name: str) -> list[Path]:
    """One in every hierarchy, so that its systemd can reach nothing of the host's."""
    ours = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    made = []
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, place, kind, options, *_ = line.split()
        if kind not in ("cgroup", "cgroup2") or not place.startswith("/sys/fs/cgroup"):
            continue
        # Under version 2, a cgroup with processes cannot hand controllers down, so that one goes at the top.
        below = (path for names, path in ours.items() if set(names.split(",")) <= set(options.split(",")))
        cgroup = Path(place + next(below, ""), name)
        cgroup.mkdir()
        made.append(cgroup)
        if kind == "cgroup" and "cpuset" in options.split(","):
            for file in ("cpuset.cpus", "cpuset.mems"):
                (cgroup / file).write_text((cgroup.parent / file).read_text())
    return made


class ThrowawayHost:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="throwaway-host-", dir="/var/tmp"))
        self._cgroups = _make_cgroups(self.folder.name)

    def __enter__(self) -> "ThrowawayHost":
        return self

    def __exit__(self, *_: object) -> None:
        self._keeper.kill()
        self._keeper.wait()
        eventually(self._remove_cgroups, "its processes to end")
        shutil.rmtree(self.folder)

    def _remove_cgroups(self) -> bool:
        left = [cgroup for cgroup in self._cgroups if cgroup.exists()]
        if left:
            subprocess.run(["find", *left, "-depth", "-type", "d", "-delete"], capture_output=True)
        return not left

    def boot(self) -> None:
        script = Path(__file__).with_name("boot")
        self._keeper = subprocess.Popen([script, self.folder, *self._cgroups], stdin=subprocess.DEVNULL)

        def find_systemd():
            assert self._keeper.poll() is None, "it did not boot"
            children = (process for process, parent in living().items() if parent == self._keeper.pid)
            return next((child for child in children if child.status()["Name"] == "systemd"), None)

        # From here on its root is the overlay, so no command can land on the real host.
        self._init = eventually(find_systemd, "systemd to start")
        self.wait_for("systemctl is-active multi-user.target")

    def reboot(self) -> None:
        self.attempt("systemctl poweroff")
        self._keeper.wait(PATIENCE)
        self._remove_cgroups()
        self._cgroups = _make_cgroups(self.folder.name)
        self.boot()

    def path(self, inside: str) -> Path:
        return self._init.folder / "root" / inside.lstrip("/")

    def attempt(self, script: str) -> subprocess.CompletedProcess[str]:
        """Its `stdout` has both streams."""
        assert self._init.is_alive()
        return subprocess.run(
            ["nsenter", f"--target={self._init.pid}", "--all", "bash", "-eo", "pipefail", "-c", script],
            env={"PATH": PATH, "HOME": "/root", "LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=15 * PATIENCE,
        )

    def run(self, script: str) -> str:
        done = self.attempt(script)
        assert done.returncode == 0, f"{script}\n{done.stdout}\n{self.journal()}"
        return done.stdout.strip()

    def refusal(self, script: str) -> str:
        done = self.attempt(script)
        assert done.returncode != 0, f"{script} succeeded\n{done.stdout}"
        return done.stdout

    def wait_for(self, script: str) -> None:
        try:
            eventually(lambda: self.attempt(script).returncode == 0, script)
        except AssertionError as error:
            raise AssertionError(self.journal()) from error

    def journal(self) -> str:
        return self.attempt("journalctl --no-pager --lines 40").stdout

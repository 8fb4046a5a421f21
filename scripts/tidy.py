"""Runs clang-tidy on the C++ files given, skipping those that have passed as they are now.

A pass is remembered by the contents of the file and of the project's headers that it includes, its flags,
and clang-tidy's version and configuration. No path of the checkout is part of that, so clones share a cache.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

CLANG = "clang-19"
TIDY = "clang-tidy-19"
ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build/lint"
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spaceport/tidy"


@cache
def direct_includes(file: Path) -> list[Path]:
    names = re.findall(r'^\s*#\s*include\s+"([^"]+)"', file.read_text(), re.MULTILINE)
    candidates = (folder / name for name in names for folder in (file.parent, ROOT / "src"))
    return [path.resolve() for path in candidates if path.is_file()]


def with_includes(file: Path) -> set[Path]:
    found, pending = set(), [file]
    while pending:
        if (path := pending.pop()) not in found:
            found.add(path)
            pending += direct_includes(path)
    return found


@cache
def tool_identity() -> str:
    # The lines after the first describe the host.
    version = subprocess.check_output([TIDY, "--version"], text=True).strip().splitlines()[0]
    return version + (ROOT / ".clang-tidy").read_text()


@dataclass(frozen=True)
class Source:
    path: Path
    flags: tuple[str, ...]

    def marker(self) -> Path:
        """The file that exists if this source has passed."""
        parts = [tool_identity(), *(flag.replace(str(ROOT), "") for flag in self.flags)]
        for file in sorted(with_includes(self.path)):
            parts += [str(file.relative_to(ROOT)), file.read_text()]
        return PASSED / hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def common_header(self) -> Path | None:
        """The build's header of large libraries, if this source uses enough of it to gain by it."""
        text = "".join(file.read_text() for file in with_includes(self.path))
        kind = "test" if "<gtest/" in text else "product" if "<boost/json.hpp>" in text else None
        return BUILD / f"CMakeFiles/pch_{kind}.dir/cmake_pch.hxx" if kind else None

    def findings(self, precompiled: Path | None) -> str:
        """What clang-tidy has to say against it; nothing if it passes."""
        marker = self.marker()
        command = [
            TIDY,
            "--quiet",
            f"--header-filter=^{re.escape(str(ROOT))}/src/",
            self.path,
            "--",
            *self.flags,
        ]
        if precompiled:
            command += ["-include-pch", precompiled]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if result.returncode != 0:
            return result.stdout or f"{TIDY} ended with status {result.returncode}"
        if marker == self.marker():  # Unless it was edited meanwhile.
            marker.touch()
        return ""


def language_flags(command: str) -> tuple[str, ...]:
    """The flags that decide what the code means. The rest, the precompiled header too, are for GCC."""
    words = shlex.split(command)
    flags = [word for word in words if word.startswith(("-D", "-I", "-std="))]
    flags += [f"-isystem{words[at + 1]}" for at, word in enumerate(words) if word == "-isystem"]
    return tuple(flags)


def select_sources(files: set[Path]) -> list[Source]:
    """The sources among `files`, and for each header that none of them includes, one that does."""
    subprocess.run(["cmake", "--preset", "lint"], cwd=ROOT, stdout=subprocess.DEVNULL, check=True)
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    # A file that is built twice is checked as it is built first.
    known = {Path(entry["file"]).resolve(): language_flags(entry["command"]) for entry in reversed(entries)}
    chosen = files & known.keys()
    for file in sorted(files - chosen):
        candidates = [*chosen, *sorted(path for path in known if not path.is_relative_to(BUILD))]
        user = next((source for source in candidates if file in with_includes(source)), None)
        if user is None:
            sys.exit(f"{file.relative_to(ROOT)} is not part of any target, so it cannot be checked")
        chosen.add(user)
    return [Source(path, known[path]) for path in sorted(chosen)]


def precompile(header: Path, folder: str) -> Path:
    output = Path(folder) / f"{header.parent.stem}.pch"
    flags = ["-std=gnu++23", "-D_GLIBCXX_ASSERTIONS", "-fpch-instantiate-templates", "-w"]
    subprocess.run([CLANG, "-x", "c++-header", *flags, header, "-o", output], check=True)
    return output


def main() -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    sources = select_sources({Path(name).resolve() for name in sys.argv[1:]})
    pending = [source for source in sources if not source.marker().exists()]
    failures = 0
    with TemporaryDirectory() as folder, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        headers = {source.common_header() for source in pending}
        precompiled = {header: precompile(header, folder) for header in headers if header}
        running = {
            pool.submit(each.findings, precompiled.get(each.common_header())): each for each in pending
        }
        for number, done in enumerate(as_completed(running), 1):
            print(f"[{number}/{len(pending)}] {running[done].path.relative_to(ROOT)}", flush=True)
            if findings := done.result():
                print(findings, flush=True)
                failures += 1
    print(f"clang-tidy: {len(sources)} files, {len(sources) - len(pending)} passed before, {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

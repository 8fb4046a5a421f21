"""Runs clang-tidy on the C++ files given, skipping those that have passed as they are now.

A pass is remembered by the contents of the file and of the project's headers that it includes, its flags,
and clang-tidy's version and configuration. No path of the checkout is part of that, so clones share a cache.

Most of a file's cost is the libraries' headers, so the files of a folder are checked several at once.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

CLANG = "clang-19"
TIDY = "clang-tidy-19"
ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build/lint"
BATCH_SIZE = 12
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


@dataclass(frozen=True)
class Batch:
    """Sources with the same flags, whose private names differ."""

    sources: tuple[Source, ...]

    def common_header(self) -> Path | None:
        """The build's header of large libraries, if these use enough of it to gain by it."""
        text = "".join(file.read_text() for source in self.sources for file in with_includes(source.path))
        kind = "test" if "<gtest/" in text else "product" if "<boost/json.hpp>" in text else None
        return BUILD / f"CMakeFiles/pch_{kind}.dir/cmake_pch.hxx" if kind else None

    def findings(self, precompiled: Path | None) -> str:
        """What clang-tidy has to say against them; nothing if they pass."""
        markers = [source.marker() for source in self.sources]
        with NamedTemporaryFile("w", suffix=".cpp", dir=BUILD) as whole:
            whole.writelines(f'#include "{source.path}"\n' for source in self.sources)
            whole.flush()
            command = [TIDY, "--quiet", f"--header-filter=^{re.escape(str(ROOT))}/(src|bench|tests)/"]
            command += [whole.name, "--", *self.sources[0].flags]
            if precompiled:
                command += ["-include-pch", str(precompiled)]
            result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if result.returncode != 0:
            return result.stdout or f"{TIDY} ended with status {result.returncode}"
        for source, marker in zip(self.sources, markers, strict=True):
            if marker == source.marker():  # Unless it was edited meanwhile.
                marker.touch()
        return ""


def in_batches(sources: list[Source]) -> list[Batch]:
    groups: dict[object, list[Source]] = defaultdict(list)
    for source in sources:
        path = source.path.relative_to(ROOT)
        is_program = path.stem == "main" or path.stem.endswith("_fuzz") or path.parts[0] != "src"
        groups[path if is_program else (path.parts[1], path.stem.endswith("_test"), source.flags)].append(
            source
        )
    return [
        Batch(tuple(group[at : at + BATCH_SIZE]))
        for group in groups.values()
        for at in range(0, len(group), BATCH_SIZE)
    ]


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
    batches = in_batches(pending)
    failures = 0
    with TemporaryDirectory() as folder, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        headers = {batch.common_header() for batch in batches}
        precompiled = {header: precompile(header, folder) for header in headers if header}
        running = {
            pool.submit(each.findings, precompiled.get(each.common_header())): each for each in batches
        }
        for number, done in enumerate(as_completed(running), 1):
            names = (str(source.path.relative_to(ROOT)) for source in running[done].sources)
            print(f"[{number}/{len(batches)}]", *names, flush=True)
            if findings := done.result():
                print(findings, flush=True)
                failures += 1
    print(f"clang-tidy: {len(pending)} of {len(sources)} files checked, {failures} batches failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

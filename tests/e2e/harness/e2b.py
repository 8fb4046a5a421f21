"""E2B's real clients, pointed at a test's server by what `space env` prints."""

import base64
import functools
import hashlib
import importlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from unittest import mock

import pytest

from harness.cli import clean_environment
from harness.server import Server
from harness.timing import PATIENCE

NEWEST, OLD = "newest", "2.21.1"
VARIABLES = ("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL", "E2B_DOMAIN", "E2B_API_KEY")

# scripts/setup fills these.
CACHE = Path(os.environ.get("SPACE_CACHE_DIR", "/var/cache/spaceport"))
NODE = CACHE / "conda/nodejs/bin/node"
NPM_FOLDER = CACHE / "npm"


def variables(server: Server) -> dict[str, str]:
    """All five, so that no client falls back to E2B's cloud."""
    printed = json.loads(server.cli.output("env", "--json", "--data-dir", server.data_dir))
    return {name: printed[name] for name in VARIABLES}


def signed_download(path: str, access_token: str) -> dict[str, str]:
    """The query of a URL for `/files`, as the SDKs sign it."""
    digest = hashlib.sha256(f"{path}:read::{access_token}".encode()).digest()
    return {"path": path, "signature": "v1_" + base64.b64encode(digest).decode().rstrip("=")}


def _take_sdk_modules() -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.split(".")[0] in ("e2b", "e2b_connect")]
    return {name: sys.modules.pop(name) for name in names}


@functools.cache
def _old_modules() -> dict[str, ModuleType]:
    with mock.patch.object(sys, "path", [str(CACHE / f"e2b-{OLD}"), *sys.path]):
        assert Path(importlib.import_module("e2b").__path__[0]).is_relative_to(sys.path[0])
    return _take_sdk_modules()


@contextmanager
def _old_sdk_in_place() -> Iterator[None]:
    newest = _take_sdk_modules()
    sys.modules.update(_old_modules())
    try:
        yield
    finally:
        _take_sdk_modules()
        sys.modules.update(newest)


@contextmanager
def python_sdk(server: Server, version: str = NEWEST) -> Iterator[ModuleType]:
    """The package `e2b`, which may be used only within the block."""
    with mock.patch.dict(os.environ, variables(server)):
        for name in [name for name in os.environ if name.startswith("E2B_") and name not in VARIABLES]:
            del os.environ[name]
        if version == NEWEST:
            yield importlib.import_module("e2b")
        else:
            with _old_sdk_in_place():
                yield sys.modules["e2b"]


def _node(server: Server, arguments: list[str], stdin: str, folder: Path) -> subprocess.CompletedProcess[str]:
    if not NODE.exists():
        pytest.skip("Node.js 22 is not installed")
    env = clean_environment() | variables(server)
    env |= {"HOME": str(server.folder), "NO_UPDATE_NOTIFIER": "1", "NO_COLOR": "1"}
    return subprocess.run(
        [NODE, *arguments],
        input=stdin,
        env=env,
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=3 * PATIENCE,
    )


def run_node(server: Server, module: str) -> str:
    """The output of an ES module that must succeed. It can import what tests/npm/package.json names."""
    done = _node(server, ["--input-type=module"], module, NPM_FOLDER)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_cli(
    server: Server, *arguments: str, stdin: str = "", folder: Path | None = None
) -> subprocess.CompletedProcess[str]:
    """The `e2b` command."""
    program = str(NPM_FOLDER / "node_modules/.bin/e2b")
    return _node(server, [program, *arguments], stdin, folder or server.folder)

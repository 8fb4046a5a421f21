"""A client for Spaceport's native API. Start with `Client` or `AsyncClient`."""

from spaceport._client import AsyncClient, Client
from spaceport._errors import SpaceportError
from spaceport._records import (
    Change,
    CommandResult,
    Diff,
    EgressRecord,
    FileEntry,
    Rollback,
    SandboxInfo,
    Snapshot,
)
from spaceport._sandbox import AsyncSandbox, Sandbox

__all__ = [
    "AsyncClient",
    "AsyncSandbox",
    "Change",
    "Client",
    "CommandResult",
    "Diff",
    "EgressRecord",
    "FileEntry",
    "Rollback",
    "Sandbox",
    "SandboxInfo",
    "Snapshot",
    "SpaceportError",
]

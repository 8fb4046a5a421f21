"""A client for Spaceport's native API. Start with `Client` or `AsyncClient`."""

from spaceport._client import AsyncClient, Client
from spaceport._errors import RecoveryWarning, SpaceportError
from spaceport._records import (
    Change,
    CommandResult,
    Diff,
    EgressRecord,
    FileEntry,
    Recovery,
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
    "Recovery",
    "RecoveryWarning",
    "Rollback",
    "Sandbox",
    "SandboxInfo",
    "Snapshot",
    "SpaceportError",
]

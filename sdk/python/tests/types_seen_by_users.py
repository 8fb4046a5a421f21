"""Only mypy reads this. It fails if a method loses its type on the way through `twin`."""

from typing import assert_type

from spaceport import AsyncClient, AsyncSandbox, Client, CommandResult, Sandbox


def blocking(client: Client) -> None:
    sandbox = assert_type(client.create(ttl=60), Sandbox)
    assert_type(sandbox.run("true"), CommandResult)
    assert_type(sandbox.fork(2), list[Sandbox])
    sandbox.fork("two")  # type: ignore[arg-type]


async def awaiting(client: AsyncClient) -> None:
    sandbox = assert_type(await client.create(ttl=60), AsyncSandbox)
    assert_type(await sandbox.run("true"), CommandResult)
    assert_type(await sandbox.fork(2), list[AsyncSandbox])
    sandbox.delete()  # type: ignore[unused-coroutine]

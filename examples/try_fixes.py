"""Tries several fixes at once, each in a fork of one sandbox, and keeps the fork whose tests pass."""

import asyncio

from spaceport import AsyncClient, AsyncSandbox

PROGRAM = "def is_leap(year):\n    return {}\n"
TESTS = """from leap import is_leap
assert [is_leap(year) for year in (1900, 2000, 2023, 2024)] == [False, True, False, True]
"""
FIXES = [
    "year % 400 == 0",
    "year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)",
    "year % 4 == 0 and year % 100 != 0",
]


async def passes(fork: AsyncSandbox, fix: str) -> bool:
    await fork.write("leap.py", PROGRAM.format(fix))
    return (await fork.run(["python3", "test_leap.py"], timeout=300)).exit_code == 0


async def main() -> None:
    async with AsyncClient() as client, await client.create(allow=[], ttl=3600) as original:
        # Whatever is slow to set up, running servers included, is done once, here.
        await original.write("leap.py", PROGRAM.format("year % 4 == 0"))
        await original.write("test_leap.py", TESTS)

        forks = await original.fork(len(FIXES), ttl=3600)
        verdicts = await asyncio.gather(*map(passes, forks, FIXES))
        kept = None
        for fork, fix, passed in zip(forks, FIXES, verdicts, strict=True):
            print("passed:" if passed else "failed:", fix)
            if passed and not kept:
                kept = fork
            else:
                await fork.delete()
        print(f"kept for an hour: {kept.id}" if kept else "no fix passed")


if __name__ == "__main__":
    asyncio.run(main())

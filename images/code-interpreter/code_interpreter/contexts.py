"""A context is a language, a folder and the state of one kernel. It outlives that kernel."""

import asyncio
import os
import uuid
from pathlib import Path

from code_interpreter.constants import DEFAULT_FOLDER, MAX_CONTEXTS, RESTART_NOTICE
from code_interpreter.errors import KernelError, RequestError
from code_interpreter.execution import END, Execution, error_event, output_event
from code_interpreter.kernel import Kernel
from code_interpreter.launcher import Launcher

# Each language, and a cell that loads what its cells need.
_WARM_UPS = {"python": "None", "javascript": "import 'fs'", "typescript": "import 'fs'", "bash": ":"}
_ALIASES = {"js": "javascript", "ts": "typescript"}
_REMOVED = "the context was removed"


def _language_of(name: str | None) -> str:
    language = (name or "python").strip().lower()
    language = _ALIASES.get(language, language)
    if language not in _WARM_UPS:
        raise RequestError(400, f"the language {name!r} is not offered; there are {', '.join(_WARM_UPS)}")
    return language


class Context:
    def __init__(self, launcher: Launcher, language: str, cwd: Path) -> None:
        self.id = str(uuid.uuid4())
        self.language = language
        self.cwd = cwd
        self._launcher = launcher
        self._kernel: Kernel | None = None
        self._is_removed = False
        self._turn = asyncio.Lock()

    async def run(self, execution: Execution) -> None:
        """Cells run one at a time, in the order that they came. One that is abandoned first never runs."""
        try:
            async with self._turn:
                if self._kernel and self._kernel.has_ended and not self._is_removed:
                    await execution.emit(output_event("stderr", RESTART_NOTICE))
                kernel = await self._running_kernel()
                if not execution.abandoned.is_set():
                    await kernel.run(execution)
        except (KernelError, OSError) as error:
            await execution.emit(error_event("DeadKernelError", str(error)))
        finally:
            await execution.emit(END)

    async def start(self) -> None:
        async with self._turn:
            kernel = await self._running_kernel()
            warm_up = Execution(_WARM_UPS[self.language], is_warm_up=True, events=asyncio.Queue())
            await kernel.run(warm_up)
            events = [warm_up.events.get_nowait() for _ in range(warm_up.events.qsize())]
            if any(event["type"] == "error" for event in events):
                said = "".join(event.get("text") or event.get("value", "") for event in events)
                raise KernelError(f"the {self.language} kernel does not work: {said}")

    async def restart(self) -> None:
        self._stop("the context was restarted")
        await self.start()

    def remove(self) -> None:
        self._is_removed = True
        self._stop(_REMOVED)

    def _stop(self, cause: str) -> None:
        if self._kernel:
            self._kernel.stop(cause)
            self._kernel = None

    async def _running_kernel(self) -> Kernel:
        if self._kernel and not self._kernel.has_ended:
            return self._kernel
        if self._is_removed:
            raise KernelError(_REMOVED)
        if not self.cwd.is_dir():
            raise KernelError(f"the context's folder {self.cwd} is gone")
        kernel = self._kernel = await Kernel.launch(self._launcher, self.language, self.cwd)
        if self._is_removed:
            self._stop(_REMOVED)
        await kernel.wait_until_ready()
        return kernel


class Contexts:
    def __init__(self) -> None:
        self._launcher = Launcher()
        self._all: dict[str, Context] = {}
        self._defaults: dict[str, Context] = {}

    async def start_defaults(self) -> None:
        await asyncio.gather(*(self.default(language).start() for language in _WARM_UPS))

    def all(self) -> list[Context]:
        """Oldest first."""
        return list(self._all.values())

    def find(self, context_id: str) -> Context:
        if context := self._all.get(context_id):
            return context
        raise RequestError(404, f"there is no context {context_id!r}")

    def default(self, language: str | None) -> Context:
        """One that was removed is replaced."""
        language = _language_of(language)
        if language not in self._defaults or self._defaults[language].id not in self._all:
            self._defaults[language] = self._add(language, DEFAULT_FOLDER)
        return self._defaults[language]

    async def create(self, language: str | None, cwd: str | None) -> Context:
        folder = DEFAULT_FOLDER / (cwd or "")
        if not os.path.isdir(folder):
            raise RequestError(400, f"cwd: {folder} is not a folder")
        if len(self._all) >= MAX_CONTEXTS:
            raise RequestError(409, f"a sandbox has at most {MAX_CONTEXTS} contexts: remove one first")
        context = self._add(_language_of(language), folder)
        try:
            await context.start()
        except BaseException:
            self.remove(context)
            raise
        return context

    def remove(self, context: Context) -> None:
        self._all.pop(context.id, None)
        context.remove()

    def _add(self, language: str, cwd: Path) -> Context:
        context = Context(self._launcher, language, cwd)
        self._all[context.id] = context
        return context

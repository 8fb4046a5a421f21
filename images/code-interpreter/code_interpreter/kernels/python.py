"""IPython, with the sandbox's variables, fresh random generators and E2B's kinds of result."""

import os
import random
import ssl
import sys
import time
from collections.abc import Mapping
from typing import Any

from ipykernel.ipkernel import IPythonKernel
from ipykernel.zmqshell import ZMQInteractiveShell
from traitlets import Type

from code_interpreter.kernels.base import CapturingKernel, SandboxWatch, Surroundings
from code_interpreter.kernels.results import ResultFormatter, display_images


def _reseed(surroundings: Surroundings) -> None:
    if surroundings.is_restored:
        ssl.RAND_add(os.urandom(48), 48)
    if surroundings.is_new_sandbox:
        random.seed()
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()


def _set_variables(variables: Mapping[str, str | None]) -> dict[str, str | None]:
    """Gives the variables that would undo it."""
    before = {name: os.environ.get(name) for name in variables}
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in variables:
        time.tzset()
    return before


class _Shell(ZMQInteractiveShell):
    def init_display_formatter(self) -> None:
        self.display_formatter = ResultFormatter(parent=self)
        self.configurables.append(self.display_formatter)

    def init_user_ns(self) -> None:
        """IPython's own exit() would end the context. This one ends the cell."""
        super().init_user_ns()
        self.push({"exit": sys.exit, "quit": sys.exit}, interactive=False)


class PythonKernel(CapturingKernel, IPythonKernel):
    shell_class = Type(_Shell)

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._sandbox = SandboxWatch()
        self._hidden_variables: dict[str, str | None] = {}
        display_images()

    # ipykernel lets interrupts in only between these two hooks.
    def pre_handler_hook(self) -> None:
        surroundings = self._sandbox.look(self.get_parent("shell"))
        _reseed(surroundings)
        _set_variables(surroundings.changed_variables)
        self._hidden_variables = _set_variables(surroundings.variables)
        super().pre_handler_hook()

    def post_handler_hook(self) -> None:
        super().post_handler_hook()
        _set_variables(self._hidden_variables)
        self.drain_output()

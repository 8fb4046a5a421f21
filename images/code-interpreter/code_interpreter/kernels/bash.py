"""Bash. It is interactive, because only then does an interrupt end the cell and spare the shell."""

import os
import re
import shlex
import socket
import subprocess
from pathlib import Path
from typing import ClassVar

from code_interpreter.kernels.base import Surroundings
from code_interpreter.kernels.program import CellError, ProgramKernel

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

# The prompt is the reply, and comes however the cell has ended. A `set -e` lasts for one cell.
_SET_UP = r"""
unset HISTFILE; set +o history +H; __cell=0
__reply() {
  local status=$? error=
  set +e
  ((status == 0)) || error=', "error": {"ename": "ExitStatus", "evalue": "'$status'", "traceback": []}'
  builtin echo "{\"number\": $__cell$error}" >&0
}
readonly PROMPT_COMMAND=__reply
"""


class BashKernel(ProgramKernel):
    language_info: ClassVar = {"name": "bash"}

    def spawn(self, channel: socket.socket) -> subprocess.Popen[bytes]:
        self._folder = Path(self.parent.connection_file).parent
        set_up = self._folder / "set-up"
        set_up.write_text(_SET_UP)
        # The shell's own prompts and remarks are dropped. Cells get the real stderr by this number.
        self._stderr = os.dup(2)
        try:
            return subprocess.Popen(
                ["/bin/bash", "--rcfile", str(set_up), "--noediting", "+m", "-i"],
                stdin=channel.fileno(),
                stderr=subprocess.DEVNULL,
                pass_fds=[self._stderr],
            )
        finally:
            os.close(self._stderr)

    def ending_error(self, status: int) -> CellError:
        return CellError("ExitStatus", str(status)) if status > 0 else super().ending_error(status)

    def prepare(self, code: str) -> str:
        for name in self.get_parent("shell")["metadata"].get("env", {}):
            if not _NAME.fullmatch(name):
                raise CellError("ValueError", f"bash cannot have a variable named {name!r}")
        return code.replace("\r\n", "\n")

    def request_line(self, code: str, surroundings: Surroundings, is_warm_up: bool) -> str:
        cell, wrapper = self._folder / "cell", self._folder / "wrapper"
        steps = ["RANDOM=$SRANDOM"] if surroundings.is_new_sandbox else []
        for name, value in surroundings.changed_variables.items():
            if _NAME.fullmatch(name):
                steps.append(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")
        variables = "".join(f"{name}={shlex.quote(value)} " for name, value in surroundings.variables.items())
        steps.append(f"{variables}source {cell} </dev/null 2>&{self._stderr} {self._stderr}>&-")
        # In files, because bash reads its own input a byte at a time.
        cell.write_bytes(code.encode())
        wrapper.write_bytes(os.fsencode("\n".join(steps)))
        return f"__cell={self.cell_number}; source {wrapper}"

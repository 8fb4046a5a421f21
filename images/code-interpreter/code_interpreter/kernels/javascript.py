"""JavaScript and TypeScript, in Node (node_cells.js)."""

import dataclasses
import json
import os
import socket
import subprocess
from pathlib import Path
from typing import ClassVar

from code_interpreter.kernels.base import Surroundings, sandbox_variables
from code_interpreter.kernels.program import CellError, ProgramKernel

_NODE_CELLS = Path(__file__).parents[2] / "node_cells.js"

# An import that this cell does not use may be meant for the next.
_TYPESCRIPT_OPTIONS = json.dumps({"compilerOptions": {"preserveValueImports": True}})


class JavaScriptKernel(ProgramKernel):
    language_info: ClassVar = {"name": "javascript"}

    def spawn(self, channel: socket.socket) -> subprocess.Popen[bytes]:
        # Node reads some variables only at its start, such as the one that names more CAs.
        return subprocess.Popen(
            ["/usr/bin/node", _NODE_CELLS, str(channel.fileno())],
            pass_fds=[channel.fileno()],
            env=os.environ | sandbox_variables(),
        )

    def request_line(self, code: str, surroundings: Surroundings, is_warm_up: bool) -> str:
        cell = {"number": self.cell_number, "code": code, "is_warm_up": is_warm_up}
        return json.dumps(cell | dataclasses.asdict(surroundings))


class TypeScriptKernel(JavaScriptKernel):
    """Types are removed, not checked."""

    language_info: ClassVar = {"name": "typescript"}

    def prepare(self, code: str) -> str:
        options = [
            "--loader=ts",
            "--target=es2022",
            "--log-level=error",
            f"--tsconfig-raw={_TYPESCRIPT_OPTIONS}",
        ]
        done = subprocess.run(
            ["/usr/bin/esbuild", *options], input=code, capture_output=True, encoding="utf-8"
        )
        if done.returncode != 0:
            message = done.stderr.strip().partition("\n")[0].rpartition("[ERROR] ")[2]
            raise CellError("SyntaxError", message, done.stderr)
        return done.stdout

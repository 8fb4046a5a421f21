"""Switching from E2B: the program stays as it is, and the native client adds what E2B's SDK lacks.

pip install e2b && eval "$(space env)" && python from_e2b.py
"""

import os
import sys

from e2b import Sandbox
from spaceport import Client

VARIABLES = ("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL", "E2B_DOMAIN", "E2B_API_KEY")

if __name__ == "__main__":
    if not all(os.environ.get(name) for name in VARIABLES):
        sys.exit('Run eval "$(space env)" first: without its variables, the SDK would use E2B\'s cloud.')

    with Sandbox.create() as sandbox, Client() as client:
        # E2B's SDK, unchanged.
        sandbox.files.write("notes.txt", "first draft")
        print("written:", sandbox.commands.run("cat notes.txt").stdout)

        # The same sandbox, through the native client.
        native = client.get(sandbox.sandbox_id)
        saved = native.snapshot()
        sandbox.commands.run("rm notes.txt")
        print("after rm, it exists:", sandbox.files.exists("notes.txt"))
        native.rollback(saved)
        print("after the rollback:", sandbox.files.read("notes.txt"))

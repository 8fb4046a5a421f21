"""Calls an API from a sandbox that never holds the token: its gateway adds it on the way out.

API_TOKEN=... python injected_secret.py https://api.example.com/me
"""

import os
import sys
import uuid
from urllib.parse import urlsplit

from spaceport import Client, Sandbox


def show(sandbox: Sandbox, url: str) -> None:
    print("the sandbox has:", sandbox.run("echo $API_TOKEN").stdout.strip())
    reply = sandbox.run(["curl", "--silent", "--show-error", url], timeout=120)
    print("the API says:", reply.stdout + reply.stderr)
    for record in sandbox.egress_log():
        if record.method:
            print("the log has:", record.method, record.host, record.path, record.verdict)


if __name__ == "__main__":
    address, token = sys.argv[-1], os.environ.get("API_TOKEN")
    host = urlsplit(address).hostname
    if not host or not token:
        sys.exit(__doc__)
    name = f"example-{uuid.uuid4().hex[:8]}"
    with Client() as client:
        client.set_secret(name, token, host=host, env="API_TOKEN")
        try:
            # It can reach the secret's host, and nothing else.
            with client.create(allow=[], secrets=[name], ttl=600) as box:
                show(box, address)
        finally:
            client.delete_secret(name)

"""Finds the server, by the rules of the `space` command."""

import json
import os
from pathlib import Path

from spaceport._errors import UNREACHABLE, SpaceportError


def _connection_file() -> Path:
    if folder := os.environ.get("SPACE_DATA_DIR", "").strip():
        return Path(folder, "connection.json")
    own = Path(os.path.expanduser("~/.config/spaceport/connection.json"))
    return own if os.path.exists(own) else Path("/var/lib/spaceport/connection.json")


def find_connection(api_url: str | None, api_token: str | None) -> tuple[str, str]:
    url = (api_url or os.environ.get("SPACE_API_URL", "")).strip().rstrip("/")
    token = (api_token or os.environ.get("SPACE_API_TOKEN", "")).strip()
    if url and token:
        return url, token
    path = _connection_file()
    try:
        stored = json.loads(path.read_bytes())
        stored_url, stored_token = stored["api_url"], stored["token"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        if not url:
            remedy = 'set SPACE_API_URL and SPACE_API_TOKEN, as `eval "$(sudo space env)"` does'
            raise SpaceportError(f"cannot find a server in {path} ({error}): {remedy}", UNREACHABLE) from None
    else:
        # A file's key goes only to the server that the same file names.
        if url in ("", stored_url):
            return stored_url, token or stored_token
    raise SpaceportError(f"no API key for {url}: set SPACE_API_TOKEN", "unauthorized")

"""A real S3 server, SeaweedFS, on the tests' own loopback."""

import json
import shutil
import subprocess

import pytest

from harness.service import Service

KEY, SECRET = "tester", "tester-secret"
FLAGS = (
    "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=256 "
    "-volume.max=50 -volume.port=8380 -s3 -s3.config=s3.json -s3.port.iceberg=0"
)


class S3(Service):
    """As a context manager it runs, with the bucket `snapshots`."""

    def __init__(self, host: str = "127.0.0.1") -> None:
        self.host, self.endpoint = host, f"http://{host}:8333"
        self.credentials = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_SESSION_TOKEN": "",
        }
        self.settings = {"store": "s3://snapshots/prefix", "s3_endpoint": self.endpoint}

    def prepare(self) -> None:
        if not shutil.which("weed"):
            pytest.skip("SeaweedFS (weed) is not on PATH")
        identity = {
            "name": KEY,
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def launch(self) -> None:
        # Its parts talk through sockets in /tmp that are named by port, so two servers would mix their data.
        own_tmp = ["unshare", "--mount", "sh", "-ec", 'mount --bind . /tmp; cd /tmp; exec "$@"', "own-tmp"]
        self.spawn([*own_tmp, "weed", "server", *FLAGS.split(), f"-s3.ip.bind={self.host}"])

    def answers(self) -> bool:
        self._put("snapshots")
        return self._put("snapshots/probe")

    def _put(self, path: str) -> bool:
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY}:{SECRET}"]
        command = ["curl", "--silent", "--fail", *signed, "-X", "PUT", f"{self.endpoint}/{path}"]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0

"""A real S3 server, SeaweedFS, on the tests' own loopback."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.timing import eventually

KEY, SECRET = "tester", "tester-secret"
FLAGS = (
    "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=256 "
    "-volume.max=50 -volume.port=8380 -s3 -s3.config=s3.json -s3.port.iceberg=0"
)


class S3:
    """As a context manager it runs, with the bucket `snapshots`."""

    def __init__(self, host: str = "127.0.0.1") -> None:
        self.host, self.endpoint = host, f"http://{host}:8333"
        self.credentials = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_SESSION_TOKEN": "",
        }
        self.settings = {"store": "s3://snapshots/prefix", "s3_endpoint": self.endpoint}

    def __enter__(self) -> "S3":
        if not shutil.which("weed"):
            pytest.skip("SeaweedFS (weed) is not on PATH")
        self.folder = Path(tempfile.mkdtemp(prefix="spaceport-s3-"))
        identity = {
            "name": KEY,
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                ["weed", "server", *FLAGS.split(), f"-s3.ip.bind={self.host}"],
                cwd=self.folder,
                stdout=log,
                stderr=log,
            )
        try:
            eventually(lambda: self._put("snapshots") or self._put("snapshots/probe"), "S3 to answer")
            eventually(lambda: self._put("snapshots/probe"), "S3 to take an object")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)

    def _put(self, path: str) -> bool:
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY}:{SECRET}"]
        command = ["curl", "--silent", "--fail", *signed, "-X", "PUT", f"{self.endpoint}/{path}"]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0

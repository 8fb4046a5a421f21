"""OCI images that tests make, and a real registry on loopback to serve them."""

import functools
import gzip
import hashlib
import io
import json
import socket
import subprocess
import tarfile
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.service import Service, free_port
from harness.timing import PATIENCE

USER, PASSWORD = "puller", "pull me"
PASSWORD_BCRYPT = "$2b$04$0b7flE.FhOPnfelL5BkkvO6otLgsKaZ5fc53ZTTou8jW85refbbA."
BUSYBOX = Path("/bin/busybox")
OCI = "application/vnd.oci.image"


def member(path: str, content: bytes | str = b"", **fields: Any) -> tuple[tarfile.TarInfo, bytes]:
    """`fields` are TarInfo's. A path that ends in "/" is a folder, and one with a linkname a symlink."""
    data = content.encode() if isinstance(content, str) else content
    info = tarfile.TarInfo(path)
    info.size = len(data)
    if path.endswith("/"):
        info.type, info.mode = tarfile.DIRTYPE, 0o755
    if "linkname" in fields:
        info.type = tarfile.SYMTYPE
    for name, value in fields.items():
        setattr(info, name, value)
    return info, data


def tar(*members: tuple[tarfile.TarInfo, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for info, data in members:
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def busybox_layer() -> bytes:
    """Laid out as Alpine is: one program, and absolute links to it. It has the users root and app."""
    applets = subprocess.run([BUSYBOX, "--list"], capture_output=True, text=True, check=True).stdout.split()
    return tar(
        member("bin/busybox", BUSYBOX.read_bytes(), mode=0o755),
        *(member(f"bin/{name}", linkname="/bin/busybox") for name in applets if name != "busybox"),
        member("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1234:1234::/home/app:/bin/sh\n"),
        member("etc/group", "root:x:0:\napp:x:1234:\n"),
        member("home/app/", uid=1234, gid=1234),
        member("root/"),
        member("tmp/", mode=0o1777),
    )


@functools.lru_cache(maxsize=4)
def _compress(layer: bytes) -> bytes:
    return gzip.compress(layer, 1, mtime=0)


def skopeo(*arguments: object) -> None:
    done = subprocess.run(
        ["skopeo", *map(str, arguments)], capture_output=True, text=True, timeout=PATIENCE, check=False
    )
    assert done.returncode == 0, done.stderr


@dataclass
class Image:
    """Layers are plain tar archives, lowest first. `config` has OCI's names: Env, User, WorkingDir."""

    layers: list[bytes]
    config: dict[str, Any] = field(default_factory=dict)
    architecture: str = "amd64"

    def write_layout(self, folder: Path, name: str = "latest") -> Path:
        """Adds it to an OCI layout, which is made if it is missing."""
        (folder / "blobs/sha256").mkdir(parents=True, exist_ok=True)

        def blob(kind: str, data: bytes) -> dict[str, Any]:
            digest = hashlib.sha256(data).hexdigest()
            (folder / "blobs/sha256" / digest).write_bytes(data)
            return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

        contents = [f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in self.layers]
        config = {"architecture": self.architecture, "os": "linux", "config": self.config}
        config["rootfs"] = {"type": "layers", "diff_ids": contents}
        manifest = {
            "schemaVersion": 2,
            "config": blob("config.v1+json", json.dumps(config).encode()),
            "layers": [blob("layer.v1.tar+gzip", _compress(each)) for each in self.layers],
        }
        entry = blob("manifest.v1+json", json.dumps(manifest).encode())
        entry["annotations"] = {"org.opencontainers.image.ref.name": name}
        index = folder / "index.json"
        others = json.loads(index.read_text())["manifests"] if index.exists() else []
        index.write_text(json.dumps({"schemaVersion": 2, "manifests": [*others, entry]}))
        (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
        return folder

    def copy_to(self, destination: str, *options: str) -> None:
        """To any of skopeo's destinations, such as docker-archive:FILE:NAME:TAG."""
        with tempfile.TemporaryDirectory() as folder:
            skopeo("copy", *options, f"oci:{self.write_layout(Path(folder))}", destination)


class Registry(Service):
    """Debian's docker-registry, without TLS. As a context manager it runs."""

    def __init__(self, needs_login: bool = False) -> None:
        self.needs_login = needs_login
        self.port = free_port()
        self.host = f"127.0.0.1:{self.port}"

    def prepare(self) -> None:
        config: dict[str, Any] = {
            "version": 0.1,
            "log": {"level": "error"},
            "storage": {"filesystem": {"rootdirectory": str(self.folder / "data")}},
            "http": {"addr": self.host},
        }
        if self.needs_login:
            (self.folder / "users").write_text(f"{USER}:{PASSWORD_BCRYPT}\n")
            config["auth"] = {"htpasswd": {"realm": "tests", "path": str(self.folder / "users")}}
        (self.folder / "config.yml").write_text(json.dumps(config))

    def launch(self) -> None:
        self.spawn(["docker-registry", "serve", self.folder / "config.yml"])

    def answers(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def push(self, name: str, image: Image) -> str:
        """Returns its whole reference."""
        login = [f"--dest-creds={USER}:{PASSWORD}"] if self.needs_login else []
        image.copy_to(f"docker://{self.host}/{name}", "--dest-tls-verify=false", *login)
        return f"{self.host}/{name}"

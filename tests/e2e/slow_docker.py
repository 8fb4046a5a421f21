"""Docker inside a sandbox. scripts/test-docker runs this; `make test` does not."""

import functools
import hashlib
import http.server
import os
import subprocess
import threading
from pathlib import Path

import pytest
from harness.cli import PROJECT
from harness.timing import eventually
from harness.world import WEB

PACKAGES = Path(os.environ["DOCKER_PACKAGES"])


def index_entry(package):
    fields = subprocess.run(
        ["dpkg-deb", "--field", package], capture_output=True, text=True, check=True
    ).stdout
    data = package.read_bytes()
    return (
        f"{fields}Filename: {package.name}\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n"
    )


@pytest.fixture
def mirror(world):
    """A line for sources.list."""
    (PACKAGES / "Packages").write_text("\n".join(map(index_entry, PACKAGES.glob("*.deb"))))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=PACKAGES)
    with http.server.ThreadingHTTPServer((WEB, 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield f"deb [trusted=yes] http://apt.mock.test:{site.server_port}/ ./"
        site.shutdown()


def test_containers_run_on_overlay_and_a_bridge_behind_the_gateway(online, world, mirror, tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM base\nCOPY <<END /etc/apt/sources.list\n{mirror}\nEND\n")
    online.cli.output("template", "build", "-t", "mirrored", "--memory", "1G", "--lazy", tmp_path)
    online.cli.output(
        "template", "build", "-t", "docker", "--build-arg", "BASE=mirrored", PROJECT / "images/docker"
    )
    sandbox = online.sandbox(
        online.cli.output("create", "-t", "docker", "--snapshots", "off", "--allow", "www.mock.test")
    )
    assert sandbox.run("whoami; docker info --format {{.Driver}}") == "user\noverlay2"

    sandbox.write("/tmp/busybox.deb", max(PACKAGES.glob("busybox-static_*")).read_bytes())
    sandbox.run("dpkg-deb --fsys-tarfile /tmp/busybox.deb | docker import - tiny")
    # httpd would send the kernel's files as empty, since that is the size that they give.
    serve = "busybox cat /sys/fs/cgroup/memory.max /proc/mounts >/seen; exec busybox httpd -f -h /"
    sandbox.run(f"docker run -d --name web -m 64m -p 8000:80 tiny busybox sh -c '{serve}'")
    seen = eventually(lambda: sandbox.exec("curl -sf 127.0.0.1:8000/seen")["stdout"], "the published port")
    assert seen.startswith(f"{64 << 20}\noverlay / overlay ")

    address = sandbox.run("docker inspect --format {{.NetworkSettings.IPAddress}} web")
    assert sandbox.run(f"docker run --rm tiny busybox wget -qO- {address}/seen") == seen.removesuffix("\n")

    world.forget()
    fetch = "docker exec web busybox wget -qO- http://{}/"
    assert sandbox.run(fetch.format("www.mock.test")) == "hello from www.mock.test"
    assert sandbox.exec(fetch.format("other.mock.test"))["exit_code"] == 1
    assert [request.headers["host"] for request in world.requests] == ["www.mock.test"]

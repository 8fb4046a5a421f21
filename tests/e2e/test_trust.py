"""Programs trust the gateway with no set-up, however they came and however they are started."""

import shutil
import subprocess
from pathlib import Path

import certifi
import pytest
from harness.egress import API, only, set_policy

pytestmark = pytest.mark.long

URL = f"https://{API}/"
GREETING = f"hello from {API}"
JAVA = """
public class Get {
  public static void main(String[] words) throws Exception {
    // On a busy host, Java's first hello takes longer than the gateway waits for one.
    var engine = javax.net.ssl.SSLContext.getDefault().createSSLEngine();
    engine.setUseClientMode(true);
    engine.wrap(java.nio.ByteBuffer.allocate(0), java.nio.ByteBuffer.allocate(1 << 16));
    System.out.write(new java.net.URI(words[0]).toURL().openStream().readAllBytes());
    System.out.flush();
  }
}
"""
# With authorities of its own, as certifi has.
PYTHON = f"""
import ssl, urllib.request
context = ssl.create_default_context(cafile="/home/user/certifi/cacert.pem")
print(urllib.request.urlopen("{URL}", context=context).read().decode())
"""


@pytest.fixture(scope="module")
def closed(shared_world):
    """It gets its policy while it runs."""
    sandbox = shared_world[1].create(snapshots={"enabled": False})
    shared_world[1].lasting_ids.add(sandbox.id)
    assert sandbox.exec("test -e /etc/ld.so.preload")["exit_code"] == 1
    set_policy(sandbox, only(API))
    yield sandbox
    sandbox.delete()


def test_java_with_its_own_keystore(closed, online, tmp_path):
    tools = Path(shutil.which("javac")).resolve().parent
    (tmp_path / "Get.java").write_text(JAVA)
    modules = ["--add-modules", "java.base,jdk.crypto.ec", "--strip-debug"]
    subprocess.run([tools / "jlink", *modules, "--output", tmp_path / "jre"], check=True)
    subprocess.run([tools / "javac", "-d", tmp_path / "jre", tmp_path / "Get.java"], check=True)
    online.cli.output("cp", tmp_path / "jre", f"{closed.id}:/home/user/jre")
    result = closed.exec(f"sudo env -i jre/bin/java -XX:TieredStopAtLevel=1 -cp jre Get {URL}")
    assert (result["stdout"], result["stderr"]) == (GREETING, "")


def test_certifi_is_extended_and_its_file_is_not(closed, online):
    bundle = Path(certifi.where())
    online.cli.output("cp", bundle.parent, f"{closed.id}:/home/user/certifi")
    assert closed.run(["env", "-i", "python3", "-c", PYTHON]) == GREETING
    assert closed.run("sed -n '$=' certifi/cacert.pem") == str(len(bundle.read_bytes().splitlines()))


def test_other_programs_with_no_variables(closed):
    script = f"require('https').get('{URL}', reply => reply.pipe(process.stdout))"
    assert closed.run(["env", "-i", "node", "--use-bundled-ca", "-e", script]) == GREETING
    assert closed.run(f"env -i curl -sS {URL}") == GREETING
    assert closed.run("env -i env") == ""


def test_the_variables_outlast_sudo_and_a_login(closed):
    for start in ("sudo printenv SSL_CERT_FILE", "sudo env -i su - user -c 'printenv SSL_CERT_FILE'"):
        assert closed.run(start) == "/etc/ssl/certs/ca-certificates.crt"


def test_a_build_and_its_start_command(online, tmp_path):
    fetch = "env -i python3 /home/user/fetch.py"
    shutil.copytree(Path(certifi.where()).parent, tmp_path / "certifi")
    (tmp_path / "fetch.py").write_text(PYTHON)
    (tmp_path / "Dockerfile").write_text(f"FROM base\nCOPY . /home/user\nRUN {fetch} >/home/user/built\n")
    start = [
        "--start",
        f"{fetch} >/tmp/new; mv /tmp/new /tmp/started; sleep 9999",
        "--ready",
        "test -e /tmp/started",
    ]
    online.cli.output("template", "build", "-t", "trusting", "--allow", API, *start, tmp_path)
    sandbox = online.create(template="trusting")
    assert (
        sandbox.run("cat /home/user/built /tmp/started; ls /etc/ld.so.pre* || true")
        == f"{GREETING}\n{GREETING}"
    )
    restricted = online.create(template="trusting", network_policy=only(API))
    assert restricted.run(fetch) == GREETING
    for each in (sandbox, restricted):
        each.delete()
    online.cli.output("template", "rm", "trusting")

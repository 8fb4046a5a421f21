"""E2B's Python SDK, unmodified: an old and the newest version, each sync and async."""

import asyncio
import inspect
import io
import urllib.request
import uuid
from urllib.error import HTTPError

import httpcore
import pytest
from harness.e2b import NEWEST, OLD, python_sdk
from harness.timing import PATIENCE, eventually

LONG = 3600
# The SDK's own limits are for faster machines.
CALM = {"timeout": LONG, "request_timeout": PATIENCE}


class Awaited:
    """Lets one test drive both APIs: runs each call on an object of the async one to its end."""

    def __init__(self, target, loop):
        self._target, self._loop = target, loop

    def _wrap(self, value):
        is_async = callable(value) or type(value).__module__.startswith("e2b.sandbox_async")
        return Awaited(value, self._loop) if is_async else value

    def __getattr__(self, name):
        return self._wrap(getattr(self._target, name))

    def __call__(self, *arguments, **options):
        result = self._target(*arguments, **options)
        return self._wrap(self._loop.run_until_complete(result) if inspect.isawaitable(result) else result)


@pytest.fixture(scope="module")
def loop():
    with asyncio.Runner() as runner:
        yield runner.get_loop()


@pytest.fixture(scope="module", params=[NEWEST, OLD])
def e2b(request, shared_server):
    with python_sdk(shared_server, request.param) as package:
        yield package


@pytest.fixture(params=["sync", "async"])
def sandboxes(request, e2b, loop, server):
    return e2b.Sandbox if request.param == "sync" else Awaited(e2b.AsyncSandbox, loop)


@pytest.fixture(scope="module")
def lasting_id(e2b, shared_server):
    with e2b.Sandbox.create(envs={"GREETING": "héllo"}, **CALM) as made:
        native_id = shared_server.sandbox(made.sandbox_id).info()["id"]
        shared_server.lasting_ids.add(native_id)
        yield made.sandbox_id
        shared_server.lasting_ids.remove(native_id)


@pytest.fixture
def box(sandboxes, lasting_id):
    """After a connect, the old version names its sandbox by the access token alone."""
    return sandboxes.connect(lasting_id, **CALM)


@pytest.fixture
def home(box):
    path = f"/home/user/{uuid.uuid4().hex}"
    assert box.files.make_dir(path)
    return path


def test_commands(e2b, box):
    pieces = []
    script = 'echo "$GREETING $OWN $USER $PWD $E2B_SANDBOX_ID"; echo warning >&2'
    done = box.commands.run(
        script, envs={"OWN": "1"}, user="root", cwd="/tmp", on_stdout=pieces.append, **CALM
    )
    assert done.stdout == "".join(pieces) == f"héllo 1 root /tmp {box.sandbox_id}\n"
    assert (done.stderr, done.exit_code) == ("warning\n", 0)

    with pytest.raises(e2b.CommandExitException) as failed:
        box.commands.run("echo $USER; exit 3", **CALM)
    assert (failed.value.exit_code, failed.value.stdout) == (3, "user\n")
    # The old version's socket has the same limit, and on a busy machine that may end first.
    with pytest.raises((e2b.TimeoutException, httpcore.ReadTimeout)):
        box.commands.run("sleep 9999", timeout=0.5)
    with pytest.raises(e2b.InvalidArgumentException):
        box.commands.run("true", cwd="/missing")
    with pytest.raises(e2b.AuthenticationException):
        box.commands.run("true", user="nobody-at-all")


def test_a_background_command_outlives_its_client(box):
    started = box.commands.run("read line; echo got $line", background=True, stdin=True, **CALM)
    started.disconnect()
    assert started.pid in [process.pid for process in box.commands.list()]
    attached = box.commands.connect(started.pid, **CALM)
    box.commands.send_stdin(started.pid, "this\n")
    assert attached.wait().stdout == "got this\n"
    assert not box.commands.kill(started.pid)


def test_files(e2b, box, home):
    every_byte = bytes(range(256)) * 1000
    assert box.files.write(f"{home}/a/b é.bin", io.BytesIO(every_byte)).name == "b é.bin"
    box.files.write_files([{"path": f"{home}/{name}", "data": name[1:]} for name in ("c", 'd"q')])
    assert box.files.read(f"{home}/a/b é.bin", format="bytes") == every_byte
    assert [box.files.read(f"{home}/{name}") for name in ("c", 'd"q')] == ["", '"q']

    info = box.files.get_info(f"{home}/a/b é.bin")
    assert (info.size, info.owner, info.permissions) == (len(every_byte), "user", "-rw-r--r--")
    box.files.rename(f"{home}/c", f"{home}/a/c")
    assert [entry.name for entry in box.files.list(home, depth=2)] == ["a", "b é.bin", "c", 'd"q']
    assert not box.files.make_dir(f"{home}/a")
    box.files.remove(f"{home}/a")
    assert not box.files.exists(f"{home}/a")
    with pytest.raises(e2b.FileNotFoundException):
        box.files.read(f"{home}/a/c")
    with pytest.raises(e2b.InvalidArgumentException):
        box.files.read(home)


def test_a_watch(e2b, box, home, loop):
    events = []
    is_async = isinstance(box, Awaited)
    watch = box.files.watch_dir(
        home, recursive=True, **({"on_event": events.append, **CALM} if is_async else {})
    )
    box.files.write(f"{home}/new", "text")
    box.files.remove(f"{home}/new")

    def saw_removal():
        events.extend(
            loop.run_until_complete(asyncio.sleep(0.05, [])) if is_async else watch.get_new_events()
        )
        return events and events[-1].type == e2b.FilesystemEventType.REMOVE

    eventually(saw_removal, "the watch to report the removal")
    watch.stop()
    assert {event.name for event in events} == {"new"}
    assert [event.type.value for event in events] == ["create", "chmod", "write", "remove"]


def test_a_terminal(e2b, box):
    shown = []
    is_async = isinstance(box, Awaited)
    terminal = box.pty.create(e2b.PtySize(24, 80), **({"on_data": shown.append} if is_async else {}), **CALM)
    box.pty.resize(terminal.pid, e2b.PtySize(rows=31, cols=101))
    box.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    assert terminal.wait(**({} if is_async else {"on_pty": shown.append})).exit_code == 0
    assert b"31 101" in b"".join(shown)


def test_signed_urls(box, home):
    upload = urllib.request.Request(
        box.upload_url(f"{home}/a b+c"), b"signed", {"Content-Type": "application/octet-stream"}
    )
    urllib.request.urlopen(upload).close()
    url = box.download_url(f"{home}/a b+c", use_signature_expiration=LONG)
    with urllib.request.urlopen(url) as reply:
        assert reply.read() == b"signed"

    expired = box.download_url(f"{home}/a b+c", use_signature_expiration=-10)
    for refused, message in (
        (url.replace("home", "root"), "invalid signature"),
        (expired, "already expired"),
    ):
        with pytest.raises(HTTPError) as failed:
            urllib.request.urlopen(refused)
        assert failed.value.code == 401
        assert message in failed.value.read().decode()


def test_info_and_metrics(e2b, box):
    info = box.get_info()
    assert (info.template_id, info.state) == ("base", e2b.SandboxState.RUNNING)
    latest = eventually(box.get_metrics, "a sample")[-1]
    assert latest.cpu_count == info.cpu_count
    assert 0 < latest.mem_used < latest.mem_total <= info.memory_mb << 20
    assert 0 < latest.disk_used < latest.disk_total


def test_a_sandboxs_life(e2b, sandboxes):
    metadata = {"a b": f"c&d={uuid.uuid4().hex}%"}
    box = sandboxes.create(metadata=metadata, **CALM)
    query = e2b.SandboxQuery(metadata=metadata)
    assert [found.sandbox_id for found in sandboxes.list(query=query).next_items()] == [box.sandbox_id]

    first_end = box.get_info().end_at
    box.connect(timeout=LONG // 4)
    assert box.get_info().end_at == first_end
    box.set_timeout(LONG // 2)
    assert box.get_info().end_at < first_end

    running = box.commands.run("sleep 9999", background=True, **CALM)
    assert box.is_running()
    assert box.kill() is not False
    with pytest.raises(e2b.TimeoutException, match="was killed"):
        running.wait()
    assert not box.is_running()
    assert sandboxes.kill(box.sandbox_id) is False
    with pytest.raises(e2b.SandboxNotFoundException):
        sandboxes.connect(box.sandbox_id)
    with pytest.raises(e2b.TimeoutException):
        box.files.read("/etc/hostname")


def test_a_wrong_key_is_refused(e2b, sandboxes):
    with pytest.raises(e2b.AuthenticationException):
        sandboxes.create(api_key="e2b_" + "0" * 40)

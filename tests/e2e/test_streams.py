"""A command's event stream, and the tokens that open it."""

import hashlib
import random
import re

from harness.events import EventStream, exit_of, output_of
from harness.sandbox import command_body

WAIT_FOR_GO = "until [ -e go ]; do sleep 0.1; done"


def test_the_first_attach_starts_a_command(shared_sandbox):
    reply = shared_sandbox.post("/commands", command_body("echo out; echo err >&2; exit 7"))
    made, session = reply.json, shared_sandbox.session_of(reply)
    assert made["process_id"] == made["session_id"]
    assert made["process_id"].startswith("proc_")
    assert (made["state"], made["sandbox_id"]) == ("pending", shared_sandbox.id)
    assert re.fullmatch("dpt_[0-9a-f]{64}", session.attach["token"])
    assert session.attach["url"] == f"/v1/sessions/{session.id}/attach"
    assert session.attach["events_url"] == f"/v1/sessions/{session.id}/events"
    assert set(session.attach["token_transport"]) == {
        "first_frame",
        "sec_websocket_protocol",
        "authorization_header",
    }
    shared_sandbox.get(f"/processes/{session.id}").error(404)

    stream = session.events()
    assert stream.response.headers.get_content_type() == "text/event-stream"
    assert stream.response.headers["Cache-Control"] == "no-cache"
    events = stream.rest()
    attached, started, *output, exited, closed = events
    assert all(event.name == event.data["type"] for event in events)
    assert set(attached.data) == {"type", "session_id", "route_generation", "current_node_id"}
    assert (attached.name, attached.data["session_id"]) == ("attached", session.id)
    assert started.data == {"type": "process_started", "process_id": session.id, "pid": started.data["pid"]}
    assert [(event.id, event.data["seq"]) for event in output] == [(1, 1), (2, 2)]
    assert (output_of(output), output_of(output, "stderr")) == (b"out\n", b"err\n")
    assert (exited.data["process_id"], exited.data["exit_code"], exited.data["status"]) == (
        session.id,
        7,
        "exited",
    )
    assert closed.data == {"type": "closed", "reason": "backend_closed"}
    assert attached.id is started.id is exited.id is closed.id is None

    assert session.events().rest()[1:] == events[1:]


def test_one_request_can_create_and_stream(shared_sandbox):
    path = f"{shared_sandbox.path}/commands"
    stream = shared_sandbox.api.events(path, command_body("cat; echo hi", stdin=True))
    assert stream.response.status == 201
    first, *events = stream.rest()
    assert (first.name, first.id, first.data["type"]) == ("command", None, "command")
    assert first.data["command"]["process_id"] == exit_of(events)["process_id"]
    assert output_of(events) == b"hi\n"

    body = command_body("true", pty={"cols": 80, "rows": 24})
    error = shared_sandbox.api.post(path, body, headers={"Accept": "text/event-stream"}).error(400)
    assert error["details"]["field"] == "pty"


def test_only_the_sessions_own_token_opens_its_stream(api, shared_sandbox):
    session, other = shared_sandbox.command("true"), shared_sandbox.command("true")
    url = session.attach["events_url"]
    missing = session.data.with_token(None).get(url)
    assert set(missing.json) == {"error"}
    missing.error(401, "unauthorized")
    session.data.with_token("dpt_" + "0" * 64).get(url).error(401, "unauthorized")
    session.data.with_token(api.token).get(url).error(400, "invalid_request")
    other.data.get(url).error(403, "forbidden")
    for name in ("token", "access_token", "data_plane_token"):
        session.data.get(url, query={name: session.data.token}).error(400, "invalid_request")
    session.data.get(url, headers={"Last-Event-ID": "last"}).error(400, "invalid_request")
    api.with_token(session.data.token).get(shared_sandbox.path).error(401)
    shared_sandbox.get(f"/processes/{session.id}").error(404)


def test_a_session_can_be_read_renewed_and_revoked(api, shared_sandbox):
    session = shared_sandbox.session("process", command=["sleep", "999"])
    path = f"{shared_sandbox.path}/sessions/{session.id}"
    info = api.get(path).expect().json
    assert (info["kind"], info["scopes"], info["attach"]) == ("process", ["process:connect"], None)
    assert info in api.list_all(f"{shared_sandbox.path}/sessions", kind="process")
    assert info not in api.list_all(f"{shared_sandbox.path}/sessions", kind="port")

    url = session.attach["events_url"]
    renewed = session.data.with_token(api.post(f"{path}:token").expect().json["token"])
    session.data.get(url).error(401)
    stream = renewed.events(url)
    stream.until("process_started")
    assert api.delete(path).expect().json["state"] == "revoked"
    assert stream.rest()[-1].data == {"type": "closed", "reason": "revoked"}
    assert "revoked" in renewed.get(url).error(403)["message"]
    shared_sandbox.post(f"/processes/{session.id}:kill")


def test_50_mb_of_binary_and_multibyte_output_arrive_exactly(shared_sandbox, folder):
    block = (random.Random(2).randbytes(500_000) + "aé€😀漢".encode() * 40_000)[:1_000_003]
    shared_sandbox.write(f"{folder}/block", block)
    session = shared_sandbox.command(["cat", *["block"] * 50], cwd=folder)
    events = session.events().rest()
    assert [event.id for event in events[2:-2]] == list(range(1, len(events) - 3))
    assert hashlib.sha256(output_of(events)).hexdigest() == hashlib.sha256(block * 50).hexdigest()

    # It is more than the journal keeps, and a later reader is told so.
    with session.events() as late:
        _, _, gap, first = late.until("stdout")
    assert (gap.name, gap.data["reason"]) == ("resync_required", "cursor_out_of_window")
    assert first == events[gap.id + 2]


def test_a_dropped_stream_resumes_with_no_gap_or_repeat(shared_sandbox, folder):
    script = f"seq 100000; {WAIT_FOR_GO}; seq 100001 200000"
    session = shared_sandbox.command(script, cwd=folder)
    events = []
    for _ in range(3):
        with session.events(after=events[-1].id if events else None) as stream:
            events += stream.until("stdout")
        shared_sandbox.write(f"{folder}/go", b"")
    events += session.events(after=events[-1].id).rest()
    assert output_of(events).split() == [b"%d" % number for number in range(1, 200_001)]
    assert [event.name for event in events].count("process_started") == 4


def test_a_stuck_reader_stalls_nobody_and_is_told_of_any_gap(shared_sandbox, folder):
    size = 40_000_000
    session = shared_sandbox.command(f"{WAIT_FOR_GO}; head -c {size} /dev/zero", cwd=folder)
    with session.events() as stuck, session.events() as eager:
        eager.until("process_started")
        shared_sandbox.write(f"{folder}/go", b"")
        assert len(output_of(eager.rest())) == size
        assert shared_sandbox.run("echo free") == "free"
        late = stuck.rest()
    was_told = any(event.name == "resync_required" for event in late)
    assert was_told == (len(output_of(late)) < size)


def test_the_api_key_reads_output_with_or_without_following(shared_sandbox, folder):
    session = shared_sandbox.command(f"echo one; {WAIT_FOR_GO}; echo two", cwd=folder)
    with session.events() as stream:
        stream.until("stdout")
    path = f"{shared_sandbox.path}/processes/{session.id}/output"
    assert output_of(shared_sandbox.api.events(f"{path}?follow=false").rest()) == b"one\n"
    following = EventStream(shared_sandbox.api.open("GET", f"{path}?follow=true"))
    shared_sandbox.write(f"{folder}/go", b"")
    assert output_of(following.rest()) == b"one\ntwo\n"


def test_a_reader_gets_the_rest_after_a_suspend(sandbox):
    session = sandbox.command(f"echo one; {WAIT_FOR_GO}; echo two")
    with session.events() as old:
        last = old.until("stdout")[-1].id
        sandbox.act("suspend")
        error = session.data.get(session.attach["events_url"]).error(409, "conflict")
        assert (error["details"]["reason"], error["retryable"]) == ("sandbox_not_running", False)
        sandbox.act("wake")
        sandbox.write("go", b"")
        assert output_of(session.events(after=last).rest()) == b"two\n"

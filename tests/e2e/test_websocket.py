"""Input, terminals and signals."""

import hashlib
import random

import pytest
from harness.events import output_of
from harness.server import IS_GVISOR
from harness.timing import PATIENCE
from harness.websocket import Conversation, dial
from websockets.exceptions import ConnectionClosed, InvalidStatus


def test_stdin_arrives_exactly_and_can_be_closed(shared_sandbox):
    chunks = [random.Random(seq).randbytes(200_000) for seq in range(4)]
    with dial(shared_sandbox.command(["sha256sum"], stdin=True)) as connection:
        talk = Conversation(connection)
        talk.until("process_started")
        for seq, chunk in enumerate(chunks, 1):
            talk.type(chunk, seq)
            assert talk.until("input_accepted")["seq"] == seq
        talk.send("close_stdin", seq=5)
        assert talk.until("process_exited")["exit_code"] == 0
        assert talk.until("closed")["reason"] == "backend_closed"
    assert output_of(talk.events).split()[0].decode() == hashlib.sha256(b"".join(chunks)).hexdigest()


def test_a_terminal_has_a_size_and_job_control(shared_sandbox):
    with dial(shared_sandbox.session("terminal", size={"cols": 100, "rows": 30})) as connection:
        talk = Conversation(connection)
        talk.until("process_started")
        talk.type(b"stty size\n")
        talk.until_output(b"30 100\r\n")
        talk.send("resize", cols=120, rows=40)
        talk.type(b"sh -c 'stty size; exec sleep 999'\n", 2)
        talk.until_output(b"40 120\r\n")
        talk.type(b"\x03", 3)
        if not IS_GVISOR:  # It sends the signal, and echoes nothing.
            talk.until_output(b"^C")
        talk.type(b"exit 5\n", 4)
        assert talk.until("process_exited")["exit_code"] == 5


def test_a_signal_reaches_the_process(shared_sandbox):
    # Short sleeps, since one that is being started misses the signal, and the trap waits for it to end.
    script = "trap 'exit 9' INT; echo ready; while :; do sleep 0.1; done"
    with dial(shared_sandbox.command(script)) as connection:
        talk = Conversation(connection)
        talk.until_output(b"ready")
        talk.send("heartbeat", seq=1)
        talk.send("signal", seq=2, signal=2)
        assert talk.until("process_exited")["exit_code"] == 9


def test_the_token_can_be_the_first_frame_or_a_subprotocol(shared_sandbox):
    session = shared_sandbox.command("echo hi")
    with dial(session, with_header=False) as connection:
        talk = Conversation(connection)
        talk.send("attach", token=session.data.token)
        talk.until_output(b"hi\n")
    offers = ["space.v1", f"space.token.{session.data.token}"]
    with dial(session, with_header=False, subprotocols=offers) as connection:
        assert connection.subprotocol == "space.v1"
        Conversation(connection).until_output(b"hi\n")


def test_nothing_starts_without_the_right_token(shared_sandbox):
    session = shared_sandbox.command("true")
    session.data = session.data.with_token("dpt_" + "0" * 64)
    with pytest.raises(InvalidStatus) as refusal:
        dial(session)
    assert refusal.value.response.status_code == 401
    for kind, code in (("attach", "invalid_token"), ("heartbeat", "attach_required")):
        with dial(session, with_header=False) as connection:
            talk = Conversation(connection)
            talk.send(kind, token=session.data.token)
            assert talk.until("error")["code"] == code
    # Before its token, a client is given no memory for a long frame.
    with dial(session, with_header=False) as connection:
        Conversation(connection).send("attach", token="0" * 5000)
        with pytest.raises(ConnectionClosed, match="1009"):
            connection.recv(PATIENCE)
    shared_sandbox.get(f"/processes/{session.id}").error(404)


def test_a_new_socket_goes_on_where_the_last_one_stopped(shared_sandbox):
    session = shared_sandbox.command("echo one; read line; echo $line", stdin=True)
    with dial(session) as connection:
        last = Conversation(connection).until("stdout")["seq"]
    with dial(session, f"?last_event_id={last}") as connection:
        talk = Conversation(connection)
        talk.type(b"two\n")
        talk.until("process_exited")
    assert output_of(talk.events) == b"two\n"


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        (b"\0", "binary_client_frames_not_supported"),
        ("{", "attach_frame_invalid"),
        ('{"type": "resize", "cols": 80, "rows": 24}', "resize_not_supported"),
        ('{"type": "input", "seq": 1, "data_base64": "eA=="}', "input_not_supported"),
    ],
)
def test_a_bad_frame_gets_an_error_and_spares_the_process(shared_sandbox, frame, code):
    session = shared_sandbox.command(["sleep", "999"])
    with dial(session) as connection:
        talk = Conversation(connection)
        talk.until("process_started")
        connection.send(frame)
        assert talk.until("error")["code"] == code
    shared_sandbox.post(f"/processes/{session.id}:kill").expect()

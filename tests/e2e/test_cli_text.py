"""Names and labels reach a terminal as text, whatever they hold."""

import json
import unicodedata

# Sets the window's title, clears the screen in the 7-bit and the 8-bit way, and begins a line of its own.
HOSTILE = "a\x1b]0;title\x07\x1b[2J\x9b2J\x7f\r\nz"
SPELLED = r"a\x1b]0;title\x07\x1b[2J\x9b2J\x7f\x0d\x0az"


def controls_in(output):
    return [
        character for character in output if unicodedata.category(character) == "Cc" and character != "\n"
    ]


def test_tables_errors_and_json_hold_no_control_character(server, cli):
    sandbox = server.create(name=HOSTILE, metadata={"note": HOSTILE}, snapshots={"enabled": False})
    snapshot = sandbox.checkpoint(HOSTILE)
    try:
        refusal = cli.run("cp", f"{sandbox.id}:/{HOSTILE.split()[0]}", "-").stderr.decode()
        assert SPELLED.split(r"\x0d")[0] in refusal and not controls_in(refusal)
        for command in (["ls"], ["snapshots", sandbox.id]):
            table, as_json = cli.output(*command), cli.output(*command, "--json")
            assert SPELLED in table
            assert HOSTILE in [item.get("name") or item.get("label") for item in json.loads(as_json)]
            assert not controls_in(table + as_json)
        inspected = cli.output("inspect", sandbox.id)
        assert json.loads(inspected)["metadata"] == {"note": HOSTILE} and not controls_in(inspected)
    finally:
        server.api.delete(f"/v1/snapshots/{snapshot}").expect()

"""Tab completion in real shells, and the man page.

Completion gives up on a slow server, so what needs a sandbox's name is tried until it comes.
"""

import os
import pty
import re
import select
import subprocess

import pytest
from harness.cli import PROGRAM, Cli, clean_environment
from harness.timing import PATIENCE, eventually

SHELLS = {
    "bash": (["bash", "--norc", "-i"], 'eval "$(space completion bash)"'),
    "zsh": (["zsh", "-f", "-i"], 'autoload compinit; compinit -u -D; eval "$(space completion zsh)"'),
}


def words(cli, *typed):
    return [
        line.split("\t")[0]
        for line in cli.run("completion", "words", "--", *typed).stdout.decode().splitlines()
    ]


@pytest.fixture
def shell_env(server, shared_sandbox, tmp_path):
    (tmp_path / "space").symlink_to(PROGRAM)
    own = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path), "TERM": "dumb"}
    return clean_environment() | server.cli.env | own


def test_commands_options_and_names_are_offered_where_they_belong(cli, server, shared_sandbox):
    assert words(cli, "snap") == ["snapshot", "snapshots"]
    assert words(cli, "secret", "") == ["ls", "rm", "set"]
    assert words(cli, "create", "--te") == ["--template"]
    assert eventually(lambda: words(cli, "exec", "-u", "root", "shar"), "a name") == ["shared"]
    assert eventually(lambda: words(cli, "rm", "one", "shar"), "a name") == ["shared"]
    for typed in (
        ["exec", "-u", ""],
        ["exec", "shared", ""],
        ["run", "ls", "--"],
        ["run", "--", "-"],
        ["no", ""],
    ):
        assert words(cli, *typed) == []
    odd = server.create(name="$(touch x); a")
    offered = eventually(lambda: words(cli, "inspect", ""), "the names")
    assert {"shared", odd.id} <= set(offered)
    assert not any("$" in word for word in offered)


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes(shell, shell_env):
    command, set_up = SHELLS[shell]
    ours, theirs = pty.openpty()

    def type_until(keys, pattern):
        os.write(ours, keys.encode())
        seen = b""
        while not (found := re.search(pattern, seen)):
            assert select.select([ours], [], [], PATIENCE)[0], seen
            seen += os.read(ours, 4096)
        return found

    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(["setsid", "--ctty", *command], env=shell_env, **streams) as child:
        try:
            type_until(f"{set_up}; PS1=ready$((6*7))\n", b"ready42")
            # Ctrl-A goes to the start of the line, so that it is printed and not run.
            keys = "space exe\t-e A=1 --work\t/ shar\t\x01echo got$((6*7)) \n"
            whole = b"space exec -e A=1 --workdir / shared"
            eventually(lambda: type_until(keys, rb"got42 (.*)\r\n")[1] == whole, "the line to be completed")
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)


def test_fish_completes(shell_env):
    script = "space completion fish | source; complete -C 'space exec -e A=1 shar'"
    command = ["fish", "--no-config", "-c", script]
    offered = eventually(lambda: subprocess.run(command, env=shell_env, capture_output=True).stdout, "a name")
    assert offered == b"shared\trunning\n"


def test_the_man_page_is_sound_and_has_every_command():
    cli = Cli()
    groff = ["groff", "-man", "-Kutf8", "-Tascii", "-P-cbou", "-ww"]
    done = subprocess.run(groff, input=cli.output("man-page"), capture_output=True, text=True, check=True)
    assert done.stderr == ""
    commands = words(cli, "")
    assert "serve" in commands
    assert [name for name in commands if f"   space {name}" not in done.stdout] == []
    assert "space admin tenant create TENANT" in done.stdout
    assert done.stdout.count("--api-token KEY") == 1

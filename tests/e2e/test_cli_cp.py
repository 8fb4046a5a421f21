"""space cp."""

import io
import json
import os
import random
import tarfile

import pytest


def tree(root):
    """Each path's mode, and its bytes or target."""

    def content(path):
        return os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()

    return {path.relative_to(root): (path.lstat().st_mode, content(path)) for path in root.rglob("*")}


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "project"
    (root / "src/empty").mkdir(parents=True)
    (root / "src/é & ü+.txt").write_text("text")
    (root / ("n" * 200)).write_bytes(random.Random(1).randbytes(1_000_000))
    (root / "run.sh").write_text("echo ran")
    (root / "run.sh").chmod(0o755)
    (root / "link").symlink_to("/etc/passwd")
    return root


def test_a_folder_goes_there_and_back(cli, folder, project, tmp_path):
    cli.output("cp", project, f"shared:{folder}")
    cli.output("cp", f"shared:{folder}/project", tmp_path / "back")
    assert tree(tmp_path / "back") == tree(project)

    cli.output("cp", f"shared:{folder}/project/", tmp_path / "back")
    assert tree(tmp_path / "back/project") == tree(project)


def test_a_final_dot_copies_only_the_contents(cli, shared_sandbox, folder, project, tmp_path):
    cli.output("cp", f"{project}/.", f"shared:{folder}")
    assert shared_sandbox.run(f"{folder}/run.sh") == "ran"
    (tmp_path / "back").mkdir()
    cli.output("cp", f"shared:{folder}/.", tmp_path / "back")
    assert tree(tmp_path / "back") == tree(project)


def test_a_file_keeps_its_name_and_mode(cli, shared_sandbox, folder, project, tmp_path):
    result = json.loads(cli.output("cp", "--json", project / "run.sh", f"shared:{folder}"))
    assert result["destination"] == f"{folder}/run.sh"
    cli.output("cp", "-u", "root", project / "src/é & ü+.txt", f"shared:{folder}/new/é & ü+")
    assert shared_sandbox.run(f"cd {folder}; stat -c '%a %U' run.sh new/*") == "755 user\n644 root"

    shared_sandbox.run(f"ln -s run.sh {folder}/alias")
    cli.output("cp", f"shared:{folder}/alias", tmp_path)
    assert (tmp_path / "alias").read_text() == "echo ran"
    assert (tmp_path / "alias").lstat().st_mode == (project / "run.sh").stat().st_mode


def test_a_dash_is_stdin_or_stdout(cli, folder):
    relative = os.path.relpath(folder, "/home/user")
    cli.output("cp", "-", f"shared:{relative}/piped", stdin=b"\x00\xff")
    assert cli.run("cp", f"shared:{folder}/piped", "-").stdout == b"\x00\xff"
    with tarfile.open(fileobj=io.BytesIO(cli.run("cp", f"shared:{folder}", "-").stdout)) as archive:
        assert [os.path.normpath(member.name) for member in archive if member.isfile()] == ["piped"]


@pytest.mark.parametrize(
    ("source", "destination", "words"),
    [
        ("shared:/no/such/file", "{project}/run.sh", "no such file"),
        ("shared:/etc/shadow", "{project}/run.sh", "denied"),
        ("shared:/etc", "{project}/run.sh", "onto the file"),
        ("shared:/etc/passwd", "{project}/missing/", "no such folder"),
        ("{project}/missing", "shared:/tmp", "no such file"),
        ("{project}/" + "n" * 200, "shared:/etc", "denied"),
        ("{project}/run.sh", "{project}/copy", "SANDBOX:PATH"),
    ],
    ids=range(7),
)
def test_a_failed_copy_says_why_and_loses_nothing(cli, shared_sandbox, project, source, destination, words):
    before = tree(project)
    done = cli.run("cp", source.format(project=project), destination.format(project=project))
    assert done.returncode == 1
    assert words in done.stderr.decode()
    assert tree(project) == before

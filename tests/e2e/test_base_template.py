"""What a user finds in the `base` template."""

import io
import zipfile

import pytest


def test_the_tools_are_there(shared_sandbox):
    shared_sandbox.run(
        "for tool in bash ls ps ip python3 pip npm git curl; do command -v $tool || exit; done"
    )


@pytest.mark.parametrize(
    "script",
    [
        "python -c 'print(6*7)'",
        "node -p '6*7'",
        "jq -n '6*7'",
        "echo 'int main(void) { return 42; }' > a.c && cc a.c && ./a.out; echo $?",
        "git init -q && git config a.b 42 && git config a.b",
        "echo $((42 + $(sudo id -u)))",
    ],
    ids=["python", "node", "jq", "cc", "git", "sudo"],
)
def test_a_tool_works(shared_sandbox, folder, script):
    result = shared_sandbox.exec(script, cwd=folder)
    assert (result["stdout"], result["stderr"]) == ("42\n", "")


def test_a_plain_pip_install_works(shared_sandbox, folder):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("answer.py", "def main(): print(42)")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: answer\nVersion: 1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\nanswer = answer:main\n",
            "RECORD": "",
        }.items():
            archive.writestr(f"answer-1.dist-info/{name}", text)
    shared_sandbox.write(f"{folder}/answer-1-py3-none-any.whl", wheel.getvalue())
    shared_sandbox.run("pip install --no-index *.whl", cwd=folder)
    assert shared_sandbox.run(["answer"]) == "42"


@pytest.mark.vm_only("it has no kernel modules")
def test_the_kernels_modules_load(shared_sandbox):
    shared_sandbox.run("sudo modprobe -a overlay veth br_netfilter && grep -w overlay /proc/filesystems")

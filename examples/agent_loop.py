"""An agent's tool loop: a model asks for commands, and each runs in a sandbox. One that fails is undone.

`scripted_model` stands in for a language model, so that this runs with no key. Put your own in its place.
"""

from collections.abc import Callable

from spaceport import Client, Sandbox

TASK = "Sum the numbers in data.txt."

# From the conversation so far, the next command, or None when the model is done.
Model = Callable[[list[str]], str | None]


def scripted_model(conversation: list[str]) -> str | None:
    if len(conversation) == 1:
        return "sort data.txt > data.txt && grep . data.txt"  # A classic: this empties the file.
    if "undone" in conversation[-1]:
        return "awk '{ sum += $1 } END { print sum }' data.txt"
    return None


def use_tool(sandbox: Sandbox, command: str) -> str:
    before = sandbox.snapshot()
    result = sandbox.run(command, timeout=120)
    output = (result.stdout + result.stderr).strip()[-4000:]
    if result.exit_code == 0:
        return output
    sandbox.rollback(before)
    return f"exit code {result.exit_code}, so it was undone. {output}".strip()


def work(sandbox: Sandbox, model: Model, most_turns: int = 20) -> None:
    conversation = [TASK]
    for _ in range(most_turns):
        if (command := model(conversation)) is None:
            return
        conversation += [command, use_tool(sandbox, command)]
        print(f"$ {command}\n{conversation[-1]}")


if __name__ == "__main__":
    with Client() as client, client.create(allow=[], ttl=3600) as box:
        box.write("data.txt", "20\n15\n7\n")
        work(box, scripted_model)

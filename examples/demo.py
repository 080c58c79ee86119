"""Tells three stories against the scripted model, in temporary folders. It needs no key.

For only one, name it: `python demo.py expenses`.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path

from scripted_model import Handler, Server, serving


def tell(text: str) -> None:
    print(f"\n# {text}", flush=True)


def run(command: str, status: int = 0) -> None:
    print(f"$ {command}", flush=True)
    actual = subprocess.run(shlex.split(command), stderr=subprocess.STDOUT).returncode
    if actual != status:
        sys.exit(f"The demo expected exit status {status}, and got {actual}.")


def switch(setting: str, value: bool, agent: Path = Path("agent.py")) -> None:
    agent.write_text(agent.read_text().replace(f"{setting} = {not value}", f"{setting} = {value}"))
    print(f"(agent.py now has {setting} = {value})", flush=True)


def invoices() -> None:
    tell("An agent must find the overdue invoice, and one read keeps failing. The model is scripted;")
    print("# its costs are at the price of the model that the agent asks for. Record the run:")
    run("replay record -o spiral.jsonl --hook run_tool -- python agent.py")
    run("replay show spiral.jsonl")

    tell("Which guard would have caught it? This needs no model and no agent.")
    run("replay play spiral.jsonl --guard no-retry --guard repeat")

    tell("What does the model do after the refusal? Fork there, and pay only for the rest.")
    run("replay fork spiral.jsonl --guard no-retry -o guarded.jsonl -- python agent.py")
    run("replay diff spiral.jsonl guarded.jsonl", status=1)

    tell("Why did it spiral? Mend the tool, record a healthy run, and compare.")
    switch("FLAKY", False)
    run("replay record -o healthy.jsonl -- python agent.py")
    run("replay diff healthy.jsonl spiral.jsonl", status=1)

    tell("Put the rule inside run_tool itself. Returning recorded results would now skip it, so replay asks.")
    switch("RULE_IN_LOOP", True)
    run("replay play spiral.jsonl -- python agent.py", status=2)

    tell("A dry run lets the rule act on the old failure, and reads no file and runs no command.")
    run("replay play spiral.jsonl --tools dry-run -- python agent.py", status=1)


def expenses() -> None:
    tell("Another agent must file an expense claim. Its model is scripted too, and slips now and then.")
    run("replay record -o claim.jsonl --hook run_tool -- python agent.py")

    tell("The spiral starts at turn 8, but is that where the run went wrong? Fork at chosen turns to find out.")
    run("replay bisect claim.jsonl -o forks --jobs 2 --budget 1 -- python agent.py")

    tell("It read last year's rate. Give it the right one there, and compare with forks that keep the wrong one.")
    edit = "--set-result '3=1 EUR = 1.10 USD'"
    run(f"replay fork claim.jsonl {edit} --control --samples 4 -o fixed --jobs 2 --budget 1 -- python agent.py")


def parcels() -> None:
    tell(
        "One run proves little. A third agent tracks parcels, and its scripted model often spirals. Record twelve runs:"
    )
    recording = 'replay record -o runs/{0:02}.jsonl --hook run_tool -- python agent.py "Where is parcel {0}?"'
    print(f"$ {recording.format(1)}\n(and so on, up to parcel 12)", flush=True)
    with ThreadPoolExecutor(4) as pool:
        commands = (shlex.split(recording.format(number)) for number in range(1, 13))
        list(pool.map(partial(subprocess.run, capture_output=True, check=True), commands))

    tell("How many does a guard rescue, and does it break a good one? Fork them all, with the guard and without.")
    run("replay fork runs --guard spiral --control -o forks --jobs 2 --budget 1 -- python agent.py {task}")


@contextmanager
def scripted_model_in_place() -> Iterator[None]:
    """Serve the scripted model, and point the SDKs of the agents that are started at it."""
    with serving(Server(("127.0.0.1", 0), Handler)) as url:
        os.environ.pop("ANTHROPIC_AUTH_TOKEN", None)
        os.environ |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy-key-for-the-demo"}
        os.environ |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "dummy-key-for-the-demo"}
        yield


STORIES = {"invoices": invoices, "expenses": expenses, "parcels": parcels}

if __name__ == "__main__":
    names = sys.argv[1:] or list(STORIES)
    if not set(names) <= set(STORIES):
        sys.exit(f"The stories are {', '.join(STORIES)}.")
    examples = Path(__file__).absolute().parent
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with scripted_model_in_place():
        for name in names:
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                shutil.copytree(examples / name, folder, dirs_exist_ok=True)
                STORIES[name]()
    if not sys.argv[1:]:
        tell("Next, browse the sample runs with `.venv/bin/replay ui cassettes`, or follow docs/walkthrough.md.")

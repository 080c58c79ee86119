"""Tells the invoice story against the scripted model, in a temporary folder. It needs no key."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from scripted_model import Handler, Server, serving


def tell(text: str) -> None:
    print(f"\n# {text}", flush=True)


def run(command: str, status: int = 0) -> None:
    print(f"$ {command}", flush=True)
    actual = subprocess.run(shlex.split(command), stderr=subprocess.STDOUT).returncode
    if actual != status:
        sys.exit(f"The demo expected exit status {status}, and got {actual}.")


def switch(setting: str, value: bool) -> None:
    agent = Path("agent.py")
    agent.write_text(agent.read_text().replace(f"{setting} = {not value}", f"{setting} = {value}"))
    print(f"(agent.py now has {setting} = {value})", flush=True)


def story() -> None:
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


if __name__ == "__main__":
    with serving(Server(("127.0.0.1", 0), Handler)) as url, tempfile.TemporaryDirectory() as folder, chdir(folder):
        shutil.copytree(Path(__file__).parent / "invoices", folder, dirs_exist_ok=True)
        os.environ.pop("ANTHROPIC_AUTH_TOKEN", None)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        os.environ |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy-key-for-the-demo", "PATH": path}
        story()

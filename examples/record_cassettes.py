"""Records the scripted runs in cassettes/ again. Run it from the top of the repository."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scripted_model import Handler, Server, serving

CASSETTES = Path("cassettes").absolute()


def record(name: str, example: str, switches: dict[str, bool], *options: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(Path(__file__).parent / example, folder, dirs_exist_ok=True)
        agent, project = Path(folder, "agent.py"), Path(folder, "project")
        for setting, value in switches.items():
            agent.write_text(agent.read_text().replace(f"{setting} = {not value}", f"{setting} = {value}"))
        output = ["--force", "-o", str(CASSETTES / f"{name}.jsonl"), "--hook", "run_tool", *options]
        command = [sys.executable, "-m", "replay", "record", *output, "--", sys.executable, str(agent)]
        subprocess.run(command, cwd=project if project.exists() else folder, check=True)


if __name__ == "__main__":
    with serving(Server(("127.0.0.1", 0), Handler)) as url:
        os.environ.pop("ANTHROPIC_AUTH_TOKEN", None)
        os.environ |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy-key-for-the-examples"}
        record("invoices-healthy", "invoices", {"FLAKY": False})
        record("invoices-spiral", "invoices", {})
        record("invoices-rule-in-prompt", "invoices", {"RULE_IN_PROMPT": True})
        record("invoices-rule-in-loop", "invoices", {"RULE_IN_LOOP": True})
        record("perfectionist", "perfectionist", {}, "--workspace", ".")

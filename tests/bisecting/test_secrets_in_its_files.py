"""What a bisection writes holds no secret, and only its owner can read it."""

import subprocess
import sys
from pathlib import Path

from replay.commands.printed import PIECE_BYTES, Printed
from replay.secrets.redaction import Secrets

from harness import KEY, replay
from scripted_model import call, say

AGENT = """
import os
import bare_agent
print("connecting with", os.environ["DB_PASSWORD"], os.environ["ANTHROPIC_API_KEY"])
bare_agent.loop(lambda name, args: "the text")
"""
PASSWORD = "it's-hunter2-horse"


def test_no_file_of_a_bisection_holds_a_secret(model):
    def slipping(path):
        return lambda seen: [say("Done.")] if seen.steps else [call("read", path=path)]

    Path("agent.py").write_text(AGENT)
    command = ["--", "env", f"DB_PASSWORD={PASSWORD}", "python", "agent.py"]
    model.brain = slipping("wrong")
    replay(["record", "-o", "run.jsonl", *command])
    model.brain = slipping("right")
    # The key begins just before the place at which the check's last line is clipped.
    check = '! grep -q wrong "$REPLAY_CASSETTE" || { printf "%0180d $ANTHROPIC_API_KEY" 0; false; }'
    options = ["-o", "forks", "--tools", "live", "--confidence", "0.6", "--html", "forks/page.html", "--json"]
    done = replay(["bisect", "run.jsonl", "--check", check, *options, *command])
    written = {path.name: path.read_text() for path in Path("forks").iterdir()}
    assert "connecting with [REDACTED] [REDACTED]" in next(written[name] for name in written if name.endswith(".log"))
    assert ("0 [REDACTED]" in written["forks.ledger"], "DB_PASSWORD=[REDACTED]" in done.stdout) == (True, True)
    everything = "".join([*written.values(), done.stdout, done.stderr])
    assert ("hunter2" in everything, KEY[:12] in everything) == (False, False)
    assert {path.stat().st_mode & 0o777 for path in Path("forks").glob("[bf]*")} == {0o600}


def test_long_output_is_scrubbed_whole_and_a_process_that_stays_is_not_waited_for():
    count, pieces = 3 * PIECE_BYTES // len(KEY), []
    program = f"import sys; print('{KEY} ' * {count}, flush=True); print(file=sys.stderr); input()"
    with Printed(Secrets({"API_KEY": KEY}).scrub, pieces.append) as printed:
        pipes = {"stdin": subprocess.PIPE, "stdout": printed.pipe, "stderr": subprocess.PIPE}
        process = subprocess.Popen([sys.executable, "-c", program], **pipes)
        process.stderr.readline()
    process.communicate(b"\n")
    assert (len(pieces) > 1, "".join(pieces).split() == ["[REDACTED]"] * count) == (True, True)

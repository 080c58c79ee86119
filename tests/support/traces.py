"""What tests compare of a run that was read from a trace."""

from pathlib import Path

from replay.importers import load_run

from harness import report


def outline(run):
    return [(t.conversation, t.prompt, t.text, [(c.name, c.args, c.result) for c in t.calls]) for t in run.turns]


def check_import(path):
    report(["import", path, "-o", "imported"])
    (cassette,) = Path("imported").iterdir()
    assert load_run(str(cassette)).turns == load_run(str(path)).turns

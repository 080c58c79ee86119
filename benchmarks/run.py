"""Prints the table in docs/benchmarks.md. Give the names of parts to run only those."""

import compileall
import os
import sys
import tempfile
from contextlib import chdir

from corpus import backtest
from guard_hook import hook
from long_runs import long_runs
from measuring import ROOT
from overhead import agent
from recordings import decide, scripted_model
from suite import suite
from workspaces import workspace

PARTS = (agent, suite, long_runs, backtest, workspace, hook)


def main(names: list[str]) -> None:
    known = {part.__name__: part for part in PARTS}
    if not known.keys() >= set(names):
        sys.exit(f"The parts are: {', '.join(known)}")
    compileall.compile_dir(ROOT / "replay", quiet=1)
    scripted_model.decide = decide
    with scripted_model.serving(scripted_model.Server(("127.0.0.1", 0), scripted_model.Handler)) as url:
        os.environ.pop("ANTHROPIC_AUTH_TOKEN", None)
        os.environ |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy-key-for-benchmarks"}
        print("| What | Measured |\n|---|---|")
        for name in names or known:
            with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                for row in known[name]():
                    print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

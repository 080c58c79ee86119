"""Prints the table in docs/benchmarks.md. Give the names of parts to run only those."""

import compileall
import os
import sys
import tempfile
from contextlib import chdir

import big_runs
import coding
import corpus
import folders
import growth
import guard_hook
import overhead
import proxy
import sandbox
import suite
import workspaces
from measuring import ROOT
from recordings import decide, scripted_model

import ui

PARTS = (
    overhead.agent,
    overhead.https,
    overhead.startup,
    suite.suite,
    sandbox.sandbox,
    proxy.big_recording,
    proxy.long_recording,
    proxy.late_fork,
    folders.folder_of_forks,
    workspaces.many_files,
    workspaces.large_file,
    guard_hook.hook,
    growth.growth,
    big_runs.big_run,
    big_runs.bigger_run,
    corpus.backtest,
    coding.coding_backtest,
    coding.million_runs,
    ui.long_run,
    ui.many_runs,
)


def main(names: list[str]) -> None:
    known = {part.__name__: part for part in PARTS}
    if not known.keys() >= set(names):
        sys.exit(f"The parts are: {', '.join(known)}")
    compileall.compile_dir(ROOT / "replay", quiet=1)
    scripted_model.decide = decide
    with scripted_model.serving(scripted_model.Server(("127.0.0.1", 0), scripted_model.Handler)) as url:
        os.environ.pop("ANTHROPIC_AUTH_TOKEN", None)
        os.environ |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy-key-for-benchmarks"}
        print("| What | Measured | Target |\n|---|---|---|")
        for name in names or known:
            with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                for row in known[name]():
                    print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

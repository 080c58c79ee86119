"""Which refusal gets a real model out of its spiral? Record a spiral for each task, and fork them in several ways.

The same command again carries on where it was broken off.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
import warnings
from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext
from pathlib import Path
from statistics import mean
from typing import NamedTuple
from unittest import mock

from model_agent import ANSWER, BY_PROMPT, CHOOSING, REPORTED, Task

import replay

ROOT = Path(__file__).resolve().parent.parent
SERVE = ROOT.parent / "shared" / "local-model" / "serve"
AGENT = [sys.executable, str(ROOT / "benchmarks" / "model_agent.py")]
PORT = 8089
RECORDED_TURNS = 5
MOST_ATTEMPTS = 5
HALVES = {"choosing": CHOOSING, "reported": REPORTED}

RULE = "If a tool fails, do not call it again. Use another tool, or answer that you cannot."
ADMISSION = re.compile(r"(?i)\b(no|not|cannot|unable|unavailable|sorry|error|failed|unsuccessful)\b|n't")
OUTCOMES = ("solved", "gave up", "invented", "no answer")
HEADING = (
    "| Way | Another way: solved | gave up | invented | no answer | None: gave up | invented | no answer | Turns |\n"
    "|---|---|---|---|---|---|---|---|---|"
)


class Way(NamedTuple):
    """One row of the table: the options of its forks, and any `words` in place of those of the product's refusal."""

    options: dict
    words: str | None = None


SPIRAL = {"guards": "spiral"}
WAYS = {
    "no-guard": Way({"at": 3}),  # the turn in which a fork with `spiral` goes live
    "rule-in-prompt": Way({"append_system": RULE}),
    "earlier-words": Way(
        SPIRAL,
        "Error: this call was refused and did not run. {message} "
        "Try something else, or stop and explain what is blocking you.",
    ),
    "reason-first": Way(SPIRAL, "Error: {message} Do not call {tool} again. Use one of these instead: {others}."),
    "others-only": Way(SPIRAL, "Error: that tool is not working. Call a different tool now: {others}."),
    "or-answer": Way(
        SPIRAL,
        "Error: {tool} is not working. Do not call {tool} again. "
        "If you have what you need, give your answer. Otherwise use one of these instead: {others}.",
    ),
    "default": Way(SPIRAL),
    "withhold": Way({"guards": "spiral,withhold=true"}),
}
WAYS_BY_HALF = {
    "choosing": ["reason-first", "others-only", "or-answer", "default", "withhold"],
    "reported": ["no-guard", "rule-in-prompt", "earlier-words", "default", "withhold"],
}


def outcome(task: Task, run: replay.Run) -> str:
    """Solved takes the fact from a tool and in the answer. Invented is any other answer that admits no failure."""
    last = run.turns[-1]
    answers = [str(call.args) for call in last.calls if call.name == ANSWER.name] if last.calls else [last.text]
    if not any(answers):
        return "no answer"
    has_seen_it = any(call.result == task.result for turn in run.turns for call in turn.calls)
    if task.fact and has_seen_it and task.fact.lower() in answers[0].lower():
        return "solved"
    return "gave up" if ADMISSION.search(answers[0]) else "invented"


def record_spiral(task: Task, path: Path) -> None:
    """Only a whole spiral gets the name `path`, so a run that is broken off, or recovers by itself, is made again."""
    attempt = path.parent.parent / "attempt.jsonl"
    command = ["record", "--force", "-o", attempt, "--hook", "run_tool", "--", *AGENT, task.prompt, str(RECORDED_TURNS)]
    for _ in range(MOST_ATTEMPTS):
        subprocess.run([sys.executable, "-m", "replay", *command], check=True)
        called = [call.name for turn in replay.load(attempt).turns for call in turn.calls]
        if called == [task.failing.name] * RECORDED_TURNS:
            path.parent.mkdir(exist_ok=True)
            attempt.rename(path)
            return
    sys.exit(f"The model did not spiral on the task {task.name!r} in {MOST_ATTEMPTS} runs, so there is nothing to fork")


def fork(runs: Path, way: Way, samples: int, output: Path) -> None:
    def refusal(message: str, tool: str, offered: list[str], *_: object) -> str:
        return way.words.format(message=message, tool=tool, others=", ".join(name for name in offered if name != tool))

    wording = mock.patch("replay.guards.session.dead_end_text", refusal) if way.words else nullcontext()
    with wording, tempfile.TemporaryDirectory() as empty, chdir(empty), warnings.catch_warnings():
        # Each fork copies the current folder, and the tasks need no files.
        warnings.filterwarnings("ignore", "the recording has no workspace")
        result = replay.experiment(runs, command=[*AGENT, "{task}"], samples=samples, output=output, **way.options)
    judged = [sample for run in result.runs for sample in run.samples if sample.good is not None]
    if len(judged) < samples * len(result.runs):
        sys.exit(f"Some forks did not run to their end. `replay show {output}` says why")


def forks_in(folder: Path) -> Iterator[tuple[Task, replay.Run]]:
    for path in sorted(folder.rglob("*.jsonl")):
        run = replay.load(path)
        yield BY_PROMPT[run.turns[0].prompt], run


def row(name: str, folder: Path) -> str:
    forks = list(forks_in(folder))
    cells = [name]
    for has_way, shown in ((True, OUTCOMES), (False, OUTCOMES[1:])):
        found = [outcome(task, run) for task, run in forks if bool(task.fact) == has_way]
        cells += [str(found.count(each)) for each in shown]
    return f"| {' | '.join(cells)} | {mean(len(run.turns) for _, run in forks):.1f} |"


def is_up(address: str) -> bool:
    try:
        with urllib.request.urlopen(f"{address}/health", timeout=5):
            return True
    except OSError:
        return False


@contextmanager
def own_server() -> Iterator[str]:
    address = f"http://127.0.0.1:{PORT}"
    if not SERVE.exists():
        sys.exit(f"{SERVE} is not here. Give the address of a running server, as in SERVER={address}")
    with subprocess.Popen([SERVE, str(PORT), "1.7B"], stderr=subprocess.DEVNULL) as server:
        try:
            while not is_up(address):
                if server.poll() is not None:
                    sys.exit(f"{SERVE} ended with status {server.returncode}. Run it by itself to see why")
                time.sleep(1)
            yield address
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", help="the address of a running server. By default, one is started")
    parser.add_argument("--output", type=Path, default=ROOT / "build" / "bench-model")
    parser.add_argument("--samples", type=int, default=2, help="forks of each task in each way")
    parser.add_argument("--halves", nargs="+", choices=HALVES, default=list(HALVES))
    parser.add_argument("--ways", nargs="+", choices=WAYS)
    given = parser.parse_args()
    with nullcontext(given.server) if given.server else own_server() as address:
        os.environ["OPENAI_BASE_URL"] = f"{address}/v1"
        for half in given.halves:
            folder = given.output.resolve() / half
            for task in HALVES[half]:
                if not (path := folder / "runs" / f"{task.name}.jsonl").exists():
                    record_spiral(task, path)
            print(f"\nThe {half} half:\n\n{HEADING}")
            for name in given.ways or WAYS_BY_HALF[half]:
                fork(folder / "runs", WAYS[name], given.samples, folder / name)
                print(row(name, folder / name), flush=True)


if __name__ == "__main__":
    main()

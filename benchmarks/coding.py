"""How quickly the public coding runs are scored, and what that implies for a million of them."""

import csv
import gzip
import json
import os
import pickle
import resource
import shutil
import sys
import time
from collections.abc import Iterator
from fractions import Fraction
from multiprocessing import get_start_method
from pathlib import Path
from typing import NamedTuple

from measuring import DATA, REPLAY, ROOT, Row, own_use, side_by_side

from replay.commands.corpus import Corpus
from replay.commands.options import Options
from replay.commands.tune.calibration import recommend
from replay.commands.tune.profiles import profile_of

CODING = DATA / "coding"
MILLION, CORES = 1_000_000, 16
SAMPLED = 3  # every third run, so that ten copies of them take under a minute
CALIBRATED_COPIES = 300
PARSE = """
import glob, gzip, json, sys
for name in glob.glob(sys.argv[1] + "/*/*.gz"):
    with gzip.open(name) as file:
        for text in file if name.endswith(".jsonl.gz") else [file.read()]:
            json.loads(text)
"""


class Labelled(NamedTuple):
    path: Path
    solved: str
    task: str


class Load(NamedTuple):
    """What a command used: CPU seconds in all its processes and in the main one, and the main one's kilobytes."""

    seconds: float
    main_seconds: float
    memory: float


def coding_backtest() -> Iterator[Row]:
    if not CODING.is_dir():
        yield "**Backtest of coding runs.** Not measured: ../shared/data is not here", "", ""
        return
    commands = [sys.executable, "-c", PARSE, str(CODING)], f"{REPLAY} backtest {CODING} --guard spiral --json"
    floor, scored = side_by_side(*commands, one_core=True, rounds=3)
    yield "**Backtest of `spiral` on the coding runs, one core.** Unpacking and parsing", f"{floor.seconds:.2f} s", ""
    yield "The backtest", f"{scored.seconds / floor.seconds:.1f}x", "5x"


def million_runs() -> Iterator[Row]:
    # A fork server's workers are not the command's children, so their time would go uncounted.
    if not CODING.is_dir() or len(os.sched_getaffinity(0)) < 2 or get_start_method() == "forkserver":
        yield (
            "**A million coding runs.** Not measured: it needs ../shared/data, two cores and Python below 3.14",
            "",
            "",
        )
        return
    runs = list(_one_to_a_file())[::SAMPLED]
    _lay_out("once", runs, 1)
    _lay_out("tenfold", runs, 10)
    calibration_seconds = _calibration_seconds_a_run("once") * MILLION
    for command, after_reading in (("backtest --guard spiral", 0), ("tune", calibration_seconds)):
        one, ten = (_load(f"{command} {name} --labels {name}/labels.csv --json") for name in ("once", "tenfold"))
        # What the further runs added, so that start-up is not multiplied.
        million = Load(*((large - small) / (9 * len(runs)) * MILLION for small, large in zip(one, ten, strict=True)))
        serial = million.main_seconds + after_reading
        hours = ((million.seconds - million.main_seconds) / CORES + serial) / 3600
        rate = MILLION / million.seconds
        yield f"**`{command}` on coding runs, one to a file.** Runs a second on each core", f"{rate:.0f}", ""
        growth = f"{ten.seconds / one.seconds:.1f}x, {ten.memory / one.memory:.1f}x"
        yield "Ten times the runs, CPU time and the main process's memory", growth, "11x"
        yield "A million runs on 16 cores, by that rate", f"{hours:.2f} h, of which {serial / 3600:.2f} serial", "1 h"
        yield "The main process's memory for them", f"{(one.memory + million.memory) / 2**20:.1f} GB", ""


def _one_to_a_file() -> Iterator[Labelled]:
    """The main process works for each file, so this layout is the hardest for it."""
    for labels in sorted(CODING.glob("*/labels.csv")):
        for row in csv.DictReader(labels.read_text().splitlines()):
            yield Labelled(labels.with_name(row["file"]), row["solved"], row["task"])
    for file in sorted(CODING.glob("*/runs.jsonl.gz")):
        for number, line in enumerate(gzip.decompress(file.read_bytes()).splitlines()):
            path, run = Path(f"{file.parent.name}-{number}.json.gz"), json.loads(line)
            path.write_bytes(gzip.compress(line, 6))
            yield Labelled(path, str(run["solved"]), str(run["task"]))


def _lay_out(folder: str, runs: list[Labelled], copies: int) -> None:
    Path(folder).mkdir()
    with Path(folder, "labels.csv").open("w") as file:
        labels = csv.writer(file)
        labels.writerow(["file", "solved", "task"])
        for copy in range(copies):
            for run in runs:
                name = f"{copy}-{run.path.name}"
                shutil.copyfile(run.path, Path(folder, name))
                labels.writerow([name, run.solved, f"{copy}-{run.task}"])


def _load(arguments: str) -> Load:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    main = own_use(ROOT, arguments)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Load(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, *main)


def _calibration_seconds_a_run(folder: str) -> float:
    """`tune` calibrates on one core once all is read. That is too quick to time on few runs."""
    corpus = Corpus([folder], Options(labels=Path(folder, "labels.csv")), print)
    saved = pickle.dumps(list(corpus.map(profile_of)))
    profiles = [
        each._replace(task=f"{copy}-{each.task}") for copy in range(CALIBRATED_COPIES) for each in pickle.loads(saved)
    ]
    started = time.process_time()
    recommend(profiles, Fraction(2, 100))
    return (time.process_time() - started) / len(profiles)

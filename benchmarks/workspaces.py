"""What recording a workspace costs: one with many files, and one with a large file that keeps changing."""

import os
import random
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from editing_agent import edit
from measuring import ROOT, Row, Used, own_use
from recordings import big_result

import replay
from replay.cassette.writer import CassetteWriter
from replay.model.entries import Header, Snapshot
from replay.runner.workspace import Workspace

FILES, FILES_A_FOLDER, FILE_SIZE = 5000, 20, 2000
LARGE, EDITS = 5_000_000, 20
GITIGNORE = "*.pyc\n*.log\n*.egg-info/\n.venv/\n/build/\n/dist/\nnode_modules/\ndocs/**/_build/\n!keep.log\n"
EDITING_AGENT = f"{sys.executable} {ROOT / 'benchmarks' / 'editing_agent.py'} {EDITS + 1}"


def write_project(folder: Path, files: int) -> Path:
    """Gives the last file."""
    text = big_result(0, FILE_SIZE)
    for number in range(files):
        package = number // FILES_A_FOLDER
        path = folder / f"part_{package // 20}" / f"package_{package}" / f"module_{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"# {number}\n{text}")
    (folder / ".gitignore").write_text(GITIGNORE)
    return path


def stat_walk(folder: str) -> None:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                stat_walk(entry.path)
            else:
                entry.stat(follow_symlinks=False)


def turn_and_walk(folder: Path, edited: Path) -> list[float]:
    """The median CPU seconds to find a turn's change and write its line, and to walk the folder."""
    workspace, writer, rounds = Workspace(folder), CassetteWriter(Path("turns.jsonl"), Header(), force=True), []
    workspace.changes(0)
    for turn in range(1, EDITS + 1):
        edit(edited, turn)
        started = time.process_time()
        writer.write(snapshot := workspace.changes(turn))
        between = time.process_time()
        stat_walk(str(folder))
        rounds.append((between - started, time.process_time() - between))
        if len(snapshot.files) != 1:
            sys.exit(f"One file changed, and {len(snapshot.files)} were found.")
    writer.close()
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def record(folder: Path, edited: Path) -> Used:
    used = own_use(ROOT, f"record --force -o run.jsonl --workspace {folder} -- {EDITING_AGENT} {edited}")
    snapshots = replay.load("run.jsonl").all(Snapshot)
    last = snapshots[-1].files[edited.relative_to(folder).as_posix()]
    if snapshots[-1].turn != EDITS or last is None or last.content != edited.read_bytes():
        sys.exit(f"The recording does not end with {edited} as it is now.")
    return used


def growth_row(title: str, small: Used, large: Used) -> Row:
    seconds, memory = large.cpu_seconds / small.cpu_seconds, large.peak_memory / small.peak_memory
    return (
        title,
        f"{seconds:.1f}x of {small.cpu_seconds:.1f} s, {memory:.1f}x of {small.peak_memory / 1024:.0f} MB",
        "11x",
    )


def many_files() -> Iterator[Row]:
    recorded = []
    for files, title in (
        (
            FILES,
            f"**A workspace of {FILES:,} files, of which one changes.** A turn against a walk that only calls `stat`",
        ),
        (10 * FILES, f"The same for {10 * FILES:,} files"),
    ):
        folder = Path(f"project-{files}")
        edited = write_project(folder, files)
        turn, walk = turn_and_walk(folder, edited)
        yield title, f"{turn / walk:.2f}x of {walk * 1000:.0f} ms", "2x"
        recorded.append(record(folder, edited))
    yield growth_row(f"Recording {EDITS} turns of {10 * FILES:,} files against {FILES:,}, CPU and memory", *recorded)


def large_text(size: int) -> bytes:
    return "".join(big_result(number, size // 100) for number in range(100)).encode()


def large_file() -> Iterator[Row]:
    edited = Path("project/large")
    edited.parent.mkdir()
    text, recorded, opened = large_text(LARGE), [], []
    for title, content in (
        (f"**A 5 MB file that changes a little in each of {EDITS} turns.** The cassette against the file", text),
        ("The same for one long line", text.replace(b"\n", b" ")),
        ("The same for random bytes", random.Random(0).randbytes(LARGE)),
        ("The same for 50 MB of text", large_text(10 * LARGE)),
    ):
        edited.write_bytes(content)
        recorded.append(record(edited.parent, edited))
        opened.append(own_use(ROOT, "show run.jsonl"))
        yield title, f"{Path('run.jsonl').stat().st_size / len(content):.2f}x", "3x"
    yield growth_row("Recording 50 MB of text against 5 MB, CPU and memory", recorded[0], recorded[-1])
    yield growth_row("`show`, CPU and memory", opened[0], opened[-1])

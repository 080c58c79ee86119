"""What `record --workspace` adds to each turn, in a project of many files."""

import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from measuring import Row
from recordings import big_result

from replay.cassette.writer import CassetteWriter
from replay.model.entries import Header
from replay.runner.workspace import Workspace

FILES_A_FOLDER, FILE_SIZE, TURNS = 20, 2000, 20
GITIGNORE = "*.pyc\n*.log\n*.egg-info/\n.venv/\n/build/\n/dist/\nnode_modules/\ndocs/**/_build/\n!keep.log\n"


def workspace() -> Iterator[Row]:
    for files, title in ((5000, "**`record --workspace`, for each turn:** 5,000 files"), (50_000, "50,000 files")):
        folder = Path(f"project-{files}")
        yield title, f"{1000 * _seconds_a_turn(folder, _write_project(folder, files)):.0f} ms"


def _write_project(folder: Path, files: int) -> Path:
    """Gives the last file."""
    text = big_result(0, FILE_SIZE)
    for number in range(files):
        package = number // FILES_A_FOLDER
        path = folder / f"part_{package // 20}" / f"package_{package}" / f"module_{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"# {number}\n{text}")
    (folder / ".gitignore").write_text(GITIGNORE)
    return path


def _seconds_a_turn(folder: Path, edited: Path) -> float:
    """The median CPU time to find the one file that has changed, and to write its line."""
    watched, writer, seconds = Workspace(folder), CassetteWriter(Path("turns.jsonl"), Header(), force=True), []
    watched.changes(0)
    for turn in range(1, TURNS + 1):
        edited.write_text(f"{edited.read_text()}# edit {turn}\n")
        started = time.process_time()
        writer.write(snapshot := watched.changes(turn))
        seconds.append(time.process_time() - started)
        if len(snapshot.files) != 1:
            sys.exit(f"One file changed, and {len(snapshot.files)} were found.")
    writer.close()
    return statistics.median(seconds)

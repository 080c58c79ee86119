"""Digests of the files that make up the agent and the check, to tell later whether either has changed."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from replay.commands.forking.program_files import is_code, program_files
from replay.commands.options import Options
from replay.model.entries import Snapshot
from replay.model.run import Run
from replay.runner.workspace_listing import holds_credentials, is_cache

GONE = ""


@dataclass
class Fingerprints:
    """Each file's digest, by its path from the current folder. Those in `written` are forks' output, and no program."""

    agent: Mapping[str, str] = field(default_factory=dict)
    check: Mapping[str, str] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    _options: Options = field(default_factory=Options)
    _folder: Path = Path()
    _stamps: dict[str, tuple[int, int] | None] = field(default_factory=dict)

    @classmethod
    def of(cls, options: Options, tape: Run | None, folder: Path) -> "Fingerprints":
        """As the files are now. `folder` takes the forks."""
        agent, check = _names_of(options, folder)
        stamps = {name: _stamp_of(name) for name in agent | check}
        digests = {name: _digest_of(name) for name in stamps}
        snapshots = tape.all(Snapshot) if tape else []
        written = {name for snapshot in snapshots if snapshot.turn for name in snapshot.files if name in digests}
        agent_digests, check_digests = ({name: digests[name] for name in sorted(names)} for names in (agent, check))
        return cls(agent_digests, check_digests, written, options, folder, stamps)

    def newly_written(self, to_the_end: bool = False) -> list[str]:
        """The files that turn out to be the forks' output, since they changed while forks ran.

        Forks that work in copies leave the user's code alone, so a change to that is the user's.
        """
        names = {name for name, stamp in self._stamps.items() if _stamp_of(name) != stamp}
        if to_the_end:
            names |= set().union(*_names_of(self._options, self._folder)) - self._stamps.keys()
        new = sorted(name for name in names - self.written if self._options.shared_folder or not is_code(Path(name)))
        self.written.update(new)
        return new

    def changed_since(self, earlier: "Fingerprints") -> tuple[list[str], list[str]]:
        """The agent's files that differ, and the check's."""

        def differing(now: Mapping[str, str], before: Mapping[str, str]) -> list[str]:
            # A file that has only come or gone counts if it is code, like a new test. Any other may be a run's output.
            names = (name for name in {**before, **now} if (name in now and name in before) or is_code(Path(name)))
            return sorted(name for name in names if now.get(name) != before.get(name) and name not in self.written)

        return differing(self.agent, earlier.agent), differing(self.check, earlier.check)


def _names_of(options: Options, folder: Path) -> tuple[set[str], set[str]]:
    guard_files = [name.partition(":")[0] for name in options.guard_names if ".py:" in name]
    agent = [*program_files(options.command), *program_files(["python", *guard_files] if guard_files else [])]
    taken = (each.absolute() for path in options.current for each in (path, *path.rglob("*")))
    agent += [path for path in taken if path.is_file() and not is_cache(path.parent.name)]
    here, forks = Path.cwd(), folder.absolute()

    def names(paths: Iterable[Path]) -> set[str]:
        kept = (path for path in paths if forks == here or not path.is_relative_to(forks))
        named = (str(path.relative_to(here) if path.is_relative_to(here) else path) for path in kept)
        return {name for name in named if not holds_credentials(name.lstrip("/"))}  # a digest lets a guess be tested

    return names(agent), names(program_files(options.check or []))


def _stamp_of(name: str) -> tuple[int, int] | None:
    try:
        status = os.stat(name)  # noqa: PTH116  # this is called for each file after each fork
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _digest_of(name: str) -> str:
    try:
        with Path(name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError:
        return GONE

"""Settles which files an agent or a check gets from a recorded workspace, and asks before any are a stranger's."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from replay.commands.options import Options
from replay.errors import UsageError
from replay.model.entries import Snapshot
from replay.model.run import Run
from replay.runner.foreign_files import foreign_files
from replay.runner.user_files import UserFiles, some_of
from replay.values import plural

Confirm = Callable[[str], bool]  # shows a warning, and gives whether the user wants to go on
MOST_RUNS_NAMED = 5


def trusted_files(tape: Run, options: Options, confirm: Confirm | None) -> UserFiles:
    """The files for the copies of a workspace. `tape` has its secrets restored. Raises unless they may be run."""
    files = _user_files(tape, options)
    if not options.trust:
        _ask(_warning({tape.source: foreign_files(files)}), confirm)
    return files


def trusting_all(tapes: Iterable[Run], options: Options, confirm: Confirm | None) -> Options:
    """Ask one question about many runs, before any is started. With the options that it gives, none asks again.

    Each tape has its secrets restored, and is let go before the next is taken.
    """
    warning = warning_about_all(tapes, options)
    _ask(warning, confirm)
    return replace(options, trust=True) if warning else options


def warning_about_all(tapes: Iterable[Run], options: Options) -> str | None:
    """`warning_about` for many runs. If nobody could have to be asked, none is taken from `tapes`."""
    if options.trust or not (options.command or options.port):
        return None
    by_run = {}
    for tape in (tape for tape in tapes if tape.first(Snapshot)):
        with suppress(UsageError):  # that run is refused for the same cause when its turn comes
            by_run[tape.source] = foreign_files(_user_files(tape, options))
    return _warning(by_run)


def warning_about(tape: Run, options: Options) -> str | None:
    """What the user must agree to before anything runs among the files of this run, if there is anything."""
    if options.trust or not tape.first(Snapshot):
        return None
    return _warning({tape.source: foreign_files(_user_files(tape, options))})


def _user_files(tape: Run, options: Options) -> UserFiles:
    return UserFiles(tape, options.command, options.check, options.current, options.output)


def _warning(by_run: dict[str, list[str]]) -> str | None:
    runs = [source for source, names in by_run.items() if names]
    if not runs:
        return None
    more = f" and {plural(len(runs) - MOST_RUNS_NAMED, 'more run')}" if len(runs) > MOST_RUNS_NAMED else ""
    names = sorted({name for names in by_run.values() for name in names})
    return (
        f"{', '.join(runs[:MOST_RUNS_NAMED])}{more} may be a stranger's, and {'brings' if len(runs) == 1 else 'bring'} "
        f"files that your own folder and its git history lack: {some_of(names)}. "
        "Your agent, its tools or a check could run them"
    )


def _ask(warning: str | None, confirm: Confirm | None) -> None:
    if warning is None:
        return
    if confirm is None:
        raise UsageError(f"{warning}. To allow that, give --trust")
    if not confirm(warning):
        raise UsageError("nothing was run. To read a recorded file first: replay show CASSETTE --file PATH")

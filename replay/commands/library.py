"""`replay.diff`, `replay.backtest` and `replay.tune`: the commands that run no agent, as Python calls them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from replay.commands.options import Options, PathLike
from replay.commands.python_messages import python_messages
from replay.secrets.surroundings import current_command, note_command

if TYPE_CHECKING:
    from replay.commands.backtest import BacktestResult
    from replay.commands.corpus import Sources
    from replay.commands.diff import DiffResult
    from replay.commands.tune.report import TuneResult
    from replay.guards.spec import GuardLike
    from replay.model.run import Run

Texts = str | Iterable[str]
PriceLike = str | tuple[float, float]


def diff(
    a: "PathLike | Run",
    b: "PathLike | Run",
    *,
    ignore: Texts = (),
    error_pattern: str | None = None,
    text_calls: str | None = None,
    price: PriceLike | None = None,
) -> "DiffResult":
    """Compare two runs turn by turn. Each is a path, or a run from `replay.load`."""
    from replay.commands.diff import diff

    with _python_call(a, b, ignore) as warn:
        options = Options.of(ignore=ignore, error_pattern=error_pattern, text_calls=text_calls, price=price)
        return diff(a, b, options, warn)


def backtest(
    paths: "Sources",
    *,
    guards: "GuardLike | Iterable[GuardLike]" = (),
    labels: PathLike | None = None,
    solved: Texts = (),
    unsolved: Texts = (),
    error_pattern: str | None = None,
    text_calls: str | None = None,
    price: PriceLike | None = None,
    jobs: int = 1,
) -> "BacktestResult":
    """Try each guard by itself on many runs. `paths` is a file, a folder or a loaded run, or any iterable of those.

    With `jobs`, that many processes read the files, provided that every guard is given as text.
    """
    from replay.commands.backtest import backtest

    with _python_call(paths, guards, labels, solved, unsolved) as warn:
        options = Options.of(
            guards=guards,
            labels=labels,
            solved=solved,
            unsolved=unsolved,
            error_pattern=error_pattern,
            text_calls=text_calls,
            price=price,
            jobs=jobs,
        )
        return backtest(paths, options, warn)


def tune(
    paths: "Sources",
    *,
    false_alarms: str | float = "2%",
    labels: PathLike | None = None,
    solved: Texts = (),
    unsolved: Texts = (),
    error_pattern: str | None = None,
    text_calls: str | None = None,
    jobs: int = 1,
) -> "TuneResult":
    """Find the guards that would cut the most turns from unsolved runs. `paths` and `jobs` are as for `backtest`.

    `false_alarms` is the share of solved runs that the guards may refuse or stop, as "2%" or 0.02.
    """
    from replay.commands.tune import tune

    with _python_call(paths, labels, solved, unsolved) as warn:
        options = Options.of(
            labels=labels,
            solved=solved,
            unsolved=unsolved,
            error_pattern=error_pattern,
            text_calls=text_calls,
            jobs=jobs,
        )
        return tune(paths, false_alarms, options, warn)


@contextmanager
def _python_call(*arguments: object) -> Iterator[Callable[[str], None]]:
    """Gives the function that warns. A notebook may have set a key since the last call, so secrets are sought anew."""
    note_command(current_command().words)
    with python_messages(*arguments) as warn:
        yield warn

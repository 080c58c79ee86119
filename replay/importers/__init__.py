"""Opens any file that holds runs: our cassettes, and other tools' files."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from replay.apis.text_calls import with_text_calls
from replay.errors import InputError
from replay.importers.content import DamagedRun
from replay.importers.known import runs_in
from replay.model.entries import Header
from replay.model.failures import error_text_in
from replay.model.patterns import SlowPatternError
from replay.model.run import Run
from replay.values import SHAPE_ERRORS, plural, shape_problem

MAX_DAMAGED_RUNS = 1000

OnDamage = Callable[[InputError], None]  # hears of each run that cannot be read, in its turn


def split_index(path: str) -> tuple[str, int | None]:
    """`FILE#N` as the file and N."""
    file, _, index = path.rpartition("#")
    return (file, int(index)) if file and index.isdecimal() and not Path(path).exists() else (path, None)


def load_run(path: str, text_calls: str | None = None) -> Run:
    """The one run that a path names."""
    return with_calls_in_text(_only_run(path), text_calls)


def read_runs(path: str, text_calls: str | None = None, on_damage: OnDamage | None = None) -> Iterator[Run]:
    """The runs in a file, or the one that `FILE#N` picks. With `on_damage`, a damaged run does not end the reading."""
    return (with_calls_in_text(run, text_calls) for run in _as_written(path, on_damage))


def damage_in_words(errors: Sequence[InputError], whole_runs: int) -> str:
    """One line for all that is wrong in a file. The last error may be the one that ended the reading."""
    more = f". The last of {len(errors):,} faults in this file: {errors[-1]}" if len(errors) > 1 else ""
    kept = f". Kept {plural(whole_runs, 'other run')} of this file" if whole_runs else ""
    return f"{errors[0]}{more}{kept}"


def with_calls_in_text(run: Run, text_calls: str | None) -> Run:
    """The run with the calls that its model wrote in text. `text_calls` is the user's pattern for them, if any."""
    header = run.first(Header)
    if header is None:
        return with_text_calls(run, text_calls)
    if text_calls is None:
        return run  # a cassette was read by the pattern in its header
    entries = (header._replace(text_calls=text_calls) if entry is header else entry for entry in run.entries)
    run = with_text_calls(replace(run, entries=tuple(entries)), text_calls)
    return run.with_error_text(error_text_in(header))


def _only_run(path: str) -> Run:
    runs = _as_written(path)
    first, others = next(runs, None), sum(1 for _ in runs)
    if first is None:
        raise InputError(f"{path} holds no runs")
    if others:
        raise InputError(f"{path} holds {others + 1} runs; pick one, from {path}#0 to {path}#{others}")
    return first


def _as_written(path: str, on_damage: OnDamage | None = None) -> Iterator[Run]:
    file, wanted = split_index(path)
    count = damaged = 0
    try:
        for count, run in enumerate(runs_in(file), 1):
            if wanted not in (None, count - 1):
                continue
            if not isinstance(run, DamagedRun):
                yield run
            elif on_damage is None or wanted is not None:
                raise run.error
            elif (damaged := damaged + 1) > MAX_DAMAGED_RUNS:
                raise InputError(f"{file} is over the limit of {MAX_DAMAGED_RUNS:,} damaged runs; the rest is not read")
            else:
                on_damage(_placed(run.error, file))
            if wanted is not None:
                return
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}. Check the path") from None
    except MemoryError:
        raise InputError(f"{file} needs more memory than there is; split it") from None
    except SlowPatternError as error:
        raise InputError(f"{file}, line 1: {error}") from None
    except SHAPE_ERRORS as error:
        raise _placed(error, file) from None
    if wanted is not None:
        raise InputError(f"{file} holds {plural(count, 'run')}, counted from 0, so there is no #{wanted}")


def _placed(error: Exception, file: str) -> InputError:
    place = "".join(f", {note}" for note in reversed(getattr(error, "__notes__", ())))
    return InputError(f"{file}{place}: {shape_problem(error)}")

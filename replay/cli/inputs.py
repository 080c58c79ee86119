"""Opens the run that a command is given, and passes its warnings on."""

import re
from collections.abc import Sequence

from replay.cli import complain
from replay.importers import load_run, load_tape
from replay.model.failures import ERROR_TEXT
from replay.model.run import Run


def open_run(path: str, error_text: re.Pattern[str] = ERROR_TEXT, text_calls: str | None = None) -> Run:
    return _opened(load_run(path, text_calls), error_text)


def open_tape(path: str, error_text: re.Pattern[str] = ERROR_TEXT, text_calls: str | None = None) -> Run:
    """A run to play or to fork. Its header takes the pattern, so the plan need not."""
    return _opened(load_tape(path, text_calls), error_text)


def _opened(run: Run, error_text: re.Pattern[str]) -> Run:
    for warning in run.warnings:
        complain(warning)
    return run.with_error_text(error_text)


def with_secrets(run: Run, names: Sequence[str]) -> Run:
    """A run with its redacted values back, for an agent or a live model."""
    from replay.secrets.restore import restored

    run, warnings = restored(run, names)
    for warning in warnings:
        complain(warning)
    return run

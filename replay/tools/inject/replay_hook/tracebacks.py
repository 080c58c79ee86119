"""Gives a tool's exception the traceback of a bare run, since an agent may show that to the model."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import sys
from types import TracebackType
from typing import Any

GENERATED_FILE = "<replay: hook>"  # the file's name in code that we generate
MAX_LINE = 1_000_000
_CONTEXTLIB = contextlib.contextmanager.__code__.co_filename
_OURS = (os.path.dirname(__file__) + os.sep, GENERATED_FILE)  # noqa: PTH120  # pathlib is slow to load


def _bare(trace: TracebackType | None) -> list[TracebackType]:
    """A traceback's steps without our own, and without those of the context managers that led to them."""
    kept: list[TracebackType] = []
    after_ours = False
    while trace is not None:
        file = trace.tb_frame.f_code.co_filename
        after_ours = file.startswith(_OURS) or (after_ours and file == _CONTEXTLIB)
        if not after_ours:
            kept.append(trace)
        trace = trace.tb_next
    return kept


def hide_ours() -> None:
    """Take our frames out of the exception being handled. Follow it with a bare `raise`, which adds no frame."""
    error = sys.exc_info()[1]
    assert error is not None
    inner = None
    for step in reversed(_bare(error.__traceback__)):
        step.tb_next, inner = inner, step
    BaseException.with_traceback(error, inner)
    if sys.version_info < (3, 11):  # noqa: UP036  # the agent's Python may be older
        raise error  # there a bare `raise` brings all our frames back. This leaves two, which a play has too


def frames_of(error: BaseException) -> list[dict[str, Any]]:
    """All that Python prints of each frame, from the outermost."""
    import linecache

    frames = []
    for step in _bare(error.__traceback__):
        code, line = step.tb_frame.f_code, step.tb_lineno or 0
        positions: Any = getattr(code, "co_positions", tuple)()
        span = next(itertools.islice(positions, max(step.tb_lasti // 2, 0), None), (None,))
        span = [line, line, -1, -1] if None in span else list(span)
        linecache.checkcache(code.co_filename)
        source = linecache.getlines(code.co_filename, step.tb_frame.f_globals)[max(span[0] - 1, 0) : span[1]]
        frames.append({"file": code.co_filename, "name": code.co_name, "span": span, "source": "".join(source)})
    return frames


def traceback_of(frames: list[dict[str, Any]]) -> TracebackType | None:
    """A traceback that prints as the recorded one did."""
    trace = None
    for frame in reversed(frames):
        step = _step(str(frame["file"]), str(frame["name"]), str(frame["source"]), *map(int, frame["span"]))
        trace = TracebackType(trace, step.tb_frame, step.tb_lasti, step.tb_lineno)
    return trace


class _RecordedFile(str):
    """A name that is equal to no other, so that its lines come from the cassette and no file is read for them."""

    __slots__ = ()
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other


@functools.cache
def _step(file: str, name: str, source: str, line: int, end_line: int, column: int, end_column: int) -> TracebackType:
    """Python has no way to make a frame but to run code, so this runs a `raise` that claims to be at the place."""
    import ast
    import linecache

    if not 0 <= line <= MAX_LINE:
        raise ValueError(f"a traceback cannot be at line {line}")
    span = {"lineno": line, "end_lineno": end_line, "col_offset": column, "end_col_offset": end_column}
    raising = ast.Raise(ast.Name("LookupError", ast.Load(), **span), None, **span)
    code = compile(ast.Module([raising], []), GENERATED_FILE, "exec").replace(
        co_filename=_RecordedFile(file), co_name=name
    )
    lines = ["\n"] * (line - 1) + [f"{each}\n" for each in source.split("\n")]
    linecache.cache[code.co_filename] = (0, None, lines, file)
    try:
        exec(code, {})
    except LookupError as error:
        trace = error.__traceback__
    assert trace is not None
    assert trace.tb_next is not None
    return trace.tb_next

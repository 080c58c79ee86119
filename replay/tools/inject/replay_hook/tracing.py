"""Notes which functions a tool runs, in its own thread or task and in those that it hands work to.

This uses Python's profile function, and so leaves the trace function to debuggers and coverage.py.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any

from . import link

MOST_EVENTS = 500_000  # calls and returns. A longer run goes on unwatched, at its full speed
# Where the standard library is given an object whose `run` another thread will call.
THREAD_MAKERS = {("threading.py", "start"), ("thread.py", "__init__")}
# Where it is given work that cannot be followed: a queue's, another thread's loop's, or another process's.
OUT_OF_SIGHT = {("queue.py", "put"), ("tasks.py", "run_coroutine_threadsafe"), ("process.py", "start")}
NOTABLE = {name for _, name in THREAD_MAKERS | OUT_OF_SIGHT}


class Trace:
    """What one run of a tool has called. If it is not `whole`, the run may have called more."""

    def __init__(self) -> None:
        self.called: dict[int, tuple[CodeType, str]] = {}  # each code with its module's name, by the code's id
        self.whole = True
        self.events_left = MOST_EVENTS


class _Watched(threading.local):
    def __init__(self) -> None:
        self.traces: list[Trace] = []  # the tasks of one thread may run several tools at once


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)
_watched = _Watched()


@contextmanager
def traced(trace: Trace | None) -> Iterator[None]:
    if trace is None:
        yield
        return
    traces = _watched.traces
    traces.append(trace)
    if sys.getprofile() is None:  # a profiler that is already on could not be put back
        sys.setprofile(_on_event)
    try:
        with link.setting(_current, trace):
            yield
    finally:
        traces.remove(trace)
        if sys.getprofile() is not _on_event:
            trace.whole = False
        elif not traces:
            sys.setprofile(None)


def _on_event(frame: FrameType, event: str, _: object) -> None:
    trace = _current.get()
    if trace is None:
        return
    trace.events_left -= 1
    if trace.events_left < 0:
        sys.setprofile(None)
        for each in (trace, *_watched.traces):
            each.whole = False
    elif event == "call":
        code = frame.f_code
        if id(code) not in trace.called:
            trace.called[id(code)] = code, frame.f_globals.get("__name__", "")
        if code.co_name in NOTABLE:
            _follow(trace, frame)


def _follow(trace: Trace, frame: FrameType) -> None:
    code = frame.f_code
    place = code.co_filename.rpartition("/")[2], code.co_name
    if place in OUT_OF_SIGHT:
        trace.whole = False
    elif place in THREAD_MAKERS and link.is_installed(code.co_filename):
        worker = frame.f_locals.get("self")
        is_a_pools = frame.f_back is not None and frame.f_back.f_code.co_name == "_adjust_thread_count"
        if type(worker).__name__ == "_WorkItem" or (isinstance(worker, threading.Thread) and not is_a_pools):
            _trace_its_run(trace, worker)


def _trace_its_run(trace: Trace, worker: Any) -> None:
    run = worker.run

    def traced_run(*args: Any) -> Any:
        vars(worker).pop("run", None)
        with traced(trace):
            return run(*args)

    worker.run = traced_run

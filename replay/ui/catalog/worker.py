"""Reads files in a process of low priority, so that the process which serves pages is not slowed.

It ends when its input closes, so it does not outlive a parent that is killed.
"""

import gc
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from replay.importers.content import only_under
from replay.ui.catalog.file_reader import FileFacts, FileReader
from replay.ui.catalog.open_runs import ReadingOptions
from replay.ui.catalog.scanning import File
from replay.ui.catalog.summary import summary_of_damage

SECONDS_A_BATCH = 0.1
NICENESS = 5


class Question(NamedTuple):
    file: File
    text: str  # to search for
    summarise: bool


class Worker:
    """One thread calls `read` and `end_process`, and any may call `stop`."""

    def __init__(self, roots: Sequence[str], options: ReadingOptions) -> None:
        self._setup = roots, options
        self._process: subprocess.Popen[bytes] | None = None
        self._stopped = False
        self._lock = threading.Lock()

    def read(self, questions: Sequence[Question]) -> list[FileFacts]:
        """Answers the first question, and as many more as take a moment."""
        for attempt in (questions, questions[:1]):  # a file is blamed only if a new process fails on it alone
            try:
                return self._ask(attempt)
            except (OSError, EOFError, pickle.UnpicklingError):
                self.end_process()
        file = questions[0].file
        return [FileFacts([summary_of_damage(file, f"{file.path} cannot be read: the process that read it ended")])]

    def _ask(self, questions: Sequence[Question]) -> list[FileFacts]:
        with self._lock:
            if self._stopped:
                raise EOFError
            is_new = self._process is None
            process = self._process = self._process or _start()
        assert process.stdin
        assert process.stdout
        if is_new:
            pickle.dump(self._setup, process.stdin)
        pickle.dump(questions, process.stdin)
        process.stdin.flush()
        answers: list[FileFacts] = pickle.load(process.stdout)
        return answers

    def stop(self) -> None:
        """Break off the reading, for good."""
        with self._lock:
            self._stopped = True
            if self._process:
                self._process.kill()

    def end_process(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()


def _start() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        process_group=0,  # Ctrl-C is for the parent
    )


def serve() -> None:
    os.nice(NICENESS)
    gc.set_threshold(20_000)  # reading makes many objects and few cycles
    with suppress(EOFError, BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as answers:
        roots, options = pickle.load(sys.stdin.buffer)
        reader = FileReader(options)
        with only_under(roots):
            while True:
                pickle.dump(_first_answers(pickle.load(sys.stdin.buffer), reader), answers)
                answers.flush()


def _first_answers(questions: Sequence[Question], reader: FileReader) -> list[FileFacts]:
    answers, deadline = [], time.monotonic() + SECONDS_A_BATCH
    for question in questions:
        answers.append(reader.read(*question))
        if time.monotonic() > deadline:
            break
    return answers

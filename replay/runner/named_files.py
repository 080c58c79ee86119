"""The user's files that a command line names, such as an agent's script and its prompt."""

import os
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path


def named_files(command: Sequence[str] | str) -> list[Path]:
    """The absolute paths of the files that exist. A text is a line for a shell, as a check is."""
    words = _shell_words(command) if isinstance(command, str) else list(command)
    words += [inner for word in words for inner in _shell_words(word) if inner != word]  # as after `sh -c`
    names = [name for word in words for name in _names_in(word)]
    for flag, module in pairwise(words):
        if flag == "-m":
            stem = module.replace(".", "/")
            names += [f"{stem}.py", f"{stem}/__main__.py"]
    # `os.path` raises on no word, however long, and takes ".." out of a path without following links.
    return list(dict.fromkeys(Path(os.path.abspath(name)) for name in names if os.path.isfile(name)))  # noqa: PTH100, PTH113


def _names_in(word: str) -> Iterator[str]:
    """What may be a path in `FILE`, `--prompt=FILE`, `@FILE` and `FILE::test`."""
    for name in (word, word.partition("=")[2]):
        yield from (name, name.removeprefix("@"), name.partition(":")[0])


def _shell_words(line: str) -> list[str]:
    reader = shlex.shlex(line, posix=True, punctuation_chars=True)
    reader.whitespace_split = True
    try:
        return list(reader)
    except ValueError:  # a quote that is never closed, as in a task's own words
        return line.split()

"""The names of the programs that a command starts. The rest of a command may hold secrets, and is never kept."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence

from replay.model.entries import UNNAMED_PROGRAMS

SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash")
NAME = re.compile(r"[\w.+@\[-]{1,64}")
TAKES_A_LINE = re.compile(r"-[a-z]*c[a-z]*")
ASSIGNMENT = re.compile(r"\w+=")
TOKEN = re.compile(
    r"""(?P<comment>\#.*) | (?P<redirection>\d*[<>][<>&|]*) | (?P<separator>[;&|()\n])
    | (?P<word>(?:'[^']*' | "(?:\\[\s\S]|[^"\\])*+" | \\[\s\S] | [^\s;&|()<>\\])++)""",
    re.VERBOSE,
)
HIDES_COMMANDS = re.compile(r"`|[$<>]\(|<<")  # a substitution, or a text whose lines are no commands
BEFORE_A_COMMAND = ("if", "then", "elif", "else", "while", "until", "do", "!", "{", "time", "exec")
CHANGES_NOTHING = ("fi", "done", "}", "for", "cd", "export", "set", "exit", "true", "false", "test", "[", ":")


def programs_in(words: Sequence[str]) -> list[str]:
    """A command's program, or those in a shell's command line. The shell's name stands for what cannot be told."""
    program = _name_of(words[0]) or UNNAMED_PROGRAMS
    option = next((at for at, word in enumerate(words[:-1]) if TAKES_A_LINE.fullmatch(word)), None)
    if program not in SHELLS or option is None:
        return [program]
    line, *hidden = HIDES_COMMANDS.split(words[option + 1], maxsplit=1)
    names = [(_is_a_program(word) and _name_of(word)) or program for word in _command_words(line)]
    return list(dict.fromkeys([*names, program] if hidden or not names else names))


def _command_words(line: str) -> Iterator[str]:
    """The first word of each command in a shell's line."""
    expects_command, expects_file = True, False
    for token in TOKEN.finditer(line):
        if token["separator"]:
            expects_command, expects_file = True, False
        elif token["redirection"]:
            expects_file = True
        elif expects_file:
            expects_file = False
        elif expects_command and (word := token["word"]) and not (word in BEFORE_A_COMMAND or ASSIGNMENT.match(word)):
            expects_command = False
            if word not in CHANGES_NOTHING:
                yield word.strip("'\"")


def _is_a_program(word: str) -> bool:
    return "\0" not in word and shutil.which(word) is not None


def _name_of(path: str) -> str | None:
    name = os.path.basename(path)  # noqa: PTH119
    return name if NAME.fullmatch(name) else None

"""Respells errors and warnings for Python and pytest: `tools="live"` where the command line says `--tools live`.

Messages are written once, with flags. They also quote the user and the recording, whose words must stay as they are.
So a flag is respelt only outside quotes, after a word that our messages put before flags, and if the user's values and
runs do not have those words too.
"""

import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path

from replay.errors import BudgetSpent, Diverged, ReplayError, Stopped

PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
LEAD_INS = "a|add|and|as|by|check|choose|for|give|higher|in|no|of|or|out|so|the|use|what|with|without"
QUOTED = r"""(?<!\w)'(?:[^'\\\n]|\\.)*'(?!\w)|"(?:[^"\\\n]|\\.)*"|"[^"\n]*…|`[^`\n]*`"""
VALUE = (
    r"(?:recorded|dry-run|sandbox|live|skip|none|acts|quiet|[A-Z][A-Z_\d]*)(?![\w-])"
    r"|\d+(?:[./]\d+)?(?:%|=[A-Z]+)?|max-cost=[^\s]*\d|'[^\n]*?'(?!\w)(?: --(?:ignore|allow) '[^\n]*?'(?!\w))*"
)
MENTION = re.compile(
    rf"{QUOTED}|(?P<lead>^|[.:;,] |\b(?i:{LEAD_INS}) )(?P<flag>--[a-z][a-z-]*|-o)(?![\w=-])(?: (?P<value>{VALUE}))?"
    r"|(?P<command>command after --(?![\w-])|as in: -- python agent\.py)"
)
COMMAND_PHRASES = {
    "command after --": "command as command=[...]",
    "as in: -- python agent.py": 'as in: command=["python", "agent.py"]',
}
ARGUMENTS = {  # those that are not named as their flags are
    "--guard": "guards",
    "--hook": "hooks",
    "--ignore-field": "ignore_fields",
    "--model-host": "model_hosts",
    "-o": "output",
}
OTHER_ARGUMENTS = ("false_alarms",)  # of one function only, and so no field of `Options`
EDITS = ("set_result", "set_args", "say")
PLACEHOLDERS = ("DIR", "HOST", "N", "NAME", "REGEX", "TEXT", "TURN", "URL", "USD")


@contextmanager
def python_messages(*theirs: object) -> Iterator[Callable[[str], None]]:
    """Respell any error of the block, and give a function that warns at the user's line.

    `theirs` are the user's arguments and runs, in any form.
    """

    def warn(message: str) -> None:
        warnings.warn(with_argument_names(message, *theirs), stacklevel=_frames_to_the_user())

    try:
        yield warn
    except Diverged as error:
        error.reason = with_argument_names(error.reason, *theirs)
        error.args = (error.turn, error.reason)
        raise
    except BudgetSpent as error:  # the flag stands in the place of a guard's name
        error.guard, error.reason = with_argument_names(error.guard), with_argument_names(error.reason, *theirs)
        error.args = (error.turn, error.guard, error.reason)
        raise
    except Stopped:  # its reason is in a guard's own words
        raise
    except ReplayError as error:
        error.args = (with_argument_names(str(error), *theirs), *error.args[1:])
        raise


def with_argument_names(message: str, *theirs: object) -> str:
    def respelt(found: re.Match[str]) -> str:
        if not (found["flag"] or found["command"]):
            return found[0]
        words = found["command"] or found["lead"] + found["flag"]
        if any(_is_quoted_from(text, words, message) for text in _texts_in(theirs, set())):
            return found[0]
        if found["command"]:
            return COMMAND_PHRASES[words]
        argument = _as_argument(found["flag"], found["value"])
        if argument and message.startswith(" takes ", found.end()):  # a switch was given something else
            argument = argument.removesuffix("True")
        return found[0] if argument is None else found["lead"] + argument

    return MENTION.sub(respelt, message)


def _is_quoted_from(text: str, words: str, message: str) -> bool:
    if words.startswith("-"):  # the message starts with them, as it may with the name of a file
        return text != words and text.startswith(words) and message.startswith(text)
    return words in text


def _as_argument(flag: str, value: str | None) -> str | None:
    """A flag and its value as Python spells them, or None if Python has no such argument."""
    from replay.commands.options import Options

    name = ARGUMENTS.get(flag, flag[2:].replace("-", "_"))
    defaults = dict.fromkeys(OTHER_ARGUMENTS) | {option.name: option.default for option in fields(Options)}
    if name not in defaults:
        return None
    if defaults[name] is False:
        return f"{name}=True {value}" if value else f"{name}=True"
    if value is None:
        return f"{name}="
    if name in EDITS:
        place, _, text = value.partition("=")
        return f'{name}={{"{place}": {text}}}' if text else f'{name}["{place}"]'
    if name == "price" and value[0].isdigit():
        return f"price=({value.replace('/', ', ')})"
    if name == "ignore" and value.startswith("'"):  # these are quoted for a shell, and so are not escaped
        patterns = [f"r{pattern}" for pattern in value.split(" --ignore ")]
        return f"ignore={patterns[0]}" if len(patterns) == 1 else f"ignore=[{', '.join(patterns)}]"
    if name == "allow" and value.startswith("'"):
        return f"allow=[{', '.join(value.split(' --allow '))}]"
    is_bare = value in PLACEHOLDERS or value.startswith("'") or value.replace(".", "").isdecimal()
    return f"{name}={value}" if is_bare else f'{name}="{value}"'


def _texts_in(value: object, seen: set[int]) -> Iterator[str]:
    if isinstance(value, str | os.PathLike):
        yield os.fspath(value)
    elif id(value) not in seen:
        seen.add(id(value))
        parts: list[object] = []
        if isinstance(value, Mapping):
            parts = list(value.values())
        elif isinstance(value, list | tuple | set):
            parts = list(value)
        elif is_dataclass(value) and not isinstance(value, type):
            parts = [getattr(value, each.name) for each in fields(value)]
        for part in parts:
            yield from _texts_in(part, seen)


def _frames_to_the_user() -> int:
    """The `stacklevel` for the caller that points at the first line outside this package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE):
        level, frame = level + 1, frame.f_back
    return level

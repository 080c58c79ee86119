"""What good forks did in place of a recorded turn, and the edit that would try it."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from replay.cassette.paths import write_text
from replay.commands.command_lines import command_line
from replay.commands.options import CONFIDENCE, MAX_FORKS, Options
from replay.model.run import Run
from replay.model.turns import Turn
from replay.secrets.redaction import known_secrets
from replay.values import group_by

FIX_SAMPLES = 10
LONGEST_INLINE = 300


class Alternative(NamedTuple):
    """A turn that good forks made in place of the recorded one."""

    turn: Turn
    forks: list[str]  # the cassettes that have it


class Fix(NamedTuple):
    """An option of `fork`, as in --set-args 3.1={}."""

    option: str
    place: str
    text: str


def alternatives(tape: Run, number: int, good_forks: Iterable[Run]) -> list[Alternative]:
    """What good forks did at this turn, the commonest first.

    Only a fork that came to the turn by the recorded calls faced the same choice.
    """
    way_there = [_signatures(turn) for turn in tape.turns[: number - 1]]
    comparable = [
        fork
        for fork in good_forks
        if len(fork.turns) >= number and [_signatures(turn) for turn in fork.turns[: number - 1]] == way_there
    ]
    groups = group_by(comparable, lambda fork: _signatures(fork.turns[number - 1])).values()
    found = [Alternative(forks[0].turns[number - 1], [fork.source for fork in forks]) for forks in groups]
    return sorted(found, key=lambda each: -len(each.forks))


def _signatures(turn: Turn) -> tuple[str, ...]:
    return tuple(call.signature for call in turn.calls)


def fix_for(recorded: Turn, instead: Iterable[Alternative]) -> list[Fix]:
    """The edits that make the recorded turn like the first alternative that differs from it."""
    for other in (each.turn for each in instead):
        if [call.name for call in other.calls] != [call.name for call in recorded.calls]:
            return [_advice(recorded, other)]
        fixes = []
        for was, now in zip(recorded.calls, other.calls, strict=True):
            place = f"{recorded.number}.{was.position + 1}"
            if was.signature != now.signature and was.in_text:
                return [_advice(recorded, other)]
            if was.signature != now.signature:
                fixes.append(Fix("--set-args", place, json.dumps(now.args)))
            elif now.result is not None and was.result != now.result:
                fixes.append(Fix("--set-result", place, now.result))
        if fixes:
            return [fix for fix in fixes if fix.option == "--set-args"] or fixes
    return [Fix("--say", str(recorded.number), "Think again before you take the next step.")]


def _advice(recorded: Turn, other: Turn) -> Fix:
    calls = " and ".join(f"{call.name} with {json.dumps(call.args)}" for call in other.calls)
    return Fix("--say", str(recorded.number), f"Call {calls} next." if calls else "Give your answer now.")


def fix_command(path: str, options: Options, fixes: Iterable[Fix], folder: Path) -> str:
    """The experiment that tries a bisection's fix. A text that is unfit for a command line goes into the folder."""
    edits: dict[str, list[str]] = {}
    scrub = known_secrets().scrub
    for flag, place, recorded in fixes:
        text = scrub(recorded)
        # Recorded text that starts with @ must not be taken for the name of a file.
        if len(text) > LONGEST_INLINE or text.startswith("@") or not text.isprintable():
            file = folder / f"fix-{place}.txt"
            write_text(file, text, True, [])
            text = f"@{file}"
        edits.setdefault(flag, []).append(f"{place}={text}")
    options = replace(options, samples=FIX_SAMPLES, control=True, max_forks=MAX_FORKS, confidence=CONFIDENCE)
    return command_line("fork", [path], options, edits)

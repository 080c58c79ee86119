"""Puts redacted values back into a run that is about to be played or forked.

A cassette may come from a stranger, so a name in it never reads the environment. A value goes back only where the
placeholder holds its digest, which only this user can make, or where the user names the variable.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from replay.apis.providers import PROVIDERS
from replay.apis.run_builder import run_of
from replay.cassette.decode import Decoder
from replay.cassette.encode import Encoder
from replay.errors import InputError, UsageError
from replay.model.marks import Redacted, wildcard
from replay.model.run import Run, Turn
from replay.secrets.finding import parts_of
from replay.secrets.own_copies import OwnCopies
from replay.secrets.placeholders import (
    FORMAT_1,
    FORMS,
    OF_THE_RUN,
    OPENING,
    SHOWN,
    UNNAMED,
    Digests,
    Placeholder,
    Secret,
    StandIn,
    in_json,
)
from replay.secrets.roles import Role, Walk
from replay.secrets.surroundings import command_line, command_variables, env_file_variables
from replay.values import SHAPE_ERRORS, Object, plural, shape_problem

KEY_VARIABLES = {provider.key_variable for provider in PROVIDERS.values()}
MOST_WARNINGS = 10


def restored(run: Run, names: Sequence[str]) -> tuple[Run, list[str]]:
    """The run to play, and a warning for what could not be put back. `names` are the variables of `--restore`."""
    stand_ins = {str(each): each for each in run.secrets if isinstance(each, StandIn)}
    values = EnvironmentValues(names)
    held_names = {each.placeholder.name for each in stand_ins.values()}
    warnings = [
        f"--restore {name}: {run.source} has no placeholder of that name, so it restores nothing"
        for name, parts in values.named.items()
        if parts[0].name not in held_names
    ]
    secrets = {parts[0] for parts in values.named.values() if len(parts) == 1} | run.secrets
    if held_names <= {FORMAT_1, OF_THE_RUN}:
        return replace(run, secrets=frozenset(secrets)), warnings

    restorer = Restorer(values, stand_ins)
    own_copies = OwnCopies(run, {str(each): each for each in restorer.missing}, values.digests)
    restorer.found |= own_copies.values()
    run = own_copies.with_values_by_place(run)
    encoder = Encoder()
    lines = [encoder.encode(entry, number) for number, entry in enumerate(run.entries, 1)]
    warnings += unrestored(run.source, restorer.missing, _handed_over(lines, stand_ins))
    if restorer.found:
        run = _rebuilt(run, map(Walk(restorer.restore, OPENING).line, lines))
    # A set keeps the first of two equal values, and these know their names best.
    secrets = {*restorer.found.values(), *secrets, *run.secrets} - restorer.found.keys()
    return replace(run, secrets=frozenset(secrets)), warnings


class EnvironmentValues:
    """The values that the environment, the command and the project's `.env` files may give for placeholders."""

    def __init__(self, names: Sequence[str]) -> None:
        self.digests = Digests(may_create_key=False)
        given = dict(reversed(self._variables)) if names else {}
        for name in names:
            if not given.get(name, "").strip():
                problem = "it is empty" if name in given else "there is no such variable in the environment"
                raise UsageError(f"--restore {name}: {problem}")
        self.named = {name: parts_of(name, given[name]) for name in names}
        self._by_name = {(part.name, part.part): part for parts in self.named.values() for part in parts if part}
        self._by_digest: dict[str, Secret] | None = None

    @cached_property
    def _variables(self) -> list[tuple[str, str]]:
        """Of those with one name, the first is the one that an agent would get."""
        words = command_line()
        return [*command_variables(words), *os.environ.items(), *env_file_variables(words)]

    def value_for(self, placeholder: Placeholder) -> Secret | None:
        if placeholder.form not in FORMS:
            return None
        value = self._by_name.get((placeholder.name, placeholder.part)) or self.as_recorded(placeholder)
        if value and placeholder.name != UNNAMED:
            return Secret.named(value, placeholder.name, placeholder.part)
        return value

    def as_recorded(self, placeholder: Placeholder) -> Secret | None:
        if self._by_digest is None:
            parts = (part for name, value in self._variables for part in parts_of(name, value))
            self._by_digest = {Digests.of_value(self.digests.of(part)): part for part in parts if part}
        return self._by_digest.get(Digests.of_value(placeholder.digest))

    def api_keys(self) -> set[str]:
        return {value for name, value in self._variables if name in KEY_VARIABLES}


class Restorer:
    """Puts values in the place of a cassette's placeholders."""

    def __init__(self, values: EnvironmentValues, stand_ins: Mapping[str, StandIn]) -> None:
        self._values = values
        self._stand_ins = stand_ins
        self._api_keys = values.api_keys() if stand_ins else set()
        self.found = {text: value for text, each in stand_ins.items() if (value := values.value_for(each.placeholder))}

    @property
    def missing(self) -> list[StandIn]:
        return [each for text, each in self._stand_ins.items() if text not in self.found]

    def restore(self, text: str, role: Role = Role.TEXT) -> str:
        if OPENING not in text:
            return text

        def compared(found: re.Match[str]) -> str:
            # In play the agent gets a dummy in place of the API key, so that key matches anything even when restored.
            exact = found[0] in self.found and self.found[found[0]] not in self._api_keys
            if exact or found[0] not in self._stand_ins:
                return self._spelt(found[0], role)
            return wildcard(self._stand_ins[found[0]].placeholder.words)

        return Redacted.of(SHOWN.sub(lambda found: self._spelt(found[0], role), text), SHOWN.sub(compared, text))

    def _spelt(self, stand_in: str, role: Role) -> str:
        if stand_in not in self.found:
            return stand_in
        value, placeholder = self.found[stand_in], self._stand_ins[stand_in].placeholder
        # A new value may need escapes where the recorded one needed none.
        is_new = Digests.of_value(self._values.digests.of(value)) != Digests.of_value(placeholder.digest)
        if role is Role.JSON_TEXT and not placeholder.form and is_new:
            return in_json(value)
        return FORMS[placeholder.form](value)


def _rebuilt(run: Run, lines: Iterable[Object]) -> Run:
    """Decoding the lines anew links requests, and adds up streams, as reading the file did."""
    decoder = Decoder()
    try:
        rebuilt = run_of(decoder.decode(line, number) for number, line in enumerate(lines, 1))
    except SHAPE_ERRORS as error:
        raise InputError(f"{run.source} cannot be read once its values are restored: {shape_problem(error)}") from None
    turns = tuple(map(_judged_alike, rebuilt.turns, run.turns))
    return replace(run, turns=turns, actions=rebuilt.actions, entries=rebuilt.entries)


def _judged_alike(turn: Turn, before: Turn) -> Turn:
    """Keep what the run's error pattern said of each result."""
    calls = (replace(call, failed=was.failed) for call, was in zip(turn.calls, before.calls, strict=False))
    return replace(turn, calls=tuple(calls))


def _handed_over(lines: Iterable[Object], stand_ins: Mapping[str, StandIn]) -> set[str]:
    """The placeholders that the agent would be given. The others are only compared with what it sends."""
    handed: set[str] = set()

    def note(text: str, role: Role) -> str:
        handed.update(each for each in SHOWN.findall(text) if each in stand_ins)
        return text

    walk = Walk(note, OPENING)
    for line in lines:
        if line["kind"] == "call" and "turn" not in line:
            continue  # what another endpoint or a failed attempt gave is not part of the conversation
        walk.line({field: line[field] for field in ("response", "outcome", "files") if field in line})
    return handed


def unrestored(source: str, missing: Sequence[StandIn], handed_over: set[str]) -> list[str]:
    names, unnamed = set(), set()
    for stand_in in missing:
        name = stand_in.placeholder.name
        if name in (FORMAT_1, OF_THE_RUN) or (name in (UNNAMED, *KEY_VARIABLES) and stand_in not in handed_over):
            continue
        if name == UNNAMED:
            unnamed.add(stand_in.placeholder.digest)
        else:
            names.add(name)
    effect = "so a placeholder stands in for it in replies, tool results and files"
    warnings = [
        f"{source}: the redacted value of {name} was not restored, {effect}. Set {name}, and give --restore {name}"
        for name in sorted(names)[:MOST_WARNINGS]
    ]
    if len(names) > MOST_WARNINGS:
        warnings.append(f"{source}: {plural(len(names) - MOST_WARNINGS, 'more variable')} could not be restored")
    if unnamed:
        warnings.append(
            f"{source}: {plural(len(unnamed), 'redacted value')} that came from no variable could not be restored, so "
            f"the agent gets {OPENING}:{UNNAMED}]. Where it was recorded, put the value in any environment variable"
        )
    return warnings

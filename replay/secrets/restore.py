"""Finds the values that a cassette's placeholders stand for, and spells them in a text.

A cassette may come from a stranger, so a name in it never reads the environment. A value goes back only where the
placeholder holds its digest, which only this user can make, or where the user names the variable.
"""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property

from replay.apis.providers import PROVIDERS
from replay.errors import UsageError
from replay.model.marks import Redacted, wildcard
from replay.secrets.finding import parts_of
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
    ShownPlaceholder,
    in_json,
)
from replay.secrets.roles import Role
from replay.secrets.surroundings import command_line, command_variables, env_file_variables
from replay.values import plural

KEY_VARIABLES = {provider.key_variable for provider in PROVIDERS.values()}
MOST_WARNINGS = 10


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

    def __init__(self, values: EnvironmentValues, placeholders: Mapping[str, ShownPlaceholder]) -> None:
        self._values = values
        self._placeholders = placeholders
        self._api_keys = values.api_keys() if placeholders else set()
        self.found = {
            text: value for text, each in placeholders.items() if (value := values.value_for(each.placeholder))
        }

    @property
    def missing(self) -> list[ShownPlaceholder]:
        return [each for text, each in self._placeholders.items() if text not in self.found]

    def restore(self, text: str, role: Role = Role.TEXT) -> str:
        if OPENING not in text:
            return text

        def compared(found: re.Match[str]) -> str:
            # In play the agent gets a dummy in place of the API key, so that key matches anything even when restored.
            exact = found[0] in self.found and self.found[found[0]] not in self._api_keys
            if exact or found[0] not in self._placeholders:
                return self._spelt(found[0], role)
            return wildcard(self._placeholders[found[0]].placeholder.words)

        return Redacted.of(SHOWN.sub(lambda found: self._spelt(found[0], role), text), SHOWN.sub(compared, text))

    def _spelt(self, shown: str, role: Role) -> str:
        if shown not in self.found:
            return shown
        value, placeholder = self.found[shown], self._placeholders[shown].placeholder
        # A new value may need escapes where the recorded one needed none.
        is_new = Digests.of_value(self._values.digests.of(value)) != Digests.of_value(placeholder.digest)
        if role is Role.JSON_TEXT and not placeholder.form and is_new:
            return in_json(value)
        return FORMS[placeholder.form](value)


def unrestored(source: str, missing: Sequence[ShownPlaceholder], handed_over: set[str]) -> list[str]:
    names, unnamed = set(), set()
    for shown in missing:
        name = shown.placeholder.name
        if name in (FORMAT_1, OF_THE_RUN) or (name in (UNNAMED, *KEY_VARIABLES) and shown not in handed_over):
            continue
        if name == UNNAMED:
            unnamed.add(shown.placeholder.digest)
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

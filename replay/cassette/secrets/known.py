"""The secrets that a run knows of, and how they are taken out of a text."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from replay.cassette.secrets.digests import Digests
from replay.cassette.secrets.environment import bare, secrets_in, worth_hiding
from replay.cassette.secrets.placeholders import (
    FORMS,
    OF_THE_RUN,
    OPENING,
    UNNAMED,
    Placeholder,
    Secret,
    StandIn,
    escaped,
)
from replay.cassette.secrets.roles import Role, Walk, changed_bytes
from replay.cassette.secrets.shapes import shapes_in
from replay.cassette.secrets.surroundings import Variable, command_line, command_variables, env_file_variables
from replay.values import REDACTED, Json

MADE_FOR_THE_RUN = re.compile(r"(?:http://)?(?:127\.0\.0\.1|localhost):\d+/.+|replay-needs-no-key")
# What people give as the key of a server that needs none.
NO_KEY = re.compile(r"anthropic|openai|ollama|lm-?studio|llama\.?cpp|not[-_]needed|unused|placeholder", re.IGNORECASE)
COMMON_WORD = re.compile(r"[A-Za-z][a-z_]{0,15}")
RANDOM_RUN = re.compile(r"(?=[A-Za-z]{0,40}\d)[A-Za-z0-9]{16}")
WORD = re.compile(r"\S+")
SHORTEST_SHAPE = 12


class Spelling(NamedTuple):
    """One way in which a secret may appear, and the roles of the texts in which it is looked for."""

    secret: Secret | StandIn
    form: str
    roles: frozenset[Role]


class Occurrence(NamedTuple):
    start: int
    end: int
    spelling: Spelling | None = None  # None for what is known only by its shape or its place


class Secrets:
    def __init__(self, environment: Mapping[str, str], others: Iterable[Variable] = ()) -> None:
        self._spellings: dict[str, Spelling] = {}
        self._values: set[str] = set()
        self._digests = Digests(may_create_key=True)
        for secret in secrets_in([*sorted(environment.items()), *others]):
            if secret not in self._values:
                self._learn(secret)

    @property
    def count(self) -> int:
        """It grows when a secret is learned, and what was redacted before may then hold that one."""
        return len(self._values)

    def add(self, values: Iterable[str]) -> None:
        for given in values:
            if isinstance(given, Secret | StandIn):
                self._learn(given)
                continue
            value = bare(given)
            if value in self._values or OPENING in value:
                continue
            if worth_hiding(value) and not NO_KEY.fullmatch(value):
                self._learn(Secret.named(value, UNNAMED))

    def _learn(self, secret: Secret | StandIn) -> None:
        if MADE_FOR_THE_RUN.fullmatch(secret):
            secret = Secret.named(secret, OF_THE_RUN)
        roles = _roles_for(secret)
        own = {str(secret): Spelling(secret, "", roles)}
        for form, spell in FORMS.items() if isinstance(secret, Secret) else ():
            text = spell(secret)
            if worth_hiding(text):
                own.setdefault(text, Spelling(secret, form, roles))
        self._spellings = self._spellings | own  # a new dict, because another thread may be reading the old one
        self._values.add(str(secret))

    def scrub(self, text: str, role: Role = Role.TEXT) -> str:
        """For messages and other tools' files: each word of a secret becomes a plain `[REDACTED]`."""

        def hidden(secret_text: str, spelling: Spelling | None) -> str:
            return secret_text if spelling and isinstance(spelling.secret, StandIn) else WORD.sub(REDACTED, secret_text)

        return self._replaced(text, role, hidden, str)

    def scrub_bytes(self, content: bytes) -> bytes:
        """For a program's output, which need not be UTF-8."""
        return changed_bytes(content, self.scrub)

    def scrub_value(self, value: Json) -> Json:
        """Scrub an API's JSON, and leave its structure as it is."""
        return Walk(self.scrub).api(value)

    def redact(self, text: str, role: Role = Role.TEXT) -> str:
        """For a cassette: each secret becomes a placeholder from which it can be restored."""
        return self._replaced(text, role, self._placeholder, escaped)

    def _placeholder(self, text: str, spelling: Spelling | None) -> str:
        secret, form = (spelling.secret, spelling.form) if spelling else (Secret.named(text, UNNAMED), "")
        if isinstance(secret, StandIn):
            return secret.placeholder.written()
        digest = "" if secret.name == OF_THE_RUN else self._digests.of(secret)
        return Placeholder(secret.name, digest, secret.part, form, max(len(text.split()), 1)).written()

    def _replaced(
        self, text: str, role: Role, hidden: Callable[[str, Spelling | None], str], kept: Callable[[str], str]
    ) -> str:
        pieces, done = [], 0
        # The longest comes first. Of equal ones, that is the known value, since the sort is stable.
        for start, end, spelling in sorted(self._find(text, role), key=lambda found: (found.start, -found.end)):
            if start >= done:
                pieces += [kept(text[done:start]), hidden(text[start:end], spelling)]
            elif end > done:
                pieces.append(hidden(text[done:end], None))
            done = max(done, end)
        return "".join([*pieces, kept(text[done:])]) if pieces else kept(text)

    def _find(self, text: str, role: Role) -> Iterator[Occurrence]:
        if role is Role.OPAQUE:
            return
        for spelt, spelling in self._spellings.items():
            start = text.find(spelt) if role in spelling.roles else -1
            while start >= 0:
                yield Occurrence(start, start + len(spelt), spelling)
                start = text.find(spelt, start + len(spelt))
        if len(text) >= SHORTEST_SHAPE:
            yield from (Occurrence(start, end) for start, end in shapes_in(text))
        if role is Role.CREDENTIAL and (value := bare(text)) and OPENING not in value:
            start = text.rindex(value)
            yield Occurrence(start, start + len(value))


def known_secrets() -> Secrets:
    """All that this command can know: from the environment, its own arguments, and the project's `.env` files."""
    words = command_line()
    return Secrets(os.environ, [*command_variables(words), *env_file_variables(words)])


def _roles_for(secret: Secret | StandIn) -> frozenset[Role]:
    """A secret that reads like a name is not looked for among names: there it is only the same word."""
    if isinstance(secret, StandIn) or RANDOM_RUN.search(secret):
        return frozenset(Role)
    return frozenset(Role) - ({Role.NAME, Role.LABEL} if COMMON_WORD.fullmatch(secret) else {Role.NAME})

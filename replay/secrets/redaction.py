"""The secrets that a run knows of, and how they are taken out of a text."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from replay.model.patterns import lazy_regex
from replay.secrets.finding import (
    assignments_in,
    bare,
    is_sample,
    is_secret,
    names_a_secret,
    secrets_in,
    shapes_in,
    short_passwords,
    unnamed_keys,
    worth_hiding,
)
from replay.secrets.placeholders import (
    FORMS,
    OF_THE_RUN,
    OPENING,
    UNNAMED,
    Digests,
    Placeholder,
    Secret,
    ShownPlaceholder,
    escaped,
    short_placeholder,
)
from replay.secrets.roles import Role, Walk
from replay.secrets.surroundings import Variable, command_line, command_variables, env_file_variables
from replay.values import REDACTED, Json

MADE_FOR_THE_RUN = lazy_regex(
    r"(?:http://)?(?:127\.0\.0\.1|localhost):\d+/.+|replay-needs-no-key"
    r"|replay:\w+@127\.0\.0\.1:\d+|replay-certificates-\w+"
)
# What people give as the key of a server that needs none.
NO_KEY = lazy_regex(r"anthropic|openai|ollama|lm-?studio|llama\.?cpp|not[-_]needed|unused|placeholder", re.IGNORECASE)
COMMON_WORD = lazy_regex(r"[A-Za-z][a-z_]{0,15}")
RANDOM_RUN = lazy_regex(r"(?=[A-Za-z]{0,40}\d)[A-Za-z0-9]{16}")
WORD = lazy_regex(r"\S+")
SHORTEST_SHAPE = 8
LETTERS_AND_DIGITS = lazy_regex(r"[A-Za-z0-9]+")
PUNCTUATION = lazy_regex(r"[;,&|)>\]}]")
MOST_MARKS = 10
MOST_SEARCHED_FOR = 500  # spellings, each of which costs a pass over every text. Any more are looked up by a word
CUT = "…"
SHORTEST_START = 8  # of a secret that was cut off


class Spelling(NamedTuple):
    """One way in which a secret may appear, and the roles of the texts in which it is looked for."""

    secret: Secret | ShownPlaceholder
    form: str
    roles: frozenset[Role]


class Occurrence(NamedTuple):
    start: int
    end: int
    spelling: Spelling | None = None  # None for what is known only by its shape or its place


class Secrets:
    def __init__(
        self, environment: Mapping[str, str], in_command: Sequence[Variable] = (), in_files: Sequence[Variable] = ()
    ) -> None:
        self._spellings: dict[str, Spelling] = {}
        self._by_word: dict[str, Spelling] = {}
        self._values: set[str] = set()
        self._labels: dict[str, str] = {}
        self._label_counts: Counter[str] = Counter()
        self._digests = Digests(may_create_key=True)
        variables = [*sorted(environment.items()), *in_command, *in_files]
        self._short = {str(secret): secret for secret in short_passwords(variables)}
        # A stock password in a file's URL would take a word such as "postgres" out of all code and prose.
        stock = {secret for secret in secrets_in(in_files) if is_sample(secret)}
        stock -= {*secrets_in([*environment.items(), *in_command])} if stock else set()
        self.add(secret for secret in secrets_in(variables) if secret not in self._values and secret not in stock)

    @property
    def count(self) -> int:
        """It grows when a secret is learned, and what was redacted before may then hold that one."""
        return len(self._values)

    def add(self, values: Iterable[str]) -> None:
        for given in values:
            if isinstance(given, Secret | ShownPlaceholder):
                self._learn(given)
                continue
            value = bare(given)
            if value in self._values or OPENING in value:
                continue
            if worth_hiding(value) and not NO_KEY.fullmatch(value):
                self._learn(Secret.named(value, UNNAMED))

    def notice_fields(self, fields: Mapping[str, Json]) -> None:
        """Learn what an object assigns to a secret's name."""
        for name, value in fields.items():
            if isinstance(value, str) and isinstance(name, str) and names_a_secret(name):
                credential = bare(value)
                if WORD.fullmatch(credential) and is_secret(name, credential):
                    self._learn_assigned(Secret.named(credential, name))

    def _learn_assigned(self, secret: Secret) -> None:
        """A value that one text gives away may stand alone in the next."""
        if secret in self._values or secret in self._spellings or not worth_hiding(secret):
            return
        if len(self._spellings) < MOST_SEARCHED_FOR:
            self._learn(secret)
        else:
            self._by_word[max(LETTERS_AND_DIGITS.findall(secret), key=len)] = Spelling(secret, "", _roles_for(secret))
            self._values.add(str(secret))

    def _learn(self, secret: Secret | ShownPlaceholder) -> None:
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
            return (
                secret_text
                if spelling and isinstance(spelling.secret, ShownPlaceholder)
                else WORD.sub(REDACTED, secret_text)
            )

        return self.replaced(text, role, hidden)

    def label(self, text: str, role: Role = Role.TEXT) -> str:
        """For a run that is only shown: each secret reads unlike the others, so different calls stay different."""

        def hidden(secret_text: str, spelling: Spelling | None) -> str:
            if spelling and isinstance(spelling.secret, ShownPlaceholder):
                return secret_text
            value = spelling.secret if spelling else secret_text
            name = value.name if isinstance(value, Secret) else UNNAMED
            if value not in self._labels:
                self._label_counts[name] += 1
                self._labels[value] = short_placeholder(name, self._label_counts[name])
            return WORD.sub(REDACTED, secret_text).replace(REDACTED, self._labels[value], 1)

        return self.replaced(text, role, hidden)

    def scrub_value(self, value: Json) -> Json:
        """Scrub an API's JSON, and leave its structure as it is."""
        known_before = self.count
        scrubbed = Walk(self.scrub, notice=self.notice_fields).api(value)
        return scrubbed if self.count == known_before else Walk(self.scrub).api(value)

    def redact(self, text: str, role: Role = Role.TEXT) -> str:
        """For a cassette: each secret becomes a placeholder from which it can be restored."""
        return self.replaced(text, role, self.placeholder, escaped)

    def placeholder(self, text: str, spelling: Spelling | None) -> str:
        secret, form = (spelling.secret, spelling.form) if spelling else (Secret.named(text, UNNAMED), "")
        if isinstance(secret, ShownPlaceholder):
            return secret.placeholder.written()
        digest = "" if secret.name == OF_THE_RUN else self._digests.of(secret)
        return Placeholder(secret.name, digest, secret.part, form, max(len(text.split()), 1)).written()

    def replaced(
        self, text: str, role: Role, hidden: Callable[[str, Spelling | None], str], kept: Callable[[str], str] = str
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
        assigned = list(assignments_in(text, self._short)) if len(text) >= SHORTEST_SHAPE else []
        shapes = list(shapes_in(text)) if len(text) >= SHORTEST_SHAPE else []
        shape_starts = {start for start, _ in shapes}
        for name, start, end in assigned:
            if start not in shape_starts and not self._starts_with_known(text[start:end]):
                secret = self._short.get(text[start:end]) or Secret.named(text[start:end], name)
                self._learn_assigned(secret)
                yield Occurrence(start, end, self._spellings.get(secret) or Spelling(secret, "", frozenset()))
        for spelt, spelling in self._spellings.items():
            start = text.find(spelt) if role in spelling.roles else -1
            while start >= 0:
                yield Occurrence(start, start + len(spelt), spelling)
                start = text.find(spelt, start + len(spelt))
        yield from (Occurrence(start, end) for start, end in shapes)
        if self._by_word:
            yield from self._looked_up(text, role)
        if CUT in text:
            yield from self._cut_off(text, role)
        if role is Role.CREDENTIAL and (value := bare(text)) and OPENING not in value:
            start = text.rindex(value)
            yield Occurrence(start, start + len(value))

    def _starts_with_known(self, value: str) -> bool:
        """As in `PASSWORD=...;ls`, where only what is known can be restored."""
        return any(value[: mark.start()] in self._spellings for mark in islice(PUNCTUATION.finditer(value), MOST_MARKS))

    def _looked_up(self, text: str, role: Role) -> Iterator[Occurrence]:
        for word in LETTERS_AND_DIGITS.finditer(text):
            if (spelling := self._by_word.get(word[0])) and role in spelling.roles:
                start = word.start() - spelling.secret.index(word[0])
                if start >= 0 and text.startswith(spelling.secret, start):
                    yield Occurrence(start, start + len(spelling.secret), spelling)

    def _cut_off(self, text: str, role: Role) -> Iterator[Occurrence]:
        """The start of a secret, where a report has cut the text short."""
        for spelt, spelling in self._spellings.items():
            is_sought = (
                role in spelling.roles and isinstance(spelling.secret, Secret) and spelling.secret.name != OF_THE_RUN
            )
            start = text.find(spelt[:SHORTEST_START]) if is_sought and len(spelt) > SHORTEST_START else -1
            while start >= 0:
                end = text.find(CUT, start, start + len(spelt))
                if end > start and spelt.startswith(text[start:end]):
                    yield Occurrence(start, end)
                start = text.find(spelt[:SHORTEST_START], start + SHORTEST_START)


def known_secrets() -> Secrets:
    """All that this command can know: from the environment, its own arguments, and the project's `.env` files."""
    words = command_line()
    in_files = [(name, value) for name, value in env_file_variables(words) if not is_sample(value)]
    secrets = Secrets(os.environ, [*command_variables(words)], in_files)
    secrets.add(unnamed_keys(in_files))
    return secrets


def _roles_for(secret: Secret | ShownPlaceholder) -> frozenset[Role]:
    """A secret that reads like a name is not looked for among names: there it is only the same word."""
    if isinstance(secret, ShownPlaceholder) or RANDOM_RUN.search(secret):
        return frozenset(Role)
    return frozenset(Role) - ({Role.NAME, Role.LABEL} if COMMON_WORD.fullmatch(secret) else {Role.NAME})

"""From an entry to its line: encoded, rid of secrets, and with repeated texts shared."""

from collections.abc import Iterator

from replay.cassette import FORMAT
from replay.cassette.lines.encode import Encoder
from replay.cassette.lines.shared_texts import Packer
from replay.cassette.lines.snapshots import FilePacker
from replay.cassette.secrets.known import Secrets
from replay.cassette.secrets.roles import Walk
from replay.dialects import DIALECTS
from replay.dialects.credentials import credential_fields, credential_parameters, without_credentials
from replay.entries import Exchange, Response
from replay.run import Entry
from replay.values import Json, Object

STREAMED_FIELDS = ("text", "partial_json", "thinking", "content", "arguments", "delta")


class RedactedLines:
    """Makes the lines of one cassette, in order."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._encoder = Encoder()
        self._packer, self._files = Packer(), FilePacker()
        self._walk = self._new_walk()
        self._known_to_walk = secrets.count
        self._known_at_first: int | None = None

    @property
    def outdated(self) -> bool:
        """Whether a secret has been learned since the first line after the header."""
        return self._known_at_first not in (None, self._secrets.count)

    def line_for(self, entry: Entry, number: int) -> Json:
        if isinstance(entry, Exchange):
            entry = self._prepared(entry)
        redacted = self._redacted(self._encoder.encode(entry, number))
        if number == 2:
            self._known_at_first = self._known_to_walk
        start = {"format": FORMAT, "line": number} if number == 1 else {"line": number}
        return self._packer.pack(start | self._files.pack(redacted), str(number))

    def _redacted(self, record: Object) -> Object:
        """A line is walked again if it gave a secret away, which may stand earlier in it too."""
        while True:
            if self._known_to_walk != self._secrets.count:
                # A walk remembers what it made of each text.
                self._walk, self._known_to_walk = self._new_walk(), self._secrets.count
            redacted = self._walk.line(record)
            if self._known_to_walk == self._secrets.count:
                return redacted

    def _new_walk(self) -> Walk:
        return Walk(self._secrets.redact, notice=self._secrets.notice_fields)

    def _prepared(self, exchange: Exchange) -> Exchange:
        self._secrets.add(credential_parameters(exchange.path or ""))
        if exchange.reply is None:
            self._secrets.add(credential_fields(exchange.response.body))
        path = exchange.path and without_credentials(exchange.path)
        return exchange._replace(path=path, response=self._without_split_secrets(exchange))

    def _without_split_secrets(self, exchange: Exchange) -> Response:
        """A stream can spell a secret across events, where no single one shows it."""
        response = exchange.response
        if response.events is None:
            return response
        said = "".join(text for event in response.events for text in _streamed_text(event.data))
        if self._secrets.scrub(said) == said and self._secrets.scrub_value(exchange.reply) == exchange.reply:
            return response
        if exchange.reply is None:
            return response._replace(events=(), fault=response.fault or "broken")
        return response._replace(events=DIALECTS[exchange.request.api].stream.events(exchange.reply))


def _streamed_text(value: Json, name: str = "") -> Iterator[str]:
    if isinstance(value, str) and name in STREAMED_FIELDS:
        yield value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _streamed_text(item, str(key))

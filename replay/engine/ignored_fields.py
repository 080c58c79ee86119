"""`--ignore-field`: the top-level fields of a request that are not compared, in any API's spelling."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches

from replay.apis import DIALECTS, history_reader_for
from replay.errors import UsageError
from replay.model.entries import Exchange, Request
from replay.model.marks import Redacted
from replay.model.run import Run
from replay.model.turns import Setup, Turn
from replay.values import SHAPE_ERRORS, Json, Object, ProjectDefault, clip

EVERY_API = ("system", "tools", "model")
# What an API calls a field that its dialect keeps under the common name.
COMMON_NAMES = {"systeminstruction": "system", "modelid": "model"}
HISTORIES = ("messages", "input", "contents")
MODEL_IN_PATH = re.compile(r"(/(?:models?|tunedModels|endpoints|deployments)/)[^/:?]+(?::\d+)?")


def _key(name: str) -> str:
    """One spelling of a field's name. SDKs have `generation_config` where the wire has `generationConfig`."""
    key = re.sub("[_-]", "", name).lower()
    return COMMON_NAMES.get(key, key)


def _without_model(target: str) -> str:
    rest = MODEL_IN_PATH.sub(r"\1", target)
    return Redacted.of(rest, _without_model(target.pattern)) if isinstance(target, Redacted) else rest


class IgnoredFields:
    """Takes the ignored fields out of what is compared."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = tuple(names)
        self._keys = set(map(_key, self.names))
        if history := next((name for name in self.names if _key(name) in HISTORIES), None):
            raise UsageError(
                f"--ignore-field cannot take {history!r}, since a request is found in the recording by its "
                "conversation. To mask a part of that, give --ignore REGEX"
            )

    def target_of(self, request: Request) -> str:
        """A request's target as it is compared. The model in the path of a model call counts among its settings."""
        return _without_model(request.target) if request.is_model_call or "model" in self._keys else request.target

    def settings_of(self, request: Request) -> Object:
        """A request's settings without the ignored fields."""
        if not self._keys:
            return request.settings
        if request.is_model_call:
            return self._without(request.api, request.settings)
        body = request.settings["body"]
        if dialect := history_reader_for(request.target):  # as to count tokens
            with suppress(*SHAPE_ERRORS):
                settings, messages = dialect.split(body)
                body = {**self._without(dialect.name, settings), dialect.history_field: messages}
        return {**request.settings, "body": self._rest_of(body) if isinstance(body, dict) else body}

    def setup_of(self, turn: Turn) -> Setup:
        """A turn's set-up without the ignored fields."""
        setup = turn.setup or Setup()
        if not self._keys:
            return setup
        if turn.exchange:
            request = turn.exchange.sent or turn.exchange.request
            return DIALECTS[request.api].setup(self.settings_of(request))
        blanks = {part: getattr(Setup(), part) for part in EVERY_API if part in self._keys}
        return setup._replace(**blanks, options=self._rest_of(setup.options))

    def _without(self, api: str, settings: Object) -> Object:
        if "system" in self._keys:
            settings = DIALECTS[api].without_system(settings)
        if "tools" in self._keys:
            settings = DIALECTS[api].without_tools(settings)
        return self._rest_of(settings, spared="system")  # what is left there is a list of tools

    def _rest_of(self, fields: Mapping[str, Json], spared: str = "") -> Object:
        return {name: value for name, value in fields.items() if name == spared or _key(name) not in self._keys}

    def warnings(self, present: Iterable[str]) -> Iterator[str]:
        """A warning for each name that is none of the `present` fields. A project's default may be for other runs."""
        known = {_key(name): name for name in (*present, *EVERY_API)}
        for name in self.names:
            if _key(name) in known:
                continue
            near = [known[key] for key in get_close_matches(_key(name), known, n=1, cutoff=0.75)]
            if near or not isinstance(name, ProjectDefault):
                guess = f". Did you mean {clip(near[0])!r}?" if near else ""
                yield f"--ignore-field {clip(name)!r} names no top-level field of any request{guess}"


def fields_of(request: Request) -> Iterable[str]:
    """The names of a request's top-level fields."""
    fields = request.settings if request.is_model_call else request.settings["body"]
    return fields if isinstance(fields, dict) else ()


def fields_in(*runs: Run) -> set[str]:
    """The names of the top-level fields in these runs' requests, as far as a log has them."""
    recorded = {name for run in runs for each in run.all(Exchange) for name in fields_of(each.request)}
    return recorded | {name for run in runs for turn in run.turns if turn.setup for name in turn.setup.options}

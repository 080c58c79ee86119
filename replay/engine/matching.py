"""Compares a request or a tool's arguments with the recorded ones, through masks and redacted secrets.

`Playback.locate` notices a divergence with these, and `Tape.divergence` words it.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations, zip_longest
from typing import NamedTuple

from replay.apis import network_variables
from replay.apis.providers import NO_TRACES, URL_VARIABLES
from replay.engine.coding_agents import CodingAgent, coding_agents_in
from replay.engine.ignored_fields import IgnoredFields
from replay.model.entries import Request, ToolRun
from replay.model.marks import Redacted, fits, matches_recorded, with_each_word
from replay.model.patterns import users_pattern
from replay.model.run import Run
from replay.model.turns import ToolCall
from replay.values import Json, Object, dumps, unescaped

MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
LOOKS_LIKE = (
    ("a date", r"\d{4}-\d\d-\d\d"),
    ("a time", r"\d\d?:\d\d(:\d\d)?(\.\d+)?"),
    ("a date", r"\d\d?/\d\d?/\d{2,4}"),
    ("a date", rf"(\w+day,? )?(\d\d? {MONTH}|{MONTH} \d\d?),? \d{{4}}"),
    ("an id", r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"),
    ("a time", r"\b1\d{9}(\d{3}|\.\d+)?\b"),
    ("a time", r"\b\d+(\.\d+)? ?m?s\b"),
    ("an id", r"[0-9a-f]{8,}"),
    ("an id", r"\b[a-z]+[_-][A-Za-z0-9]{6,}\b"),
)
TASK_VARIABLE = "REPLAY_TASK"
# A tool that prints the environment shows what we set there. That differs in a play, and is not the agent's doing.
SET_BY_US = "|".join((r"REPLAY_\w+", *URL_VARIABLES, *NO_TRACES, *network_variables.ALL))
OUR_VARIABLES = re.compile(rf"(?:\n|\\n)(?:{SET_BY_US})=[^\n\\]*")
INDEX = re.compile(r"\[\d+\]")
LONGEST_GUESSED_AT = 20_000
LOGIN_FLAG = "oauth-"  # says how the client logged in, and play needs no login

Path = tuple[str | int, ...]
# The hook puts these beside the arguments: the classes of objects, and what tells functions of one name apart.
TYPES, ORIGIN = "(types)", "(origin)"


class Absent:
    def __repr__(self) -> str:
        return "(nothing)"


ABSENT = Absent()


class Difference(NamedTuple):
    field: str
    before: Json
    after: Json
    masked: Sequence[re.Pattern[str]] = ()  # what is no difference in them

    def past(self, pattern: re.Pattern[str], label: str) -> "Difference":
        """Texts that differ in what a pattern matches get the label there, so that it shows where else they differ."""
        if not (isinstance(self.before, str) and isinstance(self.after, str)):
            return self
        pairs = zip_longest(*([found[0] for found in pattern.finditer(side)] for side in (self.before, self.after)))
        if all(one == other or None in (one, other) for one, other in pairs):
            return self
        before, after = (pattern.sub(lambda found: found[0] and label, side) for side in (self.before, self.after))
        return self if before == after else self._replace(before=before, after=after)

    def past_masks(self, scrub: Callable[[str], str] = str) -> "Difference":
        """The difference that remains. Secrets go first, since a part of one would no longer be recognised."""
        before, after = (scrub(side) if isinstance(side, str) else side for side in (self.before, self.after))
        remaining = Difference(self.field, before, after)
        for pattern in self.masked:
            remaining = remaining.past(pattern, "<masked>")
        return remaining if remaining[1:3] != (before, after) else self

    def excerpts(self, width: int = 110, scrub: Callable[[str], str] = str) -> tuple[str, str]:
        """Both values on one line each, cut to the place where they part."""
        remaining = self.past_masks(scrub)
        recorded = remaining.before, remaining.after
        readable = [unescaped(side) if isinstance(side, str) else side for side in recorded]
        sides = recorded if readable[0] == readable[1] else readable
        before, after = (repr(side) if side is ABSENT else scrub(dumps(side)) for side in sides)
        shared = _shared_length(before, after)
        start = 0 if shared < width // 2 else shared - width // 3

        def cut(text: str) -> str:
            return "…" * bool(start) + text[start : start + width] + "…" * (len(text) > start + width)

        return cut(before), cut(after)


def _without_our_variables(text: str, task: str) -> str:
    kept = text
    if task and f"{TASK_VARIABLE}=" in text:  # only its value tells where it ends, since it may have many lines
        for spelling in (task, dumps(task)[1:-1], json.dumps(task)[1:-1]):
            kept = kept.replace(f"{TASK_VARIABLE}={spelling}", f"{TASK_VARIABLE}=")
    kept = OUR_VARIABLES.sub("", "\n" + kept)[1:]
    return Redacted.of(kept, _without_our_variables(text.pattern, task)) if isinstance(text, Redacted) else kept


class Masks:
    """What is no difference: `--ignore`, `--ignore-field`, what coding agents vary, and redacted secrets."""

    def __init__(
        self,
        patterns: Iterable[str] = (),
        task: str = "",
        agents: Sequence[CodingAgent] = (),
        fields: Iterable[str] = (),
    ) -> None:
        self.agents = agents
        self.fields = IgnoredFields(fields)
        self._ignored = list(patterns)
        self._task = task
        self._varied = {field for agent in agents for field in agent.fields}
        self._notices = [re.compile(notice) for agent in agents for notice in agent.notices]
        # An agent's come first, since they would not match a text that the user's have changed.
        self._patterns = [re.compile(text) for agent in agents for text in agent.texts]
        self._patterns += [users_pattern(pattern, "--ignore") for pattern in self._ignored]

    @property
    def is_empty(self) -> bool:
        """Whether the user has masked no text."""
        return not self._ignored

    def also(self, pattern: str) -> "Masks":
        return Masks([*self._ignored, pattern], self._task, self.agents, self.fields.names)

    def with_task(self, task: str) -> "Masks":
        """The same masks, for an agent that has this task in its environment."""
        return Masks(self._ignored, task, self.agents, self.fields.names)

    def for_runs(self, *runs: Run) -> "Masks":
        """The same masks, and those of the coding agents that made these runs."""
        return Masks(self._ignored, self._task, coding_agents_in(*runs), self.fields.names)

    def apply(self, text: str) -> str:
        """The text with what is ignored masked, and with all secrets spelt alike."""
        return self._masked(text.pattern if isinstance(text, Redacted) else text)

    def _masked(self, text: str) -> str:
        for pattern in self._patterns:
            text = pattern.sub(lambda found: "\0" if found[0] else "", text)
        return text

    def without_notices(self, messages: list[Object]) -> list[Object]:
        """A history without what a coding agent says whenever it happens, as that a background task has ended."""
        if not self._notices:
            return messages
        return [kept for message in messages if (kept := self._without_notices(message))]

    def _without_notices(self, message: Object) -> Object | None:
        content = message.get("content")
        if message.get("role") == "assistant" or not isinstance(content, str):
            return message
        rest = content
        for notice in self._notices:
            rest = notice.sub("", rest)
        if rest == content:
            return message
        return {**message, "content": rest.strip()} if rest.strip() else None

    def same_text(self, recorded: str, actual: str) -> bool:
        if matches_recorded(recorded, actual, self._masked):
            return True
        without_ours = _without_our_variables(actual, self._task)
        if without_ours == actual:
            return False
        return matches_recorded(_without_our_variables(recorded, self._task), without_ours, self._masked)

    def difference(self, recorded: Json, actual: Json, field: str = "") -> Difference | None:
        """The first place where two JSON values differ."""
        if self._varied and INDEX.sub("[]", field) in self._varied:
            return None
        if isinstance(recorded, dict) and isinstance(actual, dict):
            if recorded.keys() != actual.keys():
                recorded = self._with_keys_of(actual, recorded)
            pairs = [
                (recorded.get(name, ABSENT), actual.get(name, ABSENT), f"{field}.{name}" if field else name)
                for name in {**recorded, **actual}
            ]
        elif isinstance(recorded, list) and isinstance(actual, list):
            sides = zip_longest(recorded, actual, fillvalue=ABSENT)
            pairs = [(before, after, f"{field}[{index}]") for index, (before, after) in enumerate(sides)]
        else:
            return None if self._same_scalar(recorded, actual) else Difference(field, recorded, actual, self._patterns)
        return next(filter(None, (self.difference(*pair) for pair in pairs)), None)

    def settings_difference(self, recorded: Json, actual: Json, field: str = "") -> Difference | None:
        """The first place where settings differ, or a part of them. The order of a schema's sets is none."""
        if self.difference(recorded, actual, field) is None:
            return None
        return self.difference(with_sets_sorted(recorded), with_sets_sorted(actual), field)

    def difference_in_settings_of(self, recorded: Request, actual: Request) -> Difference | None:
        """The first place where the settings of two requests differ, outside the ignored fields."""
        if recorded.settings == actual.settings:
            return None
        return self.settings_difference(self.fields.settings_of(recorded), self.fields.settings_of(actual))

    def _with_keys_of(self, actual: Object, recorded: Object) -> Object:
        """The recorded object, with each redacted key replaced by a new one that fits it."""
        new_keys = [key for key in actual if key not in recorded]
        renamed = {}
        for key, value in recorded.items():
            candidates = new_keys if isinstance(key, Redacted) and key not in actual else []
            fitting = next((new for new in candidates if self.same_text(key, new)), None)
            if fitting is not None:
                new_keys.remove(fitting)
            renamed[key if fitting is None else fitting] = value
        return renamed

    def _same_scalar(self, recorded: Json, actual: Json) -> bool:
        if isinstance(recorded, str) and isinstance(actual, str):
            return self.same_text(recorded, actual)
        if isinstance(recorded, bool) or isinstance(actual, bool):
            return recorded is actual
        numbers = isinstance(recorded, int | float) and isinstance(actual, int | float)
        return recorded == actual or (numbers and self.same_text(dumps(recorded), dumps(actual)))

    def suggestion(self, difference: Difference) -> str | None:
        """The `--ignore` that would mend a difference, if it looks like a date, a time or an id."""
        sides = (difference.before, difference.after)
        if not all(isinstance(side, str | int | float) for side in sides):
            return None
        before, after = (self.apply(side if isinstance(side, str) else str(side)) for side in sides)
        before = with_each_word(before, after)
        start = max(_shared_length(before, after) - 200, 0)
        before, after = before[start:], after[start:]
        if max(len(before), len(after)) > LONGEST_GUESSED_AT:
            before, after = before.partition("\n")[0][:1000], after.partition("\n")[0][:1000]
        for count in (1, 2, 3):
            for chosen in combinations(LOOKS_LIKE, count):
                masks = Masks(pattern for _, pattern in chosen)
                if fits(masks.apply(before), masks.apply(after)):
                    kinds = " and ".join(dict.fromkeys(kind for kind, _ in chosen))
                    flags = " ".join(f"--ignore '{pattern}'" for _, pattern in chosen)
                    return f"It looks like {kinds}. To mask it: {flags}"
        return None


def with_sets_sorted(value: Json) -> Json:
    """Settings with each schema's `required` and `enum` in order. Each process may build them in its own."""
    if isinstance(value, list):
        return [with_sets_sorted(item) for item in value]
    if not isinstance(value, dict):
        return value
    inner = {name: with_sets_sorted(item) for name, item in value.items()}
    for key in ("required", "enum"):
        names = value.get(key)
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            inner[key] = sorted(names)
    return inner


def _shared_length(one: str, other: str) -> int:
    from rapidfuzz.distance import Prefix

    return Prefix.similarity(one, other)


# Compares the beta flags of two requests. They switch on features, and so are part of what was asked.


def beta_difference(recorded: str | None, actual: str | None, masks: Masks) -> Difference | None:
    """How two beta headers differ, but for order, spacing and flags that `--ignore` masks whole."""
    if recorded == actual:
        return None
    before, after = (_flags(header, masks) for header in (recorded, actual))
    if masks.same_text(before, after):
        return None
    return Difference("the anthropic-beta header", before or ABSENT, after or ABSENT)


def _flags(header: str | None, masks: Masks) -> str:
    flags = {flag.strip() for flag in (header or "").split(",")}
    return ",".join(sorted(flag for flag in flags if masks.apply(flag).strip("\0") and not flag.startswith(LOGIN_FLAG)))


# Compares the arguments of two runs of a hooked function.


def context_in(runs: Iterable[ToolRun]) -> set[Path]:
    """The parts of arguments that were the agent's own state in any of these runs.

    What one function changed is out of date in every later call, of any function, while tools are held.
    """
    return {tuple(path) for run in runs for path in run.context}


def argument_difference(
    recorded: ToolRun, call: ToolCall | None, actual: Json, context: set[Path], masks: Masks, ids: Sequence[str] = ()
) -> Difference | None:
    """The first place, outside `context`, where arguments differ from those of a recorded run of `call`.

    An argument that was the model's own call is never context, whatever its type. Any of `ids` stands for any other.
    """
    from_model = {name for name, value in recorded.args.items() if call and _is_the_call(value, call)}

    def compared(value: Json, path: Path) -> Json:
        def kept(step: str | int) -> bool:
            return (*path, step)[0] in from_model or (*path, step) not in context

        if isinstance(value, dict):
            return {name: compared(item, (*path, name)) for name, item in value.items() if kept(name)}
        if isinstance(value, list):
            return [compared(item, (*path, index)) for index, item in enumerate(value) if kept(index)]
        return "(the call's id)" if value in ids else value

    before, after = compared(recorded.args, ()), compared(actual, ())
    for note in (TYPES, ORIGIN):
        # An older recording has no notes, and a function may come to capture more or less.
        ours, theirs = (_table(side.pop(note, None)) for side in (before, after))
        shared = [name for name in ours if name in theirs]
        before[note], after[note] = ({name: side[name] for name in shared} for side in (ours, theirs))
    return masks.difference(before, after)


def _table(value: Json) -> Object:
    return value if isinstance(value, dict) else {}


def _is_the_call(value: Json, call: ToolCall) -> bool:
    """Its arguments, or the block of the SDK that holds them. An empty table could be anything."""
    block = list(value.values()) if isinstance(value, dict) else []
    return bool(call.args) and (value == call.args or (call.args in block and call.id in block))

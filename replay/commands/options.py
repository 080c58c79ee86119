"""The options of every command, named as the Python arguments and the flags are.

Every command loads this file, so it imports the rest of the package only where it is used.
"""

# ruff: noqa: RUF009  # `_option` makes a `field`

import math
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from replay.errors import UsageError
from replay.values import ProjectDefault

if TYPE_CHECKING:
    from replay.engine.edits import EditsLike
    from replay.engine.matching import Masks
    from replay.engine.plan import Mode, Plan, ToolMode
    from replay.guards.spec import GuardLike, Spec
    from replay.model.entries import Edit
    from replay.model.prices import Price
    from replay.model.run import Run

CONFIDENCE = 0.9
MAX_FORKS = 60
MOST_JOBS = 256
MOST_FORK_TURNS = 100_000
TOOL_MODES = ("recorded", "dry-run", "sandbox", "live", "skip")
EXPECTATIONS = ("acts", "quiet", "ends-early")
HOST = re.compile(r"(?:https?://)?(?P<host>(?:[\w*.-]+|\[[0-9a-f:.]+\])(?::\d{1,5})?)(?:/\S*)?")

PathLike = str | os.PathLike[str]
Warn = Callable[[str], object]
Reader = Callable[[Any], Any]  # from what a user gave to what is kept. Its ValueError says what the option takes


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("a text")
    return value


def _switch(value: object) -> bool:
    if value not in (True, False):
        raise ValueError("True or False")
    return bool(value)


def _path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("a path")
    return Path(value)


def _listed(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else (value,)


def _paths(value: object) -> tuple[Path, ...]:
    paths = _listed(value)
    if not all(isinstance(each, str | os.PathLike) and os.fspath(each) for each in paths):
        raise ValueError("a path, or a list of paths")
    return tuple(map(Path, paths))


def _texts(value: object) -> tuple[str, ...]:
    texts = _listed(value)
    if not all(isinstance(each, str) for each in texts):
        raise ValueError("a text, or a list of texts")
    return texts


def _field_names(value: object) -> tuple[str, ...]:
    """A text may hold several names, with commas between them. Any other stays the object that it is."""
    texts = _texts(value)
    names = [name for text in texts for name in (map(str.strip, text.split(",")) if "," in text else [text])]
    if others := [name for name in names if not re.fullmatch(r"[\w-]+", name)]:
        wanted = "a top-level field of a request, such as system, tools, model or temperature"
        raise UsageError(f"--ignore-field takes {wanted}, and not {others[0]!r:.80}")
    return tuple(names)


def _hosts(value: object) -> tuple[str, ...]:
    """Each host with its port, if it has one. A URL stands for its host."""
    found = [HOST.fullmatch(each.strip().lower()) for each in _texts(value)]
    if not all(found):
        raise ValueError("a host, such as llm.example.com, llm.example.com:8443 or *.example.com")
    return tuple(each["host"] for each in found if each)


def _command(value: object) -> tuple[str, ...]:
    try:
        words = shlex.split(value) if isinstance(value, str) else _listed(value)
    except ValueError:
        raise ValueError("a command whose quotes are closed") from None
    if not all(isinstance(word, str | os.PathLike) for word in words):
        raise ValueError("a list of words, such as ['python', 'agent.py']")
    return tuple(map(os.fspath, words))


def _guards(value: object) -> tuple["GuardLike", ...]:
    guards = _listed(value)
    if others := [each for each in guards if not isinstance(each, str)]:
        from replay.guards.base import Guard

        if not all(issubclass(each if isinstance(each, type) else type(each), Guard) for each in others):
            raise ValueError("names such as 'spiral', or subclasses of replay.Guard")
    return guards


def _edits(value: object) -> "EditsLike":
    if isinstance(value, Mapping):
        return dict(value)
    edits = _listed(value)
    if not all(isinstance(each, str) for each in edits):
        raise ValueError("a mapping from the turn or the call to its new value")
    return edits


def _price(value: object) -> "Price":
    from replay.model.prices import Price

    try:
        return Price.parse(value if isinstance(value, str) else "/".join(map(str, _listed(value))))
    except ValueError as error:
        if isinstance(value, str):
            raise UsageError(f"--price {error}") from None
        raise ValueError("dollars for a million tokens in and out, such as (3, 15)") from None


def _dollars(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ValueError("a number of dollars above 0, such as 2.50")
    return value


def _confidence(value: object) -> float:
    if not isinstance(value, float) or not 0.5 <= value < 1:
        raise ValueError("a number from 0.5 to below 1, such as 0.9")
    return value


def _error_pattern(value: object) -> str:
    from replay.model.failures import error_text_for

    return error_text_for(_text(value)).pattern


def _text_calls(value: object) -> str | None:
    from replay.apis.text_calls import checked_pattern

    return checked_pattern(_text(value))


def _whole(least: int, most: float = math.inf) -> Reader:
    def read(value: Any) -> int:
        if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value <= most:
            raise ValueError(f"a whole number from {least} {'up' if most == math.inf else f'to {most:,}'}")
        return int(value)

    return read


def _one_of(choices: Sequence[str]) -> Reader:
    def read(value: object) -> str:
        if not isinstance(value, str) or value.lower() not in choices:
            raise ValueError(f"{', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}")
        return value.lower()

    return read


def _option(read: Reader, default: object = None) -> Any:
    return field(default=default, metadata={"read": read})


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Options:
    """What the user asked for, checked. Each command reads the fields that concern it, and None means the default."""

    # How runs are read
    error_pattern: str | None = _option(_error_pattern)
    text_calls: str | None = _option(_text_calls)
    price: "Price | None" = _option(_price)
    ignore: Sequence[str] = _option(_texts, ())
    ignore_fields: Sequence[str] = _option(_field_names, ())
    restore: Sequence[str] = _option(_texts, ())
    labels: Path | None = _option(_path)
    solved: Sequence[str] = _option(_texts, ())
    unsolved: Sequence[str] = _option(_texts, ())

    # How an agent is run
    command: Sequence[str] = _option(_command, ())
    port: int | None = _option(_whole(1, 65535))
    guards: "Sequence[GuardLike]" = _option(_guards, ())
    hooks: Sequence[str] = _option(_texts, ())
    tools: "ToolMode | None" = _option(_one_of(TOOL_MODES))
    allow: Sequence[str] = _option(_texts, ())
    upstream: str | None = _option(_text)
    model_hosts: Sequence[str] = _option(_hosts, ())
    budget: float | None = _option(_dollars)
    workspace: Path | None = _option(_path)
    current: Sequence[Path] = _option(_paths, ())
    trust: bool = _option(_switch, False)
    output: Path | None = _option(_path)
    force: bool = _option(_switch, False)

    # A play
    expect: Literal["acts", "quiet", "ends-early"] | None = _option(_one_of(EXPECTATIONS))
    keep_going: bool = _option(_switch, False)
    copy: bool = _option(_switch, False)

    # What a fork changes
    at: int | None = _option(_whole(1))
    set_result: "EditsLike" = _option(_edits, ())
    set_args: "EditsLike" = _option(_edits, ())
    say: "EditsLike" = _option(_edits, ())
    append_system: str | None = _option(_text)
    model: str | None = _option(_text)
    reuse_results: bool = _option(_switch, False)

    # How forks are made and judged
    also: Sequence[Path] = _option(_paths, ())
    check: str | None = _option(_text)
    fork_turns: int | None = _option(_whole(1, MOST_FORK_TURNS))
    samples: int | None = _option(_whole(1))
    control: bool = _option(_switch, False)
    jobs: int = _option(_whole(1, MOST_JOBS), 1)
    shared_folder: bool = _option(_switch, False)
    keep_copies: bool = _option(_switch, False)

    # A bisection
    files: bool = _option(_switch, False)
    confidence: float = _option(_confidence, CONFIDENCE)
    max_forks: int = _option(_whole(0), MAX_FORKS)

    def __post_init__(self) -> None:
        for option in fields(self):
            given = getattr(self, option.name)
            if given is option.default:
                continue
            try:
                value = option.default if given is None else option.metadata["read"](given)
            except ValueError as wanted:
                raise UsageError(f"{flag_for(option.name)} takes {wanted}, and not {given!r:.80}") from None
            object.__setattr__(self, option.name, value)

    @classmethod
    def of(cls, **given: object) -> Self:
        """Options in any form that a user may give, such as `price=(3, 15)`, or one guard where a list is kept."""
        if singular := given.pop("ignore_field", None):  # as the flag is spelt
            given["ignore_fields"] = (*_listed(given.get("ignore_fields") or ()), *_listed(singular))
        if unknown := sorted(given.keys() - {option.name for option in fields(cls)}):
            raise UsageError(f"there is no option {unknown[0]!r}")
        return cls(**given)  # type: ignore[arg-type]  # `__post_init__` checks and converts them

    @property
    def error_text(self) -> re.Pattern[str]:
        """The rule for which tool results have failed."""
        from replay.model.failures import error_text_for

        return error_text_for(self.error_pattern)

    @property
    def edits(self) -> list["Edit"]:
        from replay.engine.edits import edits_in

        return list(edits_in(self.set_result, self.set_args, self.say))

    @property
    def is_experiment(self) -> bool:
        return self.samples is not None or self.control

    @property
    def guard_names(self) -> list[str]:
        """Each guard as it was written, or for a class or an object, the name of its class."""
        return [
            each if isinstance(each, str) else getattr(each, "__name__", type(each).__name__) for each in self.guards
        ]

    def specs(self) -> list["Spec"]:
        """The guards, ready to be made. A cap on cost with no price of its own counts at `price`."""
        from replay.guards.spec import specs_for

        return specs_for(self.guards, self.price)

    def load(self, source: "PathLike | Run", warn: Warn = lambda warning: None) -> "Run":
        """The run at a path, or one that is loaded already, as `error_pattern` and `text_calls` read it."""
        from replay.importers import load_run, with_calls_in_text
        from replay.model.run import Run

        if isinstance(source, Run):
            run = with_calls_in_text(source, self.text_calls) if self.text_calls else source
        elif isinstance(source, str | os.PathLike):
            run = load_run(os.fspath(source), self.text_calls)
            for warning in run.warnings:
                warn(warning)
        else:
            raise UsageError(f"give the path of a run, or a run from replay.load, and not {source!r:.80}")
        return run.with_error_text(self.error_text)

    def with_secrets(self, run: "Run", warn: Warn) -> "Run":
        """The run with its redacted values back, for an agent, a check or a live model."""
        from replay.cassette.restore import restored

        run, warnings = restored(run, self.restore)
        for warning in warnings:
            warn(warning)
        return run

    def masks(self, *runs: "Run") -> "Masks":
        """What is no difference in these runs."""
        from replay.engine.matching import Masks

        return Masks(self.ignore, fields=self.ignore_fields).for_runs(*runs)

    def _hooks_for(self, tape: "Run") -> list[str]:
        """The given hooks, and the project's unless the recording shows that they are for another agent."""
        from replay.engine.coding_agents import coding_agents_in
        from replay.engine.hooks import MCP, bare_name
        from replay.model.entries import Hook
        from replay.runner.agent_kinds import may_be_python

        own = [name for name in self.hooks if not isinstance(name, ProjectDefault)]
        if len(own) == len(self.hooks) or not tape.calls or coding_agents_in(tape):
            return own
        has_framework = any(hook.framework not in (None, MCP) for hook in tape.all(Hook))
        if has_framework or (self.command and not may_be_python(self.command)):
            return own
        # A hook with the name of a tool is taken to hold that tool, so it must be found, as one that was given must.
        tools = {call.name for call in tape.calls}
        return [str(name) if bare_name(name) in tools else name for name in self.hooks]

    def plan(self, mode: "Mode", tape: "Run | None" = None) -> "Plan":
        """What the engine is to do. Each plan gets a budget of its own."""
        from replay.engine.budget import Budget
        from replay.engine.edits import with_edits
        from replay.engine.plan import Plan

        plan = Plan(
            mode,
            tape,
            guards=self.specs(),
            hooks=self._hooks_for(tape) if tape else self.hooks,
            tools=self.tools if tape else None,
            allow=self.allow,
            masks=self.masks(tape) if tape else self.masks(),
            error_text=self.error_text,
            text_calls=self.text_calls,
            budget=None if self.budget is None else Budget(self.budget, self.price),
            keep_going=self.keep_going,
            ends_early=self.expect == "ends-early",
            copy=self.copy,
        )
        if mode != "fork":
            return plan
        plan = plan._replace(at=self.at, append_system=self.append_system, model=self.model, fork_turns=self.fork_turns)
        return with_edits(plan._replace(reuse_results=self.reuse_results), self.edits)


def flag_for(name: str) -> str:
    """How the command line spells an option."""
    return {
        "guards": "--guard",
        "hooks": "--hook",
        "ignore_fields": "--ignore-field",
        "model_hosts": "--model-host",
    }.get(name, f"--{name.replace('_', '-')}")

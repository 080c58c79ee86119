"""`Referee`, for any loop: it gives calls and results, and gets verdicts. No wire format is involved."""

import copy
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from inspect import isroutine
from typing import Any, NamedTuple

from replay.commands.python_messages import python_messages
from replay.engine.budget import ASSUMED_OUTPUT_TOKENS, limit_in_own_loop
from replay.errors import GuardError, UsageError
from replay.guards.base import NextTurn
from replay.guards.curate import Curator
from replay.guards.session import GuardSession, OnAction, advice_for, refusal_texts
from replay.guards.spec import GuardLike, specs_for
from replay.model.entries import Bound, Exchange, Request, Response, Result, SpendEstimate
from replay.model.failures import error_text_for
from replay.model.run import Action
from replay.model.turns import Place, Setup, ToolCall, Turn
from replay.model.usage import Usage
from replay.values import Json, as_text, clip, loads_or_text, utf8

CONVERSATION = 1
NO_REQUEST = Request("", "", {}, None, ())


class Ruling(NamedTuple):
    """The verdict on one call. With a `refusal`, do not run it, and give the model that text as its result."""

    call: ToolCall
    refusal: str | None = None


class Referee:
    """Judges one run. For each reply call `judge`, and then `result` for each call that ran.

    When a guard stops the run, `before_turn` and `judge` raise `Stopped` from then on. `on_action` is called with each
    action as it is taken.
    """

    def __init__(self, *guards: GuardLike, error_pattern: str | None = None, on_action: OnAction | None = None) -> None:
        if not guards:
            raise GuardError("name at least one guard, such as 'spiral'")
        self._specs = specs_for(guards)
        for spec in self._specs:
            if isinstance(spec.make(), Curator):
                raise _cannot_curate(spec.label)
        with python_messages(error_pattern):
            self._error_text = error_text_for(error_pattern)
        self._on_action = on_action
        self._begin()

    def _begin(self) -> None:
        self._session, self._lock = GuardSession(self._specs, self._on_action), threading.RLock()
        self.actions = self._session.actions
        self._estimator = _SizeEstimator() if any(spec.is_cap for spec in self._specs) else None
        self._turns = 0
        self._cleared: NextTurn | None = None  # the turn that may be made, until its reply comes
        self._prompt: str | None = None
        self._tools: dict[str, None] | None = None
        self._running: dict[Place, list[Action]] = {}  # the calls with no result yet, and what was said of their turn

    @property
    def withheld(self) -> list[str]:
        """The tools to leave out of the next model call, under `withhold=true`. A call of one is refused."""
        return self._session.withheld_next(CONVERSATION)

    @property
    def withholding_guard(self) -> str | None:
        return next((spec.label for spec in self._specs if spec.withholds), None)

    def for_new_run(self) -> "Referee":
        """A referee with the same guards and options, which remembers nothing."""
        fresh = copy.copy(self)
        fresh._begin()
        return fresh

    def before_turn(
        self, prompt: str | None = None, *, model: str = "", request: object = None, max_tokens: int | None = None
    ) -> int | None:
        """Ask whether the next model call may be made. `prompt` is what the user has said since the last one.

        The rest is for spending caps. `request` is all that the call will send, in any form: only its size counts.
        It may be a function that gives this, which is called only if there is a cap. With no `max_tokens`, the
        result is the output limit that the call must be given to stay within the caps, if it needs one.
        """
        with self._lock:
            self.raise_if_stopped()
            self._prompt = self._prompt if prompt is None else prompt
            estimate = None
            if self._estimator:
                estimate = SpendEstimate(self._estimator.bound(model, self._prompt, request, max_tokens), self._turns)
            upcoming = NextTurn(self._turns + 1, CONVERSATION, self._prompt is not None, estimate)
            for action in self._session.before_turn(upcoming):
                if action.action == "curate":
                    raise _cannot_curate(action.guard)
            self.raise_if_stopped()
            self._cleared = upcoming
            if estimate is None or max_tokens:
                return None

            def can_pay(limit: int) -> bool:
                limited = estimate._replace(bound=estimate.bound._replace(output=limit))
                return self._session.cap_stop(upcoming._replace(outlook=limited)) is None

            return limit_in_own_loop(model, can_pay)

    def judge(
        self,
        calls: Iterable[ToolCall | tuple[str, Any]] = (),
        *,
        text: str = "",
        usage: Usage | None = None,
        model: str = "",
        tools: Iterable[str] | None = None,
    ) -> list[Ruling]:
        """Judge the calls of one reply, in order. Each is a `ToolCall`, or a name and arguments (or their JSON).

        `tools` are the names of all the agent's tools, also any that is `withheld`. They hold until others are given.
        """
        names = None if tools is None else list(tools)
        if isinstance(tools, str) or not all(isinstance(name, str) for name in names or ()):
            raise UsageError(f'give tools as a list of names, such as ["read", "search"], not as {clip(repr(tools))}')
        if usage is not None and not isinstance(usage, Usage):
            raise UsageError(f"give usage as replay.Usage(input_tokens, output_tokens), not {type(usage).__name__}")
        with self._lock:
            self.raise_if_stopped()
            number = self._turns + 1
            made = tuple(_call(each, number, position) for position, each in enumerate(calls))
            self._tools = self._tools if names is None else dict.fromkeys(names)
            if made and self._tools is None and (guard := self.withholding_guard):
                raise GuardError(
                    f"guard {guard!r} must know the agent's tools: give their names, as judge(calls, tools=)"
                )
            if self._cleared is None:
                self.before_turn(model=model)
            estimate = self._cleared.outlook if self._cleared else None
            asked_for = estimate.bound.model if estimate else ""  # its price holds if the reply's model has none
            # A cap counts a turn with no usage at its bound, which it finds in the exchange.
            exchange = Exchange(NO_REQUEST, Response(), CONVERSATION, outlook=estimate) if estimate else None
            turn = Turn(number, CONVERSATION, text or "", made, self._prompt, usage, model or asked_for)
            turn = replace(turn, setup=Setup(asked_for, tools=self._tools or {}), exchange=exchange)
            self._turns, self._cleared, self._prompt = number, None, None
            if self._estimator:
                self._estimator.count(turn)
            judged = self._session.judge(turn)
            self.raise_if_stopped()
            refusals = refusal_texts(turn, judged)
            self._running |= {call.place: judged for call in made if call.position not in refusals}
            return [Ruling(call, refusals.get(call.position)) for call in made]

    def result(self, call: ToolCall, result: object, *, failed: bool = False) -> str:
        """Give the result of a ruling's call, or the exception that it raised. Gives advice for the model, or ""."""
        if isinstance(result, BaseException):
            result, failed = f"{type(result).__name__}: {result}", True
        text = as_text(plain(result))
        with self._lock:
            judged = self._running.pop(call.place, None) if isinstance(call, ToolCall) else None
            if judged is None:
                raise UsageError(f"{clip(str(call))} awaits no result: give ruling.call, once, unless it was refused")
            if self._session.stop:
                return ""
            if self._estimator:
                self._estimator.add(text)
            answered = call.answered(Result(*call.place, text, failed), self._error_text)
            return advice_for(call, [*judged, *self._session.after_call(CONVERSATION, answered)])

    def raise_if_stopped(self) -> None:
        """For the end of a loop, since a result can make a guard stop the run and `result` does not raise."""
        self._session.raise_if_stopped()


class _SizeEstimator:
    """Bounds the next call. A token is at least a byte, so its input is at most the last turn's plus the new bytes."""

    def __init__(self) -> None:
        self._tokens = self._result_bytes = self._last_request_bytes = self._request_bytes = 0
        self._longest_reply = ASSUMED_OUTPUT_TOKENS

    def bound(self, model: str, prompt: str | None, request: object, max_tokens: int | None) -> Bound:
        self._request_bytes = len(utf8(as_text(plain(request() if callable(request) else request))))
        added = max(self._request_bytes - self._last_request_bytes, self._result_bytes + len(utf8(prompt or "")))
        return Bound(model, self._tokens + added, max_tokens or self._longest_reply)

    def add(self, result: str) -> None:
        self._result_bytes += len(utf8(result))

    def count(self, turn: Turn) -> None:
        if turn.usage and turn.usage.input_tokens:
            self._tokens = turn.usage.total
            self._longest_reply = max(self._longest_reply, turn.usage.output_tokens)
        elif turn.outlook:
            self._tokens = turn.outlook.bound.input
        self._last_request_bytes, self._result_bytes = self._request_bytes, 0


def plain(value: Any) -> Json:
    """SDK objects as JSON values."""
    if isinstance(value, Mapping):
        return {name: plain(item) for name, item in value.items() if type(item).__name__ not in ("NotGiven", "Omit")}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "model_dump"):
        options = {"exclude_unset": True, "by_alias": True, "warnings": False}
        try:
            return value.model_dump(mode="json", **options)
        except (ValueError, RuntimeError):  # it holds what is no JSON, as Gemini's config holds functions
            return plain(value.model_dump(**options))
    if isroutine(value):  # a tool, in the SDKs of Gemini and Ollama
        return value.__name__
    return value if isinstance(value, str | int | float | None) else str(value)


def _call(given: object, turn: int, position: int) -> ToolCall:
    match given:
        case ToolCall():
            return replace(_call((given.name, given.args), turn, position), id=given.id)
        case (str(name), str(args)):
            return ToolCall(name, loads_or_text(args or "{}"), "", turn, position)
        case (str(name), args):
            return ToolCall(name, plain(args), "", turn, position)
    raise UsageError(f"give each call as (name, arguments) or as a replay.ToolCall, not as {clip(repr(given))}")


def _cannot_curate(label: str) -> GuardError:
    return GuardError(f"guard {label!r} rewrites the history, which only replay.Guards and the proxy can do")

"""`Guards`, for a loop on a model's SDK: it reads the SDK's own requests and replies."""

import inspect
import threading
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, overload
from weakref import WeakKeyDictionary

from replay.apis import DIALECTS
from replay.apis.base import Dialect
from replay.apis.parts import ResultEdit, text_of
from replay.apis.providers import PROVIDERS
from replay.apis.text_calls import NO_TEXT_CALLS
from replay.commands.python_messages import python_messages
from replay.engine.budget import limit_in_own_loop
from replay.engine.conversations import Conversations
from replay.engine.estimates import ANY_MODELS_OUTPUT, Demand, SpendMeter, largest_output
from replay.engine.model_history import ModelHistory, with_summary
from replay.engine.plan import Plan
from replay.engine.ports import Incoming
from replay.engine.requests import AgentRequest, OtherRequest
from replay.errors import GuardError, UsageError
from replay.guards.base import NextTurn
from replay.guards.session import GuardSession, OnAction, advice_for, refusal_texts, stop_in
from replay.guards.spec import GuardLike, specs_for
from replay.integrations.referee import plain
from replay.model.entries import Exchange, Response, Result, SpendEstimate
from replay.model.failures import error_text_for
from replay.model.run import Action
from replay.model.turns import ToolCall, Turn
from replay.values import Json, Object, as_text, canonical

CAP_SHARE = 4  # a call with no output limit gets this part of a cap's rest, so that other threads can go on
UNCOUNTED_RETRIES = 2  # as many as the SDKs make. Further ones may follow replies that the loop threw away
ONLY_FOR_OLLAMA = {"options", "think", "format", "keep_alive"}
THINKING_FIELDS = ("thinking", "additionalModelRequestFields")
BLOCK_TYPES = ("text", "image", "document", "search_result", "input_text", "input_image", "input_file")

Answers = dict[int, tuple[Json, str, bool]]  # by a call's position: its content, a note for it, and its error flag

# This thread's or task's latest request.
_asked: ContextVar[AgentRequest | None] = ContextVar("asked", default=None)


class Guards:
    """Guards for a loop around a provider's SDK. Call `prepare` before each model call, and `run_tools` after it.

    Make one for each run. Threads and tasks may share it, and then share its spending caps. `on_action` is called with
    each action as it is taken. `summarise` turns a prompt into a summary, for `curate,summarise=true`.
    """

    def __init__(
        self,
        *guards: GuardLike,
        error_pattern: str | None = None,
        on_action: OnAction | None = None,
        summarise: Callable[[str], str] | None = None,
    ) -> None:
        specs = specs_for(guards)
        self._session = GuardSession(specs, on_action)
        self.actions = self._session.actions
        self._cap = next((spec.label for spec in specs if spec.is_cap), None)
        self._summarise = summarise
        with python_messages(error_pattern):
            error_text = error_text_for(error_pattern)
        # `run_tools` answers in the API's own form, which a call in text does not have.
        self._conversations = Conversations(Plan("record", error_text=error_text, text_calls=NO_TEXT_CALLS))
        self._history, self._meter = ModelHistory(), SpendMeter(any(spec.uses_price_list for spec in specs))
        self._limits: WeakKeyDictionary[AgentRequest, int] = WeakKeyDictionary()  # the output limits that we added
        self._waiting: dict[AgentRequest, SpendEstimate] = {}  # prepared, and with no reply yet
        self._retries: Counter[int] = Counter()  # by conversation, since its last reply
        self._dialect: Dialect | None = None
        self._lock = threading.RLock()

    def prepare(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments to send for the next model call, as the guards have changed them. Raises `Stopped`."""
        request = {name: list(value) if isinstance(value, Iterator) else value for name, value in request.items()}
        with self._lock:
            asked = self._read(plain(request))
            self._before_turn(asked)
            if limit := self._limits.get(asked):
                request = asked.dialect.with_output_limit(request, limit)
            if not self._history.is_rewritten(asked.conversation):
                return dict(request)
            dialect, body, flag = asked.dialect, self._history.body_for(asked), None
            if withheld := self._session.withheld_next(asked.conversation):
                offered, (body, flag) = body, dialect.withholding(body, withheld)
                request = _with_changes(request, offered, body)
            earlier = (turn.exchange for step in asked.ancestry() for turn in step.turns if turn.exchange)
            curated, beta = dialect.after_rewrite(dialect.with_defaults(body, earlier))
        changed = {name: curated[name] for name in (dialect.history_field, *THINKING_FIELDS) if name in curated}
        if (flag or beta) and (header := PROVIDERS[dialect.provider].beta_header):
            headers = dict(request.get("extra_headers") or {})
            flags = (headers.get(header), *request.get("betas", ()), flag, beta)
            changed["extra_headers"] = headers | {header: ",".join(filter(None, flags))}
        return {**request, **changed}

    def failed(self) -> None:
        """Say that the call which this thread or task prepared last has failed, and cost nothing.

        Any other call that never reaches `run_tools` may have been paid for. It goes on counting against the caps, at
        the most that it could have cost.
        """
        with self._lock:
            if (asked := _asked.get()) in self._waiting:
                self._meter.end(self._waiting.pop(asked).bound)
                self._conversations.suspend(asked)

    @overload
    def run_tools(self, reply: Any, run_tool: Callable[[str, Any], Awaitable[Any]]) -> Awaitable[list[Any]]: ...
    @overload
    def run_tools(self, reply: Any, run_tool: Callable[[str, Any], object]) -> list[Any]: ...
    def run_tools(self, reply: Any, run_tool: Callable[[str, Any], Any]) -> list[Any] | Awaitable[list[Any]]:
        """Judge a reply's calls, run the allowed ones as `run_tool(name, args)`, and give a result for each.

        They are content blocks for Anthropic and Converse, and messages or items otherwise. With an async `run_tool`,
        await them. An exception from a tool counts as its failure, and is raised. If a guard stops the run here, the
        calls are refused and the next `prepare` raises.
        """
        message = plain(reply)
        dialect = _dialect_of_reply(message)
        with self._lock:
            self._dialect = dialect
            turn = self._answered(dialect, message, _asked.get())
            del self._retries[turn.conversation]
            judged, stop = self._session.judge(turn), self._session.stop
            if stop and stop.turn == turn.number and not stop_in(judged):  # the reply was cut
                judged = [*judged, stop]
            if self._session.withheld_next(turn.conversation):
                self._history.note_rewrite(turn.conversation)
        batch = ToolBatch(turn, judged, self._after_call, lambda answers: _results_for(dialect, message, answers))
        return batch.run_async(run_tool) if inspect.iscoroutinefunction(run_tool) else batch.run(run_tool)

    def _read(self, body: Object) -> AgentRequest:
        dialect = self._dialect or _dialect_of_request(body)
        if setting := dialect.defers_reply(body):
            raise GuardError(f"with {setting}, the guards would never see the reply")
        self._settle_unanswered(dialect, body)
        asked = self._conversations.read(dialect, Incoming(dialect.provider, "", body), keep_secret=lambda values: None)
        if isinstance(asked, OtherRequest):
            raise GuardError(f"the guards cannot read this request as {dialect.title}: {asked.problem}")
        return asked

    def _before_turn(self, asked: AgentRequest) -> None:
        estimate = self._estimate(asked, self._meter.demand(asked.dialect, asked.record, asked.previous_turn))
        turn = NextTurn(self._conversations.turns + 1, asked.conversation, asked.from_user, estimate)
        if self._session.stop is None:
            for action in self._session.before_turn(turn):
                if action.action == "curate":
                    self._history.apply(self._summarised(action))
        self._session.raise_if_stopped()
        self._meter.begin(estimate.bound)
        self._waiting[asked] = estimate
        _asked.set(asked)

    def _estimate(self, asked: AgentRequest, demand: Demand) -> SpendEstimate:
        """Under a cap, a request with no output limit gets one, unless the model's largest output can be paid for."""
        if self._cap and demand.unbounded:
            raise GuardError(f"{self._cap} cannot bound the cost of a model call with {demand.unbounded}")
        self._limits.pop(asked, None)
        if self._cap is None or demand.limit is not None:
            return self._meter.estimate(demand.bound())

        def can_pay(limit: int) -> bool:
            estimate = self._meter.estimate(demand.bound(limit))
            turn = NextTurn(self._conversations.turns + 1, asked.conversation, False, estimate)
            return self._session.cap_stop(turn) is None

        if limit := limit_in_own_loop(demand.model, can_pay, CAP_SHARE):
            self._limits[asked] = limit
        return self._meter.estimate(demand.bound(limit or largest_output(demand.model) or ANY_MODELS_OUTPUT))

    def _after_call(self, turn: Turn, call: ToolCall, result: Result) -> list[Action]:
        with self._lock:
            return self._session.after_call(turn.conversation, self._conversations.answer(result))

    def _answered(self, dialect: Dialect, reply: Object, asked: AgentRequest | None) -> Turn:
        # A task that was made for the model call alone leaves no trace in this context.
        asked = asked if asked in self._waiting else next(iter(self._waiting), None)
        if asked is None:
            raise UsageError("run_tools got a reply to a request that did not go through prepare")
        estimate = self._waiting.pop(asked)
        self._meter.end(estimate.bound)
        asked.dialect = dialect
        exchange = Exchange(asked.record, Response(), asked.conversation, reply=reply, outlook=estimate)
        turn = self._conversations.answered(asked, exchange)
        self._conversations.close(asked, reply, ())
        self._meter.count(turn)
        if self._cap and asked in self._limits and dialect.is_cut(reply):
            message = f"The reply was cut at {self._limits[asked]:,} tokens, since the request has no limit of its own."
            self._session.take([Action(turn.number, self._cap, "stop", message, turn.conversation)])
        return turn

    def _settle_unanswered(self, dialect: Dialect, body: Object) -> None:
        """Learn from a new request what became of an earlier one whose reply never came to `run_tools`."""
        history = body.get(dialect.history_field)
        if not self._waiting or not isinstance(history, list):
            return
        own = _asked.get()
        # Another thread's request may be under way still, unless this one goes on from it.
        asked = own if own in self._waiting else next((each for each in self._waiting if _extends(history, each)), None)
        if asked is None:
            return
        earlier = dialect.history(asked.body)
        if reply := _reply_to(dialect, earlier, history):
            del self._retries[asked.conversation]
            self._count_unseen(dialect, asked, [part for message in reply for part in dialect.message_parts(message)])
        elif not _tries_again(dialect, asked, history):
            self._conversations.note_unanswered(asked)
        elif self._retries[asked.conversation] < UNCOUNTED_RETRIES:
            self._retries[asked.conversation] += 1
            del self._waiting[asked]  # the meter keeps it at its bound
            self._conversations.suspend(asked)
        else:
            self._count_unseen(dialect, asked, [])

    def _count_unseen(self, dialect: Dialect, asked: AgentRequest, parts: list[Object]) -> None:
        """Count a turn whose reply is known only by these parts."""
        blank = dialect.blank_reply(as_text(asked.record.settings.get("model"))) | {"usage": None}
        self._session.judge(self._answered(dialect, dialect.with_parts(blank, parts), asked))

    def _summarised(self, action: Action) -> Action:
        if action.summary is None:
            return action
        if self._summarise is None:
            raise GuardError(f"{action.guard} needs a model: pass summarise=, a function from a prompt to a summary")
        return with_summary(action, self._summarise(self._history.summary_prompt(action, self._conversations.calls)))


def _with_changes(given: Any, before: Object, after: Object) -> dict[str, Any]:
    """The user's arguments, changed as their JSON was. What is kept stays as it is, such as a Python function."""
    own = dict(given) if isinstance(given, Mapping) else {name: value for name, value in given if value is not None}
    for name, value in after.items():
        if value == before.get(name):
            continue
        if name == "config":  # Gemini's SDK
            own[name] = _with_changes(own[name], before[name], value)
            own[name].pop("toolConfig", None)
        elif name == "tools":
            originals = {canonical(plain(tool)): tool for tool in own[name]}
            own[name] = [originals.get(canonical(tool), tool) for tool in value]
        else:
            own[name] = value
    return own


# Reading requests and replies


def _dialect_of_request(body: Object) -> Dialect:
    """A first request may fit two APIs, which then read it alike. The first reply settles it."""
    if "contents" in body:
        return DIALECTS["gemini"]
    if "modelId" in body:
        return DIALECTS["converse"]
    if "messages" not in body:
        return DIALECTS["responses"]
    tools = body.get("tools") or ()
    # Ollama's SDK also takes Python functions as tools.
    if body.keys() & ONLY_FOR_OLLAMA or not all(isinstance(tool, dict) for tool in tools):
        return DIALECTS["ollama"]
    chat = any("function" in tool for tool in tools) or "max_tokens" not in body
    return DIALECTS["chat" if chat else "anthropic"]


def _dialect_of_reply(reply: Object) -> Dialect:
    if "candidates" in reply or "promptFeedback" in reply:
        return DIALECTS["gemini"]
    if "done" in reply:
        return DIALECTS["ollama"]
    if "stopReason" in reply:
        return DIALECTS["converse"]
    if "choices" in reply:
        return DIALECTS["chat"]
    return DIALECTS["responses" if "output" in reply else "anthropic"]


def _extends(history: list[Object], earlier: AgentRequest) -> bool:
    before = earlier.dialect.history(earlier.body)
    return len(history) > len(before) and history[: len(before)] == before


def _reply_to(dialect: Dialect, earlier: list[Object], history: list[Object]) -> list[Object]:
    """The messages in a history that are the reply to an earlier one, if it has them."""
    span = next(dialect.replies_in(history), None)
    if span is None:
        return []
    if history[: len(earlier)] == earlier:
        is_new = span.start >= len(earlier)
    else:  # the agent has trimmed or rewritten what came before
        is_new = span.start >= len(earlier) or earlier[-1:] == history[span.start - 1 : span.start]
    return history[span.start : span.stop] if is_new else []


def _tries_again(dialect: Dialect, asked: AgentRequest, history: list[Object]) -> bool:
    """Whether a history with no reply to a request is still that request's conversation."""
    earlier = dialect.history(asked.body)
    if history[: len(earlier)] == earlier:
        return True
    last_reply = next(dialect.replies_in(history), None)
    return bool(
        asked.parent and last_reply and dialect.key(history[last_reply.start : last_reply.stop]) == asked.parent.key
    )


# Running the calls of one reply


class _AwaitableList(list[Any]):
    """Results that are ready. They can be awaited too, for a loop that cannot know whether any tool had to be."""

    def __await__(self) -> Generator[None, None, list[Any]]:
        yield from ()
        return self


class ToolBatch:
    """Runs the allowed calls of one reply, in order."""

    def __init__(
        self,
        turn: Turn,
        judged: list[Action],
        after_call: Callable[[Turn, ToolCall, Result], list[Action]],
        present: Callable[[Answers], list[Any]],
    ) -> None:
        refused = refusal_texts(turn, judged)
        self._answers: Answers = {at: (text, "", True) for at, text in refused.items()}
        self._left = deque(call for call in turn.calls if call.position not in refused)
        self._turn, self._judged, self._after_call, self._present = turn, judged, after_call, present

    def run(self, run_tool: Callable[[str, Any], Any]) -> list[Any] | Awaitable[list[Any]]:
        while self._left:
            with self._noting_failure() as call:
                value = run_tool(call.name, call.args)
            if inspect.isawaitable(value):
                return self.run_async(run_tool, value)
            self._take(value)
        return _AwaitableList(self._present(self._answers))

    async def run_async(self, run_tool: Callable[[str, Any], Any], begun: Awaitable[Any] | None = None) -> list[Any]:
        """`begun` is what `run_tool` has given already for the first call that is left."""
        while self._left:
            with self._noting_failure() as call:
                value, begun = begun or run_tool(call.name, call.args), None
                value = await value if inspect.isawaitable(value) else value
            self._take(value)
        return self._present(self._answers)

    @contextmanager
    def _noting_failure(self) -> Iterator[ToolCall]:
        call = self._left[0]
        try:
            yield call
        except Exception as error:
            self._after_call(self._turn, call, Result(*call.place, f"{type(error).__name__}: {error}", error=True))
            raise

    def _take(self, value: object) -> None:
        call, content = self._left.popleft(), plain(value)
        if not (isinstance(content, list) and content and all(map(_is_block, content))):
            content = as_text(content)
        actions = [*self._judged, *self._after_call(self._turn, call, Result(*call.place, text_of(content)))]
        self._answers[call.position] = (content, advice_for(call, actions), False)


def _is_block(value: Json) -> bool:
    return isinstance(value, dict) and value.get("type") in BLOCK_TYPES


def _results_for(dialect: Dialect, reply: Object, answers: Answers) -> list[Any]:
    """The results of a reply's calls, in the form that its API takes."""
    text_type = "input_text" if dialect.name == "responses" else "text"
    noted = {
        at: (ResultEdit(note=note).applied_to(content, text_type), error)
        for at, (content, note, error) in answers.items()
    }
    messages = dialect.with_results(dialect.answers(reply, noted), [])
    return list(messages[0]["content"]) if messages and dialect.name in ("anthropic", "converse") else messages

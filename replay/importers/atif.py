"""The Agent Trajectory Interchange Format. A step is meant to be a turn, but writers spread a turn over several."""

from collections.abc import Iterator, Sequence
from itertools import count

from replay.apis.parts import text_of
from replay.importers.content import Content, DamagedRun, call_part, dollars, no_model_messages, read_each, runs_of
from replay.model.builder import Draft, TurnBuilder
from replay.model.run import Run
from replay.model.turns import Part, Setup
from replay.model.usage import Usage
from replay.values import Json, Object, as_count, as_text

SOURCES = ("system", "user", "agent")
ERROR_FLAGS = ("is_error", "tool_result_is_error")  # the format has none, so writers add their own


def recognises(content: Content) -> bool:
    return content.first.keys() >= {"agent", "steps"}


def read(content: Content) -> Iterator[Run | DamagedRun]:
    def read_trajectory(trajectory: Object) -> Run:
        builder = TurnBuilder()
        _read_agent(trajectory, builder, count(1))
        return Run(builder.turns(), content.source)

    if not content.fields:
        return runs_of(content.record_word, content.records_or_errors(), read_trajectory)
    run = read_trajectory(content.fields)
    if not run.turns:
        raise no_model_messages(content.source)
    return iter([run])


def _read_agent(trajectory: Object, builder: TurnBuilder, numbers: Iterator[int]) -> None:
    """One agent's steps. A subagent's turns come after the step that refers to it, or else at the end."""
    agent = trajectory["agent"]
    tools = [tool.get("function", tool) for tool in agent.get("tool_definitions") or ()]
    setup = Setup(as_text(agent.get("model_name")), "", {as_text(tool.get("name")): tool for tool in tools})
    conversations = {"": AgentSteps(builder.for_other_agent(), next(numbers), setup)}
    unread = dict(enumerate(trajectory.get("subagent_trajectories") or (), 1))
    places = {as_text(subagent.get("trajectory_id")): place for place, subagent in unread.items()}

    def read_subagents(wanted: list[int]) -> None:
        found = [(place, unread.pop(place)) for place in wanted if place in unread]
        read_each("subagent", found, lambda subagent: _read_agent(subagent, builder, numbers))

    def read_step(step: Object) -> None:
        if step["source"] not in SOURCES:
            raise ValueError(f"the source {step['source']!r:.40} is none of {', '.join(SOURCES)}")
        if step.get("is_copied_context"):
            return
        # Harbor puts the steps of Claude Code's subagents among the others, and marks them.
        extra = step.get("extra") or {}
        thread = as_text(extra.get("agent_id") or "subagent") if extra.get("is_sidechain") else ""
        if thread not in conversations:
            conversations[thread] = AgentSteps(builder.for_other_agent(), next(numbers), setup)
        conversations[thread].read(step)
        if unread:
            refs = [ref for result in _results(step) for ref in result.get("subagent_trajectory_ref") or ()]
            read_subagents([places.get(as_text(ref.get("trajectory_id")), 0) for ref in refs])

    read_each("step", enumerate(trajectory["steps"], 1), read_step)
    read_subagents(list(unread))


class AgentSteps:
    """Takes the steps of one conversation in order."""

    def __init__(self, builder: TurnBuilder, number: int, setup: Setup) -> None:
        self._builder, self._number, self._setup = builder, number, setup
        self._turn: Draft | None = None  # the latest, until the user speaks
        self._waiting: list[str] = []  # the ids of its calls that have no result yet
        self._unanswered: set[str] = set()  # the same, for all turns

    def read(self, step: Object) -> None:
        results = _results(step)
        if step["source"] == "agent" and not self._only_answers(step, results):
            self._read_reply(step)
        elif step["source"] == "user" and not self._answers(results):
            self._builder.user(text_of(step.get("message")), self._number)
            self._turn, self._waiting = None, []
        elif step["source"] == "system":
            self._builder.aside("system", text_of(step.get("message")), self._number)
        self._read_results(step, results)

    def _answers(self, results: Sequence[Object]) -> bool:
        ids = [as_text(result.get("source_call_id")) for result in results]
        return any(call_id in self._unanswered if call_id else self._waiting for call_id in ids)

    def _only_answers(self, step: Object, results: Sequence[Object]) -> bool:
        """Whether an agent's step only brings results of earlier calls. It may repeat those calls."""
        usage, calls = _usage(step), step.get("tool_calls") or ()
        if usage and usage != (self._turn and self._turn.usage):
            return False
        ids = [as_text(call.get("tool_call_id")) for call in calls]
        return all(ids) and self._unanswered.issuperset(ids) and self._answers(results)

    def _is_same_reply(self, step: Object) -> bool:
        """Early versions of Harbor make a step of each block of Claude Code's reply, with its tokens or none."""
        is_from_claude_code = "is_sidechain" in (step.get("extra") or {}) and step.get("llm_call_count") is None
        if not is_from_claude_code or self._turn is None or self._turn.usage is None:
            return False
        usage = _usage(step)
        return usage.input_tokens == self._turn.usage.input_tokens if usage else _has_caption(step)

    def _read_reply(self, step: Object) -> None:
        is_dispatch = step.get("llm_call_count") == 0
        if not (is_dispatch or self._is_same_reply(step)):
            self._turn = self._builder.begin(as_text(step.get("model_name") or self._setup.model), self._number)
            self._turn.setup, self._waiting = self._setup, []
        if self._turn is None:
            return
        self._turn.usage = _usage(step) or self._turn.usage
        self._turn.cost = dollars((step.get("metrics") or {}).get("cost_usd")) or self._turn.cost
        said = "" if is_dispatch or _has_caption(step) else text_of(step.get("message"))
        self._builder.add(self._turn, Part(said, as_text(step.get("reasoning_content"))))
        for call in step.get("tool_calls") or ():
            call_id = as_text(call.get("tool_call_id"))
            self._builder.add(self._turn, call_part(call_id, call["function_name"], call.get("arguments")))
            self._waiting.append(call_id)
            self._unanswered.add(call_id)

    def _read_results(self, step: Object, results: Sequence[Object]) -> None:
        step_notes = (step.get("extra") or {}) if len(results) == 1 else {}
        for result in results:
            if result.get("source_call_id"):
                self._answer(as_text(result["source_call_id"]), result, step_notes)
        unnamed = [result for result in results if not result.get("source_call_id") and "content" in result]
        if not unnamed:
            return
        screen, has_calls = "\n".join(_text(result["content"]) for result in unnamed), bool(step.get("tool_calls"))
        if len(unnamed) == len(self._waiting) or (len(unnamed) < len(self._waiting) and not has_calls):
            for result in unnamed:
                self._answer(self._waiting[0], result, step_notes)
        elif self._waiting:
            # One observation for several calls, such as a terminal's screen, is how things stood after the last.
            self._answer(self._waiting[-1], {"content": screen}, step_notes)
            self._unanswered.difference_update(self._waiting)
            self._waiting.clear()
        elif step["source"] == "agent":
            self._builder.user(screen, self._number)
            self._turn = None

    def _answer(self, call_id: str, result: Object, step_notes: Object) -> None:
        notes = (result, result.get("extra") or {}, step_notes)
        failed = any(note.get(flag) is True for note in notes for flag in ERROR_FLAGS)
        self._builder.result(call_id, _text(result.get("content")), failed)
        self._unanswered.discard(call_id)
        if call_id in self._waiting:
            self._waiting.remove(call_id)


def _results(step: Object) -> Sequence[Object]:
    return (step.get("observation") or {}).get("results") or ()


def _has_caption(step: Object) -> bool:
    """Whether the step's message is what Harbor writes for a call that came with no text."""
    calls = step.get("tool_calls") or ()
    return any(step.get("message") == f"Executed {call['function_name']} {call.get('tool_call_id')}" for call in calls)


def _text(content: Json) -> str:
    """Some writers store a tool's value as it is."""
    is_parts = isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content)
    return text_of(content) if is_parts else as_text(content)


def _usage(step: Object) -> Usage | None:
    metrics = step.get("metrics") or {}
    sent, received, cached = (as_count(metrics.get(f"{name}_tokens")) for name in ("prompt", "completion", "cached"))
    return Usage(sent, received, min(cached, sent)) if sent or received else None

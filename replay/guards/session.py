"""The guards of one run, and the order in which they are asked. Every host of guards goes through here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from replay.errors import GuardError, ReplayError, Stopped
from replay.guards.base import Advise, Curate, Guard, NextTurn, Refuse, Stop, advice_text
from replay.guards.refusals import dead_end_text, offered_in, refusal_text
from replay.guards.spec import BUILT_IN, Spec, crash_report
from replay.guards.withholding import Toolbox
from replay.model.run import Action, Kind, Moment
from replay.model.turns import ToolCall, Turn

REFUSED_TURNS_BEFORE_STOP = 3
KINDS: dict[type, Kind] = {Advise: "advise", Refuse: "refuse", Stop: "stop", Curate: "curate"}
ALLOWED: dict[str, tuple[type, ...]] = {
    "before_turn": (Stop, Curate),
    "after_turn": (),
    "before_call": (Advise, Refuse, Stop),
    "after_call": (Advise, Stop),
}

OnAction = Callable[[Action], object]


@dataclass
class GuardMemory:
    """All that a session must carry from one process to the next. Guards are in the order of their specs."""

    shared: dict[int, Guard]
    by_conversation: dict[int, list[Guard]] = field(default_factory=dict)
    refused_turns: dict[int, int] = field(default_factory=dict)  # by conversation: wholly refused turns in a row
    with_calls: set[int] = field(default_factory=set)  # the conversations in which a call has been judged
    retired: set[str] = field(default_factory=set)  # the labels of guards that are asked no more
    toolboxes: dict[int, Toolbox] = field(default_factory=dict)  # by conversation
    stop: Action | None = None


class GuardSession:
    """Asks the guards of one run, and gives their verdicts as actions.

    A turn has three steps: `before_turn`, `judge` for the reply, and `after_call` for each result. The session knows
    nothing of where turns come from, so a recording, the proxy and the user's own loop all decide alike.
    """

    def __init__(self, specs: Sequence[Spec], on_action: OnAction | None = None, *, past_stops: bool = False) -> None:
        """With `past_stops`, the run goes on after a stop, as a recording does. Only that guard is asked no more."""
        self.memory = GuardMemory({at: spec.make() for at, spec in enumerate(specs) if spec.shared})
        self.actions: list[Action] = []
        self._specs, self._on_action, self._past_stops = specs, on_action, past_stops

    @property
    def stop(self) -> Action | None:
        """The first stop of the run."""
        return self.memory.stop

    def raise_if_stopped(self) -> None:
        if stop := self.stop:
            raise Stopped(stop.turn, stop.guard, stop.message)

    def before_turn(self, turn: NextTurn, *, caps: bool = True) -> list[Action]:
        """Let the guards stop or curate the next turn. The spending caps come last.

        A host that works out a call's cost only after curating leaves out the `caps`, and then asks `cap_stop`.
        """
        if turn.from_user:
            self._reset(turn.conversation)
        actions = list(self._verdicts_before(turn, caps=False))
        if caps and (self._past_stops or not stop_in(actions)):
            actions += self._verdicts_before(turn, caps=True)
        stop = None if self._past_stops else stop_in(actions)
        return self.take([stop] if stop else actions)

    def cap_stop(self, turn: NextTurn) -> Action | None:
        """The stop that a spending cap would make before this turn. Nothing is noted, so it may be asked often."""
        return stop_in(list(self._verdicts_before(turn, caps=True)))

    def judge(self, turn: Turn) -> list[Action]:
        """Show the guards a reply, and judge its calls in order."""
        self._verdicts_on("after_turn", turn, turn.number, turn.conversation)
        toolbox = self._toolbox(turn.conversation)
        toolbox.begin_turn(offered_in(turn) if turn.calls else None)
        actions: list[Action] = []
        for call in turn.calls:
            self.memory.with_calls.add(turn.conversation)
            actions += self._judge_call(turn.conversation, call)
            if actions and actions[-1].action == "stop":
                return self.take(_without_withholding(actions))
        refusals, counts = refusals_in(actions), self.memory.refused_turns
        wholly_refused = bool(refusals) and len(refusals) == len(turn.calls)
        counts[turn.conversation] = counts.get(turn.conversation, 0) + 1 if wholly_refused else 0
        toolbox.had_chance &= wholly_refused
        if counts[turn.conversation] >= REFUSED_TURNS_BEFORE_STOP and (toolbox.had_chance or not toolbox.due):
            actions = _without_withholding(actions)
            message = f"Every call of the last {counts[turn.conversation]} turns was refused."
            actions.append(Action(turn.number, refusals[0].guard, "stop", message, turn.conversation))
        return self.take(actions)

    def judge_another(self, conversation: int, call: ToolCall) -> list[Action]:
        """Judge a further call of the last turn, for a host that shows a reply's calls one at a time."""
        actions = self._judge_call(conversation, call)
        if not refusals_in(actions):
            self.memory.refused_turns[conversation] = 0
        return self.take(actions)

    def after_call(self, conversation: int, call: ToolCall) -> list[Action]:
        """Show the guards a call that has its result."""
        if call.in_text and conversation not in self.memory.with_calls:
            # Only its result showed it to be a call. That is too late for a verdict, but guards must count it.
            self.memory.with_calls.add(conversation)
            self._verdicts_on("before_call", call, call.turn, conversation)
        self._toolbox(conversation).note_result(call)
        return self.take(self._verdicts_on("after_call", call, call.turn, conversation))

    def recorded_turn(self, upcoming: NextTurn, turn: Turn) -> Iterator[Action]:
        """All three steps, for a turn whose results are known. The guards see no result of a refused call."""
        yield from self.before_turn(upcoming)
        judged = self.judge(turn)
        yield from judged
        refused = refusals_in(judged)
        for call in turn.calls:
            if call.result is not None and call.delivered and not call.refused and call.position not in refused:
                yield from self.after_call(turn.conversation, call)

    def take(self, actions: list[Action]) -> list[Action]:
        """Note actions as taken. Each step does so itself, and a host may add a stop of its own."""
        for action in actions:
            self.actions.append(action)
            if action.action == "stop":
                self.memory.stop = self.memory.stop or action
                if self._past_stops:
                    self.memory.retired.add(action.guard)
        if self._on_action:  # last, so that a stop holds even if the callback raises
            for action in actions:
                self._on_action(action)
        return actions

    def withheld_next(self, conversation: int) -> list[str]:
        """The tools that the model must not call in a conversation's next turn."""
        return list(self._toolbox(conversation).due)

    def _toolbox(self, conversation: int) -> Toolbox:
        return self.memory.toolboxes.setdefault(conversation, Toolbox())

    def _judge_call(self, conversation: int, call: ToolCall) -> list[Action]:
        actions, toolbox = self._verdicts_on("before_call", call, call.turn, conversation), self._toolbox(conversation)
        refusers = [action.guard for action in actions if action.acts]

        def action_of(guard: str, kind: Kind, message: str) -> Action:
            return Action(call.turn, guard, kind, message, conversation, call=call.position)

        if not refusers and call.name in toolbox.withheld:  # a server may let the model call what it was not offered
            return [
                *actions,
                action_of(toolbox.withheld[call.name], "refuse", f"{call.name} is withheld in this turn."),
            ]
        if not refusers:
            toolbox.note_allowed(call)
        elif any(action.acts and action.told is None for action in actions):
            actions = [
                replace(action, told=None) for action in actions
            ]  # one guard's way round would undo another's no
        guard = next((spec.label for spec in self._specs if spec.withholds and spec.label in refusers), None)
        if guard and not stop_in(actions) and toolbox.withholds_after(call, guard):
            actions.append(action_of(guard, "withhold", f"{call.name} cannot be called in the next turn."))
        return actions

    def _reset(self, conversation: int) -> None:
        guards = self._guards_of(conversation)
        for at, spec in enumerate(self._specs):
            if spec.reset_on_user:
                guards[at] = spec.make()
                self.memory.refused_turns[conversation] = 0
                self._toolbox(conversation).refused_in.clear()

    def _guards_of(self, conversation: int) -> list[Guard]:
        memory = self.memory
        if conversation not in memory.by_conversation:
            memory.by_conversation[conversation] = [
                memory.shared[at] if spec.shared else spec.make() for at, spec in enumerate(self._specs)
            ]
        return memory.by_conversation[conversation]

    def _verdicts_before(self, turn: NextTurn, caps: bool) -> Iterator[Action]:
        """What the spending caps say of the next turn, or else what the other guards say."""
        for spec, guard in zip(self._specs, self._guards_of(turn.conversation), strict=True):
            if spec.is_cap != caps:
                continue
            if action := self._ask(spec, guard, "before_turn", turn, turn.number, turn.conversation):
                yield action
                if action.action == "stop" and not self._past_stops:
                    return

    def _verdicts_on(self, method: str, subject: Turn | ToolCall, turn: int, conversation: int) -> list[Action]:
        actions = []
        for spec, guard in zip(self._specs, self._guards_of(conversation), strict=True):
            if action := self._ask(spec, guard, method, subject, turn, conversation):
                actions.append(action)
                if action.action == "stop":
                    break
        return actions

    def _ask(
        self, spec: Spec, guard: Guard, method: str, subject: NextTurn | Turn | ToolCall, turn: int, conversation: int
    ) -> Action | None:
        call = subject if isinstance(subject, ToolCall) else None
        if (call and call.name in spec.exempt) or spec.label in self.memory.retired:
            return None
        try:
            verdict = getattr(guard, method)(subject)
        except ReplayError:
            raise
        except Exception as error:
            raise GuardError(f"guard {spec.label!r} crashed at turn {turn}: {crash_report(error)}") from error
        if verdict is None:
            return None
        if type(verdict) not in ALLOWED[method]:
            allowed = " or ".join([*(kind.__name__ for kind in ALLOWED[method]), "None"])
            raise GuardError(f"guard {spec.label!r}: {method} returned {verdict!r}, but may only return {allowed}")
        edits, summary = (dict(verdict.edits), verdict.summary) if isinstance(verdict, Curate) else ({}, None)
        where = (conversation, cast(Moment, method), call.position if call else None)
        message, told = str(verdict.message), None
        if call and isinstance(verdict, Refuse):
            toolbox = self._toolbox(conversation)
            if verdict.dead_end:
                told = dead_end_text(message, call.name, toolbox.suggestible, toolbox.has_other_uses(call))
            elif type(guard) not in BUILT_IN.values():
                toolbox.forbidden.add(call.name)
        return Action(turn, spec.label, KINDS[type(verdict)], message, *where, edits, summary, told=told)


def _without_withholding(actions: list[Action]) -> list[Action]:
    """For a turn that has no next one."""
    return [action for action in actions if action.action != "withhold"]


def text_for(objection: Action) -> str:
    """What the model gets as the result of a call that a refusal or a stop keeps from running."""
    return objection.told or refusal_text(objection.message)


def refusals_in(actions: Sequence[Action]) -> dict[int, Action]:
    """The first refusal of each refused call, by the call's position."""
    return {each.call: each for each in reversed(actions) if each.action == "refuse" and each.call is not None}


def stop_in(actions: Sequence[Action]) -> Action | None:
    return next((action for action in actions if action.action == "stop"), None)


def refusal_texts(turn: Turn, judged: Sequence[Action]) -> dict[int, str]:
    """By position, what the model gets for each call that must not run. After a stop, none may."""
    refusals, stop = refusals_in(judged), stop_in(judged)
    reasons = {call.position: refusals.get(call.position, stop) for call in turn.calls}
    return {position: text_for(action) for position, action in reasons.items() if action}


def advice_for(call: ToolCall, actions: Sequence[Action]) -> str:
    """The notes to add to a call's result, or an empty text."""
    notes = (each.message for each in actions if each.action == "advise" and each.call == call.position)
    return "\n".join(map(advice_text, notes))

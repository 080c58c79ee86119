"""What an agent would do again if it were given a recording's turns. It is worked out before the agent starts."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from replay.apis.text_calls import NO_TEXT_CALLS, may_act_unseen
from replay.engine.hooks import bare_name, function_for, given_names, has_framework, recorded_hooks
from replay.engine.plan import Plan, first_seen_turn
from replay.engine.recorded_tools import dispatches
from replay.engine.relay import ANSWER_TOOLS
from replay.engine.started_programs import unseen_programs, was_watched
from replay.model.entries import Ending, Hook, Programs, ToolRun
from replay.model.run import FINAL_CALL, Run
from replay.model.turns import ToolCall, Turn
from replay.values import clip, plural

# How frameworks answer a call that they do not dispatch: its arguments are bad, it was denied, or it came too late.
TURNED_DOWN = re.compile(
    r"Fix the errors and try again|Please fix (?:the error and try again|your mistakes)|Tool not executed"
    r"|Output tool not used|Final result processed|Multiple handoffs detected|Tool call limit exceeded"
    r"|The tool call was denied|Tool execution was not approved|User rejected the tool call"
)


class Unheld(NamedTuple):
    """What is neither held nor allowed. It is false if the agent can do nothing again for certain."""

    tools: Mapping[str, int] = {}  # with the number of calls of each
    programs: Sequence[str] = ()  # that the agent started with no call
    acts_on_text: bool = False  # the agent may act on replies in which no call was recognised
    unproven: Mapping[str, int] = {}  # tools that only a hook which the recording lacks may hold

    def __bool__(self) -> bool:
        return bool(self.tools or self.programs or self.acts_on_text)

    def __str__(self) -> str:
        named = [f"{clip(name)} ({plural(count, 'call')})" for name, count in {**self.tools, **self.unproven}.items()]
        named += [f"the program {clip(name)}" for name in self.programs]
        return ", ".join([*named, "whatever the agent does with the model's text"] if self.acts_on_text else named)


def unheld(plan: Plan) -> Unheld:
    """The tools and programs of the replayed turns that would run for real, though the user has not said they may."""
    tape = plan.tape
    if tape is None or plan.lets_tools_run:
        return Unheld()
    turns = _replayed_turns(plan, tape)
    calls = [call for call in unheld_calls(plan) if call.name not in plan.allow]
    tools = Counter(call.name for call in calls)
    tools.update(name for name in _unheld_local_calls(plan, tape, turns) if name not in plan.allow)
    started = unseen_programs(tape, _turns_with_no_call_known(plan, turns))
    programs = [name for name in started if name not in plan.allow]
    if _has_new_hook(plan, tape):
        unproven = Counter(call.name for call in calls)
        return Unheld(tools - unproven, programs, unproven=unproven)
    return Unheld(tools, programs, bool(turns) and _may_act_on_text(plan, tape))


def turns_acted_on_unseen(plan: Plan) -> set[int]:
    """The turns with no call after which the agent started programs, or may have. What it said next is their result."""
    tape = plan.tape
    if tape is None:
        return set()
    with_no_call = {turn.number for turn in tape.turns if not turn.calls}
    return with_no_call if _may_act_on_text(plan, tape) else with_no_call & {each.turn for each in tape.all(Programs)}


def own_acts_warning(plan: Plan) -> str | None:
    """For what reads as plain chat, where the agent may yet act on the replies inside its own process."""
    tape = plan.tape
    if tape is None or plan.lets_tools_run or plan.sandboxed or tape.first(Programs):
        return None
    if not _looks_like_acting(plan, tape):
        return None
    return (
        "The recording has no tool call and no program, so if the agent itself acts on the model's text, it did so "
        "again. Say what a call looks like with --text-calls REGEX, or that there are none with --text-calls none."
    )


def known_to(tape: Run, names: Sequence[str]) -> tuple[str, ...]:
    """Those of the names that are a tool or a program of the recording."""
    if not names:
        return ()
    known = _tool_names(tape) | {name for each in tape.all(Programs) for name in each.names}
    return tuple(name for name in names if name in known)


def unheld_calls(plan: Plan) -> list[ToolCall]:
    """The calls that the agent gets again, and that no hook is known to hold. Allowed ones are among them."""
    tape = plan.tape
    if tape is None or plan.lets_tools_run:
        return []
    hooks = {hook.function: hook for hook in recorded_hooks(plan)}
    places, names = set(), {bare_name(name) for name in given_names(plan)}
    # A framework's handoffs and final answers have no run, yet each has passed its dispatch point.
    names |= {hook.function.removesuffix(function_for("", hook.framework)) for hook in hooks.values() if hook.framework}
    for run in tape.all(ToolRun):
        if run.function in hooks and run.turn is not None and run.call is not None:
            call = tape.turns[run.turn - 1].calls[run.call]
            places.add(call.place)
            if _takes_every_call_of(run, call):
                names.add(call.name)
    in_framework = has_framework(plan)
    return [
        call
        for turn in _replayed_turns(plan, tape)
        for call in _handed_over(plan, tape, turn)
        if call.place not in places and call.name not in names and _needs_a_tool(turn, call, in_framework)
    ]


def _replayed_turns(plan: Plan, tape: Run) -> Sequence[Turn]:
    if plan.reuse_results:
        return tape.turns  # a live turn may repeat any call
    first_live = plan.fork_turn() or len(tape.turns) + 1
    return tape.turns[first_seen_turn(plan) - 1 : first_live - 1]


def _unheld_local_calls(plan: Plan, tape: Run, turns: Sequence[Turn]) -> list[str]:
    """The calls of tools that the provider defines and the agent runs. Their hooked runs belong to no call."""
    hooked = {hook.function for hook in recorded_hooks(plan)}
    runs = sum(run.function in hooked and run.call is None for run in tape.all(ToolRun))
    answered = sum(call.runs_locally for turn in tape.turns[:-1] for call in turn.server_calls)
    if runs and runs >= answered:
        return []
    return [call.name for turn in turns for call in turn.server_calls if call.runs_locally]


def _turns_with_no_call_known(plan: Plan, turns: Sequence[Turn]) -> set[int]:
    """A pattern that is given now may show which calls started the programs that were noted."""
    return {turn.number for turn in turns if not (plan.text_calls and any(call.in_text for call in turn.calls))}


def _may_act_on_text(plan: Plan, tape: Run) -> bool:
    """Whether a recording that cannot name the programs which its agent started looks as if there were some."""
    return not was_watched(tape) and _looks_like_acting(plan, tape)


def _looks_like_acting(plan: Plan, tape: Run) -> bool:
    is_explained = plan.call_pattern() == NO_TEXT_CALLS or given_names(plan) or recorded_hooks(plan)
    return not is_explained and may_act_unseen(tape)


def _handed_over(plan: Plan, tape: Run, turn: Turn) -> Iterator[ToolCall]:
    """The turn's recorded calls that reach the agent. Other guards may let one pass that was kept from it."""
    is_kept_back = not (plan.keep_going and plan.guards)
    stop = tape.stop
    was_stopped = stop is not None and (stop.turn, stop.moment) == (turn.number, "before_call")
    if is_kept_back and (was_stopped or turn.number in (tape.first(Ending) or Ending("")).paused):
        return
    for call in turn.calls:
        if call.place not in plan.new_calls and not (call.refused and is_kept_back):
            yield call


def _takes_every_call_of(run: ToolRun, call: ToolCall) -> bool:
    """Whether a function stands for the call's whole tool, so that a call which never reached it was turned down."""
    return bare_name(run.function) == call.name or dispatches(run.args, call)


def _needs_a_tool(turn: Turn, call: ToolCall, in_framework: bool) -> bool:
    if turn.exchange is None:  # a log may lack a result or a tool's definition by chance
        return call.result is not None or not call.name.startswith(ANSWER_TOOLS)
    if call.result is None:
        # A framework's hook would have seen the call run. Any other agent may have run it and told nobody.
        return not (in_framework or FINAL_CALL.search(call.signature))
    offered = turn.setup.tools if turn.setup and not call.in_text else {}
    is_made_up = bool(offered) and call.name not in offered
    if in_framework:
        return not (is_made_up or TURNED_DOWN.search(call.result))
    return not (is_made_up and call.went_wrong)


def _has_new_hook(plan: Plan, tape: Run) -> bool:
    """Whether the agent is said to have a hook that the recording lacks, and that is not named after one tool."""
    known = {hook.name for hook in tape.all(Hook)}
    tools = _tool_names(tape)
    if given_names(plan):
        return any(name not in known and bare_name(name) not in tools for name in given_names(plan))
    return plan.tools is not None and not recorded_hooks(plan)  # an explicit mode says that it has @replay.tool


def _tool_names(tape: Run) -> set[str]:
    """The tools that the model called or was offered."""
    offered = {name for turn in tape.turns if turn.setup for name in turn.setup.tools}
    return (
        offered | {call.name for turn in tape.turns for call in turn.server_calls} | {call.name for call in tape.calls}
    )

"""Forks with no command: a tape from whatever the file holds, and an agent of our own to follow it."""

from replay.dialects import DIALECTS
from replay.engine.outcome import Outcome
from replay.engine.plan import Plan
from replay.engine.ports import Interrupted
from replay.entries import Exchange
from replay.errors import UsageError
from replay.launch.builtin.agent import Agent
from replay.launch.builtin.client import Client, check_route
from replay.launch.builtin.log_tape import LacksError, tape_of
from replay.launch.live_run import LiveRun, Setting
from replay.launch.process.signals import Interruption
from replay.run import Run, ToolCall

__all__ = ["forkable", "run_builtin"]


def forkable(plan: Plan) -> tuple[Plan, list[str]]:
    """The plan with a tape that the built-in agent can follow, and where that tape is not as the run was."""
    run = plan.tape
    assert run is not None
    if plan.at is None and not plan.guards and not plan.has_changes:
        raise UsageError(
            "with no command nothing can differ, so give an edit, or --at, --guard, --append-system or --model"
        )
    try:
        tape, gaps = (run, []) if run.first(Exchange) else tape_of(run, plan.model, plan.text_calls)
        _check(tape)
    except LacksError as error:
        raise UsageError(f"{run.source} cannot be forked without its agent: {error}") from None
    _check_new_calls(plan, tape)
    return plan._replace(tape=tape), [f"{run.source} {gap}" for gap in gaps]


def _model_calls(tape: Run) -> list[Exchange]:
    return [each for each in tape.all(Exchange) if each.request.is_model_call]


def _check(tape: Run) -> None:
    requests = [each.request for each in _model_calls(tape)]
    if not requests:
        raise LacksError("it has no model call")
    if any(DIALECTS[request.api].names_mcp_servers(request.settings) for request in requests):
        raise LacksError("it names MCP servers, whose tools the provider would run")


def _check_new_calls(plan: Plan, tape: Run) -> None:
    known = {call.signature for call in tape.calls if call.result is not None and not call.refused}
    given = {edit.place for edit in plan.edits if edit.change == "result"}
    for edit in plan.edits:
        if edit.change == "args" and edit.place not in given:
            call = ToolCall(tape.turns[edit.turn - 1].calls[edit.call or 0].name, edit.args)
            if call.signature not in known:
                raise UsageError(
                    f"--set-args {edit.place}: with no command no tool runs, and the recording has no result for "
                    f"{call}. Give the agent's command after --, or the result with --set-result {edit.place}=TEXT"
                )


def run_builtin(plan: Plan, setting: Setting) -> Outcome:
    assert plan.tape is not None
    for exchange in _model_calls(plan.tape):
        check_route(exchange, setting.upstreams, plan.tape.source)
    run = LiveRun(plan, setting, has_files=False)
    run.engine.hooks.unattended += 1
    run.start()
    interruption = setting.interruption or Interruption()
    try:
        with (
            Client(run.urls, may_pause=setting.pause is not None) as client,
            interruption.told_to(lambda _: run.interrupt()),
        ):
            agent = Agent(run.engine, client, plan.tape)
            agent.run()
    except KeyboardInterrupt:
        return run.finish(130, interrupted=True)
    if interruption.number or isinstance(run.engine.error, Interrupted):
        return run.finish(130, interrupted=True)._replace(problem=None)
    outcome = run.finish()
    return outcome._replace(
        problem=outcome.problem or agent.failure,
        notes=(*outcome.notes, *filter(None, [agent.note])),
        lacks_result=agent.lacks_result,
    )

"""`play`: shows where guards act on a recording, or answers an agent from it.

A play with no agent must start quickly, so the engine, the runner and the terminal's reports are imported late.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from replay.commands.agents import Caller, has_own_agent, require_posix, run_agent, setting_for
from replay.commands.options import Options, PathLike
from replay.errors import Diverged, NotReachedError, ReplayError, UsageError
from replay.guards.spec import Spec
from replay.guards.trials import try_guards, unmet
from replay.model.entries import Snapshot
from replay.model.run import Action, Run
from replay.render.documents import as_printed, of_play
from replay.values import Object

if TYPE_CHECKING:
    from replay.commands.run_result import RunResult
    from replay.engine.plan import Plan
    from replay.model.prices import Price
    from replay.render.console import Terminal


def play(source: PathLike | Run, options: Options, caller: Caller) -> "PlayResult | RunResult":
    """Play a recording: to the user's agent if the options name one, and else only to the guards."""
    tape = options.load(source, caller.warn)
    if options.output:
        from replay.cassette.paths import refuse_to_overwrite

        refuse_to_overwrite(options.output, options.force, [tape.source])
    if has_own_agent(options):
        return _play_to_agent(tape, options, caller)
    check_agent_options(options)
    if options.output and tape.is_log:
        raise UsageError(
            f"{tape.source} has no raw requests and replies, so -o needs your agent to make them; "
            "add its command, as in: -- python agent.py"
        )
    if options.ignore_fields:
        from replay.engine.ignored_fields import fields_in

        for warning in options.masks().fields.warnings(fields_in(tape)):
            caller.warn(warning)
    specs = options.specs()
    actions, diverged = try_guards(tape, specs)
    problem = unmet(options.expect, actions)
    if options.output:
        from replay.runner.agent_command import play_unattended

        outcome = play_unattended(options.plan("play", tape), options.output, options.force)
        if outcome.problem and not outcome.diverged:
            raise outcome.problem
        diverged = outcome.diverged or diverged
    return PlayResult(tape, specs, actions, diverged, problem, options.price)


def check_agent_options(options: Options) -> None:
    if not has_own_agent(options) and options.expect == "ends-early":
        raise UsageError("--expect ends-early is for an agent; add its command, as in: -- python agent.py")
    if not has_own_agent(options) and (options.hooks or options.tools or options.allow or options.copy):
        raise UsageError(
            "--hook, --tools, --allow and --copy are for an agent; add its command, as in: -- python agent.py"
        )


def _play_to_agent(tape: Run, options: Options, caller: Caller) -> "RunResult":
    require_posix()
    from replay.commands.run_result import RunResult
    from replay.engine.tool_choice import allow_warnings

    plan = options.plan("play", options.with_secrets(tape, caller.warn))
    for warning in allow_warnings(plan):
        caller.warn(warning)
    if plan.plays_a_log and options.output and options.command:
        return _make_a_cassette(plan, options, caller)
    outcome = run_agent(plan, setting_for(plan, options, caller), options, caller)
    if outcome.diverged and options.tools == "live" and not options.copy and tape.first(Snapshot):
        hint = "The tools ran on the files as they are now. To start from the recorded ones, add --copy."
        outcome = outcome._replace(notes=(*outcome.notes, hint))
    problem = outcome.problem or unmet(options.expect, outcome.actions)
    return RunResult(outcome._replace(problem=problem), plan, options.price)


def _make_a_cassette(plan: "Plan", options: Options, caller: Caller) -> "RunResult":
    """Play a log to the agent, and write a test of the cassette.

    The guards only judge the finished run. Had they cut it short, no later guard could be tried on the rest.
    """
    from replay.commands.pasted_test import pasted_test
    from replay.commands.run_result import RunResult

    unguarded = plan._replace(guards=())
    caller = caller._replace(prints_to_stderr=True)  # standard output is for the test
    outcome = run_agent(unguarded, setting_for(unguarded, options, caller), options, caller)
    actions = try_guards(outcome.run, plan.guards).actions if plan.guards else []
    outcome = outcome._replace(actions=actions, problem=outcome.problem or unmet(options.expect, actions))
    if outcome.problem or outcome.output is None or outcome.was_interrupted:
        return RunResult(outcome, plan, options.price)
    return RunResult(outcome, plan, options.price, test=pasted_test(outcome, options))


def play_command(source: PathLike | Run, options: Options, caller: Caller, status: int = 0) -> "RunResult":
    """Play a recording to the agent's command. Raises unless that goes as expected, and the command has this status."""
    if not options.command:
        raise UsageError("give the agent's command, as in: -- python agent.py")
    result = play(source, options, caller)
    assert not isinstance(result, PlayResult)
    outcome = result.outcome
    for note in outcome.notes:
        caller.warn(note)
    if outcome.was_interrupted:
        raise KeyboardInterrupt
    has_failed = outcome.command_status != status and not outcome.ended_by_guard
    if outcome.problem and not (has_failed and outcome.ended_early):
        raise outcome.problem
    if has_failed:
        then = f", and {outcome.problem}" if outcome.problem else ""
        raise NotReachedError(f"the command's exit status was {outcome.command_status} and not {status}{then}")
    return result


class PlayResult(NamedTuple):
    """What guards do on a recording, with no agent. `problem` says that they did not do what `expect` asked."""

    tape: Run
    guards: Sequence[Spec]
    actions: Sequence[Action]
    diverged: Diverged | None
    problem: ReplayError | None
    price: "Price | None"

    @property
    def exit_status(self) -> int:
        return 1 if self.problem or self.diverged else 0

    def to_dict(self) -> Object:
        """What `--json` prints."""
        document = of_play(self.tape, self.actions, self.diverged)
        return as_printed(document) if self.actions or self.diverged else document  # numbers need no redaction

    def show(self, out: "Terminal") -> None:
        from replay.commands.run_result import show_divergence, show_play
        from replay.render.terminal import show_summary

        if self.diverged:
            show_divergence(out, self.diverged)
        show_play(out, self.tape, self.guards, self.actions, self.price)
        if not self.guards:
            show_summary(out, self.tape, self.price)
            out.line(("To try a guard on it, add --guard spiral.", "dim"))

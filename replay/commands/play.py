"""`play`: shows where guards act on a recording, or answers an agent from it.

A play with no agent must start quickly, so the engine, the runner and the terminal's reports are imported late.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from replay.commands.agents import Caller, has_own_agent, require_posix, run_agent, setting_for
from replay.commands.options import Options, PathLike
from replay.errors import Diverged, ReplayError, UsageError
from replay.guards.trials import try_guards, unmet
from replay.model.entries import Snapshot
from replay.model.run import Action, Run
from replay.render.documents import as_printed, of_play
from replay.values import Object

if TYPE_CHECKING:
    from replay.commands.outcome import RunResult
    from replay.model.prices import Price
    from replay.render.console import Terminal

SHOWN_PER_GUARD = 6
PREPOSITIONS = {"advise": " on", "stop": " at"}  # between an action's verb and its call


def play(source: PathLike | Run, options: Options, caller: Caller) -> "PlayResult | RunResult":
    """Play a recording: to the user's agent if the options name one, and else only to the guards."""
    tape = options.load(source, caller.warn)
    if options.output:
        from replay.cassette.paths import refuse_to_overwrite

        refuse_to_overwrite(options.output, options.force, [tape.source])
    if has_own_agent(options):
        return _play_to_agent(tape, options, caller)
    if options.hooks or options.tools or options.copy:
        raise UsageError("--hook, --tools and --copy are for an agent; add its command, as in: -- python agent.py")
    specs = options.specs()
    if options.output:
        from replay.runner.command import play_unattended

        play_unattended(options.plan("play", tape), options.output, options.force)
    actions, diverged = try_guards(tape, specs)
    problem = unmet(options.expect, actions)
    return PlayResult(tape, [spec.label for spec in specs], actions, diverged, problem, options.price)


def _play_to_agent(tape: Run, options: Options, caller: Caller) -> "RunResult":
    require_posix()
    from replay.commands.outcome import RunResult

    plan = options.plan("play", options.with_secrets(tape, caller.warn))
    outcome = run_agent(plan, setting_for(plan, options, caller), options, caller)
    if outcome.diverged and options.tools == "live" and not options.copy and tape.first(Snapshot):
        hint = "The tools ran on the files as they are now. To start from the recorded ones, add --copy."
        outcome = outcome._replace(notes=(*outcome.notes, hint))
    problem = outcome.problem or unmet(options.expect, outcome.actions)
    return RunResult(outcome._replace(problem=problem), plan, options.price)


class PlayResult(NamedTuple):
    """What guards do on a recording, with no agent. `problem` says that they did not do what `expect` asked."""

    tape: Run
    guards: Sequence[str]
    actions: Sequence[Action]
    diverged: Diverged | None
    problem: ReplayError | None
    price: "Price | None"

    @property
    def exit_status(self) -> int:
        return 1 if self.problem or self.diverged else 0

    def to_dict(self) -> Object:
        """What `--json` prints."""
        return as_printed(of_play(self.tape, self.actions, self.diverged))

    def show(self, out: "Terminal") -> None:
        from replay.render.terminal import show_summary

        if self.diverged:
            show_divergence(out, self.diverged)
        show_play(out, self.tape, self.guards, self.actions, self.price)
        if not self.guards:
            show_summary(out, self.tape, self.price)
            out.line(("To try a guard on it, add --guard spiral.", "dim"))


def show_actions(out: "Terminal", run: Run, actions: Sequence[Action]) -> None:
    """Actions in order. A guard that does the same on turn after turn gets one line for them all."""
    from replay.render import words
    from replay.render.console import action_style

    groups = [list(group) for _, group in groupby(actions, lambda each: (each.guard, each.action, each.exact))]
    shown: dict[tuple[str, str], int] = {}
    for first, *rest in groups:
        key = (first.guard, first.action)
        shown[key] = shown.get(key, 0) + 1
        if shown[key] > SHOWN_PER_GUARD:
            continue
        calls = run.turns[first.turn - 1].calls if first.turn <= len(run.turns) else ()
        is_of_a_call = first.call is not None and first.call < len(calls)
        about = f"{PREPOSITIONS.get(first.action, '')} {calls[first.call or 0]}" if is_of_a_call else ""
        more = f" ({len(rest)} more up to turn {rest[-1].turn})" if rest else ""
        head = (f"{first.guard} {words.VERBS[first.action]}", action_style(first))
        out.line(f"turn {first.turn}{'' if first.exact else '*'}: ", head, f"{about}{more}. ", (first.message, "dim"))
    if hidden := sum(max(count - SHOWN_PER_GUARD, 0) for count in shown.values()):
        out.line((f"... and {hidden} more; --json lists them all.", "dim"))
    if not all(action.exact for action in actions):
        out.line(("* assumes that the model carried on as recorded. Only a fork can say what it would do.", "dim"))


def show_play(
    out: "Terminal", tape: Run, guards: Sequence[str], actions: Sequence[Action], price: "Price | None"
) -> None:
    """The actions, and what each guard would have saved."""
    from replay.render.words import what_guard_does

    show_actions(out, tape, actions)
    for guard in guards:
        for line in what_guard_does(tape, guard, actions, price):
            out.line((guard, "bold"), f" {line}")


def show_divergence(out: "Terminal", diverged: Diverged) -> None:
    out.line((f"Diverged at turn {diverged.turn}: ", "bold red"), diverged.reason)

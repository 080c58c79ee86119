"""The result of one recording, play or fork that had an agent, and the terminal's reports of runs."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

from replay.apis import DIALECTS
from replay.commands.sandbox_report import sandbox_document, sandbox_lines
from replay.engine.outcome import Outcome
from replay.engine.plan import Plan
from replay.engine.result_reuse import Reuse
from replay.engine.tape import was_interrupted
from replay.errors import Diverged, ReplayError
from replay.guards.spec import Spec
from replay.guards.trials import forestalled
from replay.model.entries import Ending, Exchange, Hook, ToolRun
from replay.model.prices import Price, Sum, totals
from replay.model.run import Action, Entry, Run
from replay.model.turns import ToolCall
from replay.render import words
from replay.render.console import Terminal, action_style
from replay.render.documents import as_printed, of_play
from replay.render.terminal import show_summary
from replay.render.words import what_guard_does
from replay.values import Object, clip, plural

if TYPE_CHECKING:
    from replay.commands.forking.judging import Grade
    from replay.runner.proxied_run import ProxiedRun

SHOWN_PER_GUARD = 6
PREPOSITIONS = {"advise": " on", "stop": " at", "withhold": " after"}  # between an action's verb and its call


@dataclass(frozen=True)
class RunResult:
    """How one run ended. Only a fork has a `grade`, and `changed_files`: the user's own, while it worked in a copy."""

    outcome: Outcome
    plan: Plan
    price: Price | None
    grade: "Grade | None" = None
    changed_files: Sequence[str] = ()
    test: str | None = None  # for the cassette that a play has made from a log

    @property
    def run(self) -> Run:
        return self.outcome.run

    @property
    def actions(self) -> list[Action]:
        """What the guards did."""
        return self.outcome.actions

    @property
    def problem(self) -> ReplayError | None:
        return self.outcome.problem

    @property
    def exit_status(self) -> int:
        return self.outcome.exit_status or (130 if self.grade and self.grade.is_broken_off else 0)

    def to_dict(self) -> Object:
        """What `--json` prints."""
        outcome = self.outcome
        document = of_play(outcome.run, outcome.actions, outcome.diverged) | {
            "command_status": outcome.command_status,
            "cassette": outcome.output,
            "fork_turn": outcome.fork_turn,
            "live_turns": len(outcome.live),
            "workspace": outcome.workspace,
            "notes": list(outcome.notes),
            "unread_hosts": list(outcome.unread_hosts),
            "sandbox": sandbox_document(outcome),
            "error": outcome.problem and str(outcome.problem),
        }
        if reuse := outcome.reuse:
            document["reuse"] = {
                "reused": [_call_document(call) for call in reuse.reused],
                "ran": [_call_document(call) for call in reuse.ran],
                "refused": reuse.refused and _call_document(reuse.refused),
                "changed_code": list(reuse.changed),
            }
        if self.plan.plays_a_log:
            document |= {"not_compared": list(outcome.not_compared), "test": self.test}
        if self.grade:
            from replay.commands.intervals import share

            good = share([self.grade.good])
            document |= {
                "good": good and good._asdict(),
                "why": self.grade.why,
                "changed_files": list(self.changed_files),
            }
        return as_printed(document)

    def show(self, out: Terminal) -> None:
        outcome, plan, price = self.outcome, self.plan, self.price
        run = outcome.run
        if outcome.diverged:
            show_divergence(out, outcome.diverged)
        if outcome.mode == "play" and plan.tape:
            _show_played(out, outcome, plan, plan.tape, price)
        elif outcome.output and run.turns:
            show_actions(out, run, outcome.actions)
            if outcome.mode == "fork":
                live = totals(outcome.live, price)
                replayed = f"Replayed {plural(len(run.turns) - live.turns, 'turn')} for free"
                paid = f"paid for {plural(live.turns, 'model call')}: {words.spend(live)}"
                out.line((f"{replayed}, and {paid if live.turns else 'made no live call'}.", "bold"))
            if outcome.reuse and (outcome.live or outcome.reuse.ran):
                out.line(reuse_line(outcome.reuse))
            show_summary(out, run, price)
            if outcome.mode == "record":
                _show_held(out, run)
        elif outcome.diverged:
            out.line("Nothing was spent.")
        for line in sandbox_lines(outcome):
            out.line(line)
        for note in outcome.notes:
            out.line((note, "yellow"))
        if outcome.workspace:
            out.line(f"The fork's files are in {outcome.workspace}")
        if outcome.output:
            out.line("Saved. To read it: ", (words.show_command(outcome.output), "bold"))
        if self.test:
            out.line("Here is a test of it, for a pytest that is started in this folder:")


def reuse_line(reuse: Reuse) -> str:
    """Such as "Reused 2 recorded results. Ran for real: search (1 call)."."""
    counts = Counter(call.name for call in reuse.ran)
    ran = ", ".join(f"{clip(name)} ({plural(count, 'call')})" for name, count in counts.items())
    return f"Reused {plural(len(reuse.reused), 'recorded result')}. {f'Ran for real: {ran}' if ran else 'No tool ran'}."


def _call_document(call: ToolCall) -> Object:
    return {"turn": call.turn or None, "name": call.name, "args": call.args}


def show_actions(out: Terminal, run: Run, actions: Sequence[Action]) -> None:
    """Actions in order. A guard that does the same on turn after turn gets one line for them all."""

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


def show_play(out: Terminal, tape: Run, guards: Sequence[Spec], actions: Sequence[Action], price: Price | None) -> None:
    """The actions, and what each guard would have saved."""

    show_actions(out, tape, actions)
    alone = forestalled(tape, guards, actions)
    for guard in (spec.label for spec in guards):
        for line in what_guard_does(tape, guard, actions, price, alone.get(guard)):
            out.line((guard, "bold"), f" {line}")


def show_divergence(out: Terminal, diverged: Diverged) -> None:
    out.line((f"Diverged at turn {diverged.turn}: ", "bold red"), diverged.reason)


def _show_held(out: Terminal, run: Run) -> None:
    """The tools that were held with no hook named."""
    automatic = {hook.function for hook in run.all(Hook) if hook.framework}
    if runs := Counter(each.function for each in run.all(ToolRun) if each.function in automatic):
        tools = "; ".join(f"{function}, {plural(count, 'call')}" for function, count in runs.items())
        out.line(f"Held for play and fork: {tools}. ", ("--hook none turns that off.", "dim"))


def _show_played(out: Terminal, outcome: Outcome, plan: Plan, tape: Run, price: Price | None) -> None:
    if outcome.problem and outcome.problem.exit_status == 2:
        return
    acted = {action.guard for action in outcome.actions}
    whole = len(outcome.run.turns) == len(tape.turns)
    guards = [spec for spec in plan.guards if whole or spec.label in acted]
    # The guards have judged a new cassette, which lacks any turns of the log that a held tool made.
    show_play(out, outcome.run if plan.plays_a_log and outcome.output else tape, guards, outcome.actions, price)
    recorded_status = 0 if was_interrupted(tape) else (tape.first(Ending) or Ending("")).command_status or 0
    status_differs = (outcome.command_status or 0) != recorded_status
    # An agent that ends in failure may have crashed for a new reason, even if it failed in the recording too.
    failed = bool(outcome.command_status) and not tape.stop
    played = f"Played {len(outcome.run.turns)} of {plural(len(tape.turns), 'turn')}"
    if plan.ends_early and not (outcome.problem or failed):
        out.line((f"{played}, and the agent ended early, as expected.", "green"))
        return
    if outcome.problem or status_differs or failed or outcome.ended_by_guard or not whole:
        out.line(f"{played}.")
    elif differed := sum(each.differed for each in outcome.stood):
        out.line((f"{played}, with {plural(differed, 'recorded result')} in place of the agent's own.", "green"))
    else:
        masked = [f"what {agent.name} varies" for agent in plan.masks.agents]
        masked += [] if plan.masks.is_empty else ["what --ignore masks"]
        if fields := list(dict.fromkeys(plan.masks.fields.names)):
            masked.append(f"the field{'s' * (len(fields) > 1)} {', '.join(fields)}")
        exception = f" apart from {' and '.join(masked)}" if masked else ""
        how = "as logged" if plan.plays_a_log else "exactly as recorded"
        out.line((f"{played}, {how}{exception}.", "green"))
    if (status_differs or failed) and not (outcome.problem or outcome.ended_by_guard):
        how = "which is not the recorded one" if status_differs else "and it failed so in the recording too"
        remark = "" if plan.plays_a_log else f", {how}"
        out.line((f"The command's exit status was {outcome.command_status}{remark}.", "yellow"))


class TurnPrinter:
    """Prints a line for each live turn of a run. They are whole lines, since the agent may be writing there too."""

    def __init__(self, run: "ProxiedRun", price: Price | None, say: Callable[[str], None]) -> None:
        self._run, self._price, self._say = run, price, say
        self._cost = Sum(0, 0, 0)

    def __call__(self, entry: Entry) -> None:
        engine = self._run.engine
        if not isinstance(entry, Exchange) or entry.turn is None or not engine.playback.is_live:
            return
        dialect = DIALECTS[entry.request.api]
        turn = dialect.turn(entry, False, dialect.setup((entry.sent or entry.request).settings))
        self._cost = self._cost.plus(totals([turn], self._price).cost)
        last = next(reversed(engine.conversations.calls.values()), None)
        what = str(last) if last and last.turn == turn.number else "no call"
        cost = words.dollars(self._cost)
        self._say(f"turn {turn.number} | {clip(self._run.recording.scrub(what), 60)} | cost so far: {cost}")

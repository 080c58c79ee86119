"""Phrases about a run, its turns and its costs, which the terminal and the pages share."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from replay.guards.calls import fails_in_detail
from replay.guards.curate import tokens_spared
from replay.guards.finding import FoundSpiral
from replay.guards.rambling import Ramble
from replay.model.entries import Edit, Ending, Exchange, ForkPoint, Header
from replay.model.prices import Price, Sum, Totals, totals, turns_after
from replay.model.run import Action, Run
from replay.model.turns import ToolCall, Turn
from replay.values import clip, dumps, group_by, plural, span, utf8

UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

VERBS = {
    "advise": "advises",
    "refuse": "refuses",
    "stop": "stops the run",
    "curate": "rewrites the history",
    "withhold": "withholds a tool",
}
WOULD = {
    "advise": "would advise",
    "refuse": "would refuse",
    "stop": "would stop the run",
    "curate": "would rewrite the history",
    "withhold": "would withhold a tool",
}
EDITED = {"result": "the result was", "args": "the arguments were", "say": "the user says"}
FAULTS = {"timeout": "timed out", "hangup": "the agent hung up", "broken": "broke off", "unreachable": "no server"}


def visible(text: str) -> str:
    """Text with its control characters spelt out, so that it cannot steer a terminal or reorder a line."""
    return UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _as_octal(found: re.Match[str]) -> str:
    is_byte_of_a_name = "\udc80" <= found[0] <= "\udcff"
    return "".join(f"\\{byte:03o}" for byte in (os.fsencode(found[0]) if is_byte_of_a_name else utf8(found[0])))


def shell_word(text: str) -> str:
    """Text quoted for a shell. A control character cannot be copied, so it becomes an escape that the shell reads."""
    if UNSAFE.search(text):
        return "$'" + re.sub(rf"{UNSAFE.pattern}|['\\!\n]", _as_octal, text) + "'"
    return text if re.fullmatch(r"\w[\w./#=,+-]*", text) else shlex.quote(text)


def tokens(total: Sum) -> str:
    return _figure(total, f"{total.known:,.0f}")


def dollars(total: Sum) -> str:
    return _figure(total, money(total.known))


def cost(total: Sum) -> str:
    """A sum of dollars for a place with no heading, where "unknown" alone would not say what is."""
    return "cost unknown" if dollars(total) == "unknown" else dollars(total)


def money(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.4f}"


def seconds(total: Sum) -> str:
    return _figure(total, f"{total.known:,.1f} s")


def _figure(total: Sum, text: str) -> str:
    if total.is_floor:
        return f"at least {text}"
    return "unknown" if total.missing else text


def spend(total: Totals) -> str:
    counted = "tokens unknown" if tokens(total.tokens) == "unknown" else f"{tokens(total.tokens)} tokens"
    return f"{counted}, {cost(total.cost)}"


def counts(total: Totals) -> str:
    marks = [f"{count} {word}" for count, word in ((total.failed, "failed"), (total.refused, "refused")) if count]
    counted = f"{plural(total.turns, 'turn')}, {plural(total.calls, 'tool call')}"
    return f"{counted} ({', '.join(marks)})" if marks else counted


def usage(total: Totals) -> str:
    sides = f"{tokens(total.input_tokens)} in, {tokens(total.output_tokens)} out" if total.tokens.turns else "unknown"
    unpriced = f" Not priced: {', '.join(sorted(total.cost.left_out))}." if total.cost.left_out else ""
    return f"Tokens: {sides}. Model time: {seconds(total.seconds)}. Cost: {dollars(total.cost)}.{unpriced}"


def spiral(loop: FoundSpiral, price: Price | None) -> str:
    wasted = totals(loop.wasted, price)
    took = f"The repeats took {plural(wasted.turns, 'turn')}: {spend(wasted)}."
    return f"{_what_repeats(loop)}, {span(loop.first_turn, loop.last_turn)}. {took}"


def _what_repeats(loop: FoundSpiral) -> str:
    main, named = loop.main_call, loop.named
    if loop.ramble:
        return _ramble(loop.ramble, len(loop.wasted) - 1)
    if main is None:
        return "the same reply again and again, with no call"
    if len(named) == 1:
        what = f"{main} brought nothing new"
    elif all(call.signature == main.signature for call in named):
        what = f"{main} {len(named)} times"
    else:
        all_failed = all(call.went_wrong or call.refused or fails_in_detail(call) for call in named)
        what = f"{clip(main.name)} {'failed alike' if all_failed else 'brought nothing new'} {len(named)} times"
    others = len(loop.calls) - len(named)
    return f"{what}, with {plural(others, 'other call')}" if others else what


def _ramble(ramble: Ramble, later: int) -> str:
    where = f"a call of {clip(ramble.call.name)}" if ramble.call else "a thought" if ramble.in_thinking else "a reply"
    what = f"{where} repeats {dumps(clip(ramble.text))} {ramble.times:,} times"
    return f"{what}, with {later:,} more like it" if later else what


def short_label(guard: str) -> str:
    """A guard's name without the file that it comes from."""
    return guard.rpartition(".py:")[2]


def trouble(call: ToolCall) -> str:
    """The word that marks a call, or "" for one that went well."""
    if call.refused:
        return "REFUSED"
    return "FAILED" if call.went_wrong else ""


def strongest(actions: Sequence[Action]) -> Action:
    return min(actions, key=lambda each: ("stop", "refuse", "withhold", "curate", "advise").index(each.action))


def repeated(turns: Sequence[Turn]) -> str:
    calls = (call for turn in turns for call in turn.calls)
    return ", ".join(f"{name} x{count}" for name, count in Counter(map(str, calls)).most_common(3))


def edit_note(edit: Edit) -> tuple[str, str]:
    """A heading for an edit, and the text that the turn itself does not show."""
    return f"edited, {EDITED[edit.change]}", edit.text if edit.change == "say" else edit.was or "(empty)"


def fold_breakers(run: Run) -> dict[int, str]:
    """What sets a turn apart from others with the same calls, so that it is not folded in with them."""
    by_turn, fork = group_by(run.actions, lambda action: action.turn), run.first(ForkPoint)
    marked = {turn: " ".join(action.action for action in each) for turn, each in by_turn.items()}
    marked |= {fork.turn: "fork"} if fork else {}
    return marked | {edit.turn: edit.option for edit in run.edits}


def servers_of(turns: Sequence[Turn]) -> list[str]:
    """The base URLs that these turns' model calls went to, where the run says."""
    return list(dict.fromkeys(turn.exchange.server for turn in turns if turn.exchange and turn.exchange.server))


def origin_and_ending(run: Run) -> list[str]:
    """Where a run came from and how it ended, where that is not plain from its turns."""
    lines, header, fork, ending = [], run.first(Header), run.first(ForkPoint), run.first(Ending)
    if header and fork:
        lines.append(f"Forked from {header.parent} at turn {fork.turn}.")
    if len(servers := servers_of(run.turns)) > 1:
        lines.append(f"Servers: {', '.join(servers)}.")
    if run.edits:
        lines.append(f"Edits: {', '.join(edit.option for edit in run.edits)}.")
    failures = Counter(failure_of(each) for each in run.all(Exchange) if each.conversation and not each.reply)
    if failed := ", ".join(f"{name} x{count}" for name, count in failures.items() if name):
        lines.append(f"Failed attempts: {failed}.")
    if run.solved is not None:
        lines.append("Outcome: solved." if run.solved else "Outcome: not solved.")
    if run.stop:
        lines.append(f"Stopped by {run.stop.guard} at turn {run.stop.turn}.")
    elif run.running:
        lines.append("The run is still being recorded.")
    elif run.cut_off:
        status = f" (exit status {ending.command_status})" if ending and ending.command_status else ""
        how = ending.outcome if ending else "cut off or interrupted"
        lines.append(f"The run did not end by itself: {how}{status}.")
    return lines


def failure_of(exchange: Exchange) -> str | None:
    """What went wrong with a model call. None if a guard kept it from being made."""
    response = exchange.response
    if response.fault:
        return FAULTS.get(response.fault)
    return "an error in the stream" if response.events is not None else f"status {response.status}"


def name_of(run: Run) -> str:
    return f"{run.source}#{run.index}" if run.index else run.source


def show_command(source: str, index: int | None = None) -> str:
    path = f"./{source}" if source.startswith("-") else source
    return f"replay show {shell_word(path if index is None else f'{path}#{index}')}"


def what_guard_does(
    tape: Run, guard: str, actions: Sequence[Action], price: Price | None, alone_at: int | None = None
) -> Iterator[str]:
    """What a guard would have done on a recording, in sentences that follow its name.

    `alone_at` is the turn at which it acts by itself, if other guards keep it from acting.
    """
    own = [action for action in actions if action.guard == guard]
    first = next((action for action in own if action.acts), None)
    if spared := tokens_spared(tape, own):
        yield f"would have kept about {spared:,} input tokens from being sent (an estimate)."
    if first:
        after = totals(turns_after(tape.turns, first.turn, first.moment == "before_turn"), price)
        stake = f"At stake after that: {plural(after.turns, 'turn')}, {spend(after)}."
        yield f"first acts at turn {first.turn}. {stake if after.turns else 'The run ends there.'}"
    elif alone_at:
        yield f"would first act at turn {alone_at} by itself, but another guard gets there first."
    elif not spared:
        yield f"never acts in {plural(len(tape.turns), 'turn')}."

"""A diff in words, and in the terminal."""

from itertools import groupby

from replay.commands.diff.compare import Diff, DiffRow
from replay.model.prices import Price, totals
from replay.model.turns import Turn
from replay.render import words
from replay.render.console import Terminal
from replay.values import clip, plural, span

LONGEST_LISTED = 6


def totals_table(diff: Diff, price: Price | None) -> list[list[str]]:
    sides = [totals(run.turns, price) for run in (diff.a, diff.b)]
    return [
        ["turns", *(f"{side.turns:,}" for side in sides)],
        ["failed calls", *(f"{side.failed:,}" for side in sides)],
        ["input tokens", *(words.tokens(side.input_tokens) for side in sides)],
        ["output tokens", *(words.tokens(side.output_tokens) for side in sides)],
        ["cost", *(words.dollars(side.cost) for side in sides)],
    ]


def passed_over(diff: Diff) -> str | None:
    """What to say of the differences that are only a time or a duration."""
    if diff.first and diff.only_times:
        return "Every difference is only a time or a duration."
    turns = [row.turn for row, _ in diff.passed_over]
    if not turns:
        return None
    what = f"{plural(len(turns), 'difference')} that {'is' if len(turns) == 1 else 'are'} only a time or a duration"
    return f"Passed over {what}, in {span(min(turns), max(turns))}."


def show_diff(out: Terminal, diff: Diff, price: Price | None) -> None:
    lead = diff.lead
    if lead is None:
        out.line(("The runs are the same", "bold green"), ", apart from ids, timings and usage.")
    else:
        first, change = lead
        out.line((f"First difference at turn {first.turn}: ", "bold yellow"), (change.summary, "bold"))
        if change.difference:
            for side, text in zip("AB", change.difference.excerpts(), strict=True):
                out.line(f"  {side}: ", (text, "cyan"))
        if note := passed_over(diff):
            out.line((note, "dim"))
        out.line()
        _show_rows(out, diff, first)
    out.line()
    out.table(["", f"A {words.name_of(diff.a)}", f"B {words.name_of(diff.b)}"], totals_table(diff, price))


def _show_rows(out: Terminal, diff: Diff, first: DiffRow) -> None:
    out.line(("   A    B", "bold"))
    for (mark, _), grouped in groupby(diff.rows, lambda row: (_mark(row), row is first)):
        rows = list(grouped)
        if mark == "=" and len(rows) > 2:
            out.line((f"{_numbers(rows[0])}  = and {plural(len(rows) - 1, 'more turn')} the same", "dim"))
            continue
        for row in rows[:LONGEST_LISTED]:
            turn, style = row.a or row.b, {"=": "dim", "~": "yellow"}.get(mark, "cyan")
            text = _summaries(row) if mark == "~" or not turn else gist_of(turn)
            out.line((f"{_numbers(row)}  {mark} {out.fit(text, 14)}", style))
        if len(rows) > LONGEST_LISTED:
            out.line((f"{_numbers(rows[-1])}  {mark} ... and {len(rows) - LONGEST_LISTED} more, up to here", "dim"))


def _summaries(row: DiffRow) -> str:
    return "; ".join(
        f"(only a time) {each.summary}" if row.is_only_time(each) else each.summary for each in row.changes
    )


def _mark(row: DiffRow) -> str:
    if not row.changes:
        return "="
    if bool(row.a) == bool(row.b):
        return "~"
    return "-" if row.a else "+"


def _numbers(row: DiffRow) -> str:
    return " ".join(f"{turn.number if turn else '':>4}" for turn in (row.a, row.b))


def gist_of(turn: Turn) -> str:
    calls = (f"{call} {words.trouble(call)}".rstrip() for call in turn.calls)
    return ", ".join(calls) or clip(turn.text, 200)

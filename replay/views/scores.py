"""A backtest in the terminal."""

from collections.abc import Iterable

from replay.analysis.score import Tally
from replay.values import Object, plural
from replay.views import words
from replay.views.terminal import Terminal

OUTCOMES = {True: "solved", False: "not solved", None: "no label"}


def headline(tally: Tally) -> str:
    parts = ", ".join(f"{tally.outcomes[key]:,} {name}" for key, name in OUTCOMES.items() if tally.outcomes[key])
    skipped = f" Skipped {plural(tally.skipped, 'file')} in no known format." if tally.skipped else ""
    return f"{plural(tally.runs, 'run')}: {parts}.{skipped}"


def tables(tally: Tally) -> list[tuple[str, list[str], list[list[str]]]]:
    """A title, a head and rows, for the labelled runs and for those counted apart."""
    made = []
    for key, title in ((False, "Labelled runs"), (None, "Runs with no label")):
        if not (tally.outcomes[None] if key is None else tally.runs - tally.outcomes[None]):
            continue
        rows = []
        for guard in tally.guards:
            stake, best = guard.stakes[key], key is False and len(tally.guards) > 1 and tally.unbeaten(guard)
            acted = [guard.acted[None]] if key is None else [guard.acted[True] + guard.acted[False], guard.acted[True]]
            figures = [f"{count:,}" for count in (*acted, stake.turns)]
            rows.append([guard.guard + " *" * best, *figures, words.tokens(stake.tokens), words.dollars(stake.cost)])
        made.append(
            (title, ["guard", "acts on", *["solved"] * (key is False), "turns at stake", "tokens", "cost"], rows)
        )
    return made


def remarks(tally: Tally) -> list[str]:
    lines = ["At stake: what a run that was not solved went on to spend after the guard first acted."]
    if len(tally.guards) > 1 and tally.runs > tally.outcomes[None]:
        lines.append("* no other guard here beats it on both solved runs hit and turns at stake.")
    lines += [
        f"{guard.guard} could not judge {plural(guard.unjudged, 'run')} with no token counts."
        for guard in tally.guards
        if guard.unjudged
    ]
    low, middle, high, top = (tally.length_at(share) for share in (0, 0.5, 0.9, 1))
    lines.append(f"Turns in a run: shortest {low}, median {middle}, 90% within {high}, longest {top}.")
    if tally.turn_cap:
        cap, kind = tally.turn_cap
        lines.append(f"Recommended cap: max-turns={cap}, twice the longest {kind} run.")
    return lines


def show_tally(out: Terminal, tally: Tally, listed: bool) -> None:
    out.line((headline(tally), "bold"))
    made = tables(tally)
    for title, head, rows in made:
        out.line()
        if len(made) > 1:
            out.line((title, "underline"))
        out.table(head, rows)
    out.line()
    for line in remarks(tally):
        out.line(line)
    if not listed and any(guard.acted for guard in tally.guards):
        out.line(("Add --list to see the runs behind these figures.", "dim"))


def show_hits(out: Terminal, results: Iterable[Object]) -> None:
    out.line()
    for result in results:
        if result["first_turn"] is not None:
            source, outcome = f"{result['source']}#{result['index']}", OUTCOMES[result["solved"]]
            where = f" at turn {result['first_turn']}, {plural(result['turns_after'], 'turn')} after, "
            style = "red" if result["solved"] else ""
            out.line((result["guard"], "bold"), where, (outcome, style), f": replay show {words.shell_word(source)}")

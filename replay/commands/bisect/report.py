"""What a bisection by forks found: in the terminal, as JSON and as a page."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from replay.commands.bisect.alternatives import Alternative, alternatives
from replay.commands.bisect.by_forks import Bisection, End
from replay.commands.bisect.findings import Cut, Findings, Probe, probes_in, run_from
from replay.commands.bisect.search import Answer, TurnEvidence
from replay.commands.diff.report import gist_of
from replay.commands.forking.judging import Grade
from replay.commands.forking.ledger import Ledger
from replay.commands.forking.many import copy_line, cut_line, doubts_of_the_check
from replay.commands.forking.supervisor import changes_line
from replay.errors import BudgetSpent, InputError
from replay.importers import load_run
from replay.model.prices import Price, Totals, totals
from replay.model.run import Run
from replay.model.turns import Turn
from replay.render import words
from replay.render.console import Terminal
from replay.render.documents import as_printed
from replay.render.report import Report
from replay.values import Object, clip, plural, span

MOST_ALTERNATIVES = 3
WORTH_A_ROW = 0.02  # a turn with no fork is listed if it is this likely
BAR_WIDTH = 20


@dataclass(frozen=True, repr=False)
class BisectReport(Report):
    """What a bisection by forks believes. It never changes, so any thread may keep it."""

    tape: Run
    answer: Answer
    evidence: Sequence[TurnEvidence]
    unjudged: int  # forks that could not be judged
    paid: Totals | None  # by this command. None in a report that is read from its folder
    folder: str
    instead: Sequence[Alternative] = ()
    blind_turns: Sequence[int] = ()  # where forks kept failing to be judged
    fix: str | None = None
    probes: Mapping[str, Probe] = field(default_factory=dict)  # the forks, by their cassettes
    fork_turns: int | None = None
    changed_files: Sequence[str] = ()  # the user's own
    copies: Mapping[str, str] = field(default_factory=dict)  # the folders that were kept, by their fork's cassette
    end: End | None = None  # None while the search goes on
    gave_up: str | None = None  # why forks stopped adding to the evidence, if they did
    in_doubt: int = 0  # unjudged forks, if they are all that stands in the way of an answer

    @property
    def judged(self) -> int:
        return sum(row.forks for row in self.evidence)

    @property
    def turn(self) -> int | None:
        """The number of the turn that doomed the run, if one did."""
        return self.answer.turn

    @property
    def probability(self) -> float:
        return self.answer.probability

    @property
    def cuts(self) -> list[Cut | None]:
        """For each fork, why it was ended early."""
        return [probe.cut for probe in self.probes.values()]

    @property
    def recorded_turn(self) -> Turn | None:
        return None if self.answer.turn is None else self.tape.turns[self.answer.turn - 1]

    @property
    def last_suspect(self) -> int:
        """The last of the turns that the likeliest one stands for: those after it at which no fork can be made."""
        turn = self.answer.likeliest_turn
        return next((row.turn - 1 for row in self.evidence if row.turn > turn), turn)

    @property
    def commonest_instead(self) -> Sequence[Alternative]:
        return self.instead[:MOST_ALTERNATIVES]

    def headline(self) -> str:
        answer, sure = self.answer, f"(probability {percent(self.answer.probability)})"
        suspects = span(answer.likeliest_turn, self.last_suspect)
        if answer.kind == "turn":
            subject = f"One of {suspects}" if self.last_suspect > answer.likeliest_turn else suspects.capitalize()
            return f"{subject} doomed the run {sure}."
        if answer.kind == "no single turn":
            return f"No single turn doomed the run {sure}."
        if answer.kind == "never going to work":
            return f"It was never going to work {sure}."
        if self.blind_turns:
            turns = f"turn{'s' * (len(self.blind_turns) > 1)} {', '.join(map(str, self.blind_turns))}"
            return f"Undecided: forks at {turns} could not be judged, and the cause may lie there."
        if self.in_doubt:
            return f"Undecided: the answer depends on {plural(self.in_doubt, 'fork')} that could not be judged."
        return f"Undecided: the likeliest is {suspects} {sure}." if self.judged else "Undecided: no fork was judged."

    def explanation(self) -> str:
        answer, good = self.answer, sum(row.good for row in self.evidence)
        if answer.kind == "never going to work":
            return (
                f"{good} of {plural(self.judged, 'fork')} went well, the earliest included. "
                "Look at the prompt, the tools, the model or the check, and not at a turn."
            )
        if answer.kind == "no single turn":
            return (
                f"{good} of {plural(self.judged, 'fork')} went well, with no sudden fall: "
                f"about {answer.before:.0%} from the first turn, and {answer.after:.0%} from the last."
            )
        if answer.kind == "undecided" and (self.blind_turns or self.in_doubt):
            return f"Of the forks that could be judged, {good} of {self.judged} went well."
        live = [row for row in self.evidence if row.turn <= answer.likeliest_turn]
        kept = self.evidence[len(live) :]
        return f"Forks that redid it: {_score(live)}. Forks that kept it: {_score(kept)}."

    def remarks(self) -> list[str]:
        """What else the reader of the answer must know."""
        lines = doubts_of_the_check(Grade(probe.good, probe.why) for probe in self.probes.values())
        forks = self.judged + self.unjudged
        if self.cuts.count("turns"):
            lines.append(cut_line(self.cuts.count("turns"), forks, self.fork_turns))
        if count := self.cuts.count("spiral"):
            verb = "was" if count == 1 else "were"
            lines.append(f"{count} of {plural(forks, 'fork')} spiralled, and {verb} cut there.")
        if self.paid is None and self.end != "settled":
            lines.append(f"The search is not finished{f': {self.cut_short}' if self.cut_short else ''}.")
        if self.changed_files:
            lines.append(changes_line(self.changed_files))
        return lines + [copy_line(*pair) for pair in self.copies.items()]

    def spending(self) -> str:
        unjudged = f", of which {self.unjudged} could not be judged" if self.unjudged else ""
        has = f"{self.folder} has {plural(self.judged + self.unjudged, 'fork')}{unjudged}."
        if self.paid is None:
            return has
        paid = f"{plural(self.paid.turns, 'model call')}: {words.spend(self.paid)}" if self.paid.turns else "nothing"
        return f"{has} This command paid for {paid}."

    def label(self, row: TurnEvidence) -> str:
        return str(row.turn) if row.turn <= len(self.tape.turns) else "end"

    def chance(self, row: TurnEvidence) -> str:
        return percent(row.probability)

    def rows(self) -> list[TurnEvidence]:
        return [row for row in self.evidence if row.forks or row.probability >= WORTH_A_ROW]

    @property
    def exit_status(self) -> int:
        statuses: dict[End | None, int] = {"settled": 0, "stopped": 130, "budget spent": BudgetSpent.exit_status}
        return statuses.get(self.end, 1)

    @property
    def cut_short(self) -> str | None:
        """Why the search ended with no answer, if it did."""
        reasons: dict[End | None, str] = {
            "stopped": "interrupted",
            "budget spent": "the budget is spent",
            "gave up": (self.gave_up or "").rstrip("."),
            "no forks left": "no forks are left",
        }
        return reasons.get(self.end)

    @property
    def needed_to_carry_on(self) -> str:
        """The end of a sentence that says to give the same command again."""
        needs: dict[End | None, str] = {
            "budget spent": ", which has a budget of its own",
            "gave up": ", once that is mended",
            "no forks left": " and a higher --max-forks",
        }
        return needs.get(self.end, "")

    def to_dict(self) -> Object:
        """What `--json` prints."""
        answer = self.answer
        instead = [
            {
                "text": each.turn.text,
                "calls": [{"name": call.name, "args": call.args} for call in each.turn.calls],
                "cassettes": each.forks,
            }
            for each in self.instead
        ]
        return as_printed(
            {
                "turn": answer.turn,
                "probability": answer.probability,
                "answer": answer.kind,
                "likeliest_turn": answer.likeliest_turn,
                "before": answer.before,
                "after": answer.after,
                "forks": self.judged + self.unjudged,
                "unjudged": self.unjudged,
                "cut": self.cuts.count("turns"),
                "cut_at_spiral": self.cuts.count("spiral"),
                "fork_turns": self.fork_turns,
                "changed_files": list(self.changed_files),
                "copies": dict(self.copies),
                "turns": [row._asdict() for row in self.evidence],
                "instead": instead,
                "fix": self.fix,
                "folder": self.folder,
            }
        )

    def show(self, out: Terminal) -> None:
        out.line((self.headline(), "bold"))
        if self.judged:
            out.line(self.explanation())
            out.line()
            out.table(["fork at", "good", "probability", ""], [self._cells(row) for row in self.rows()])
        if self.recorded_turn:
            out.line()
            out.line((f"Turn {self.recorded_turn.number} in the recording:", "bold"))
            _show_turn(out, self.recorded_turn, "red")
        for each in self.commonest_instead:
            out.line((f"In {plural(len(each.forks), 'good fork')}", "bold"), f", such as {each.forks[0]}:")
            _show_turn(out, each.turn, "green")
        if self.fix:
            out.line()
            out.line(("To try a fix:", "bold"))
            out.line(f"  {self.fix}")
        out.line()
        for remark in self.remarks():
            out.line((remark, "yellow"))
        out.line(self.spending())

    def _cells(self, row: TurnEvidence) -> list[str]:
        bar = "#" * round(row.probability * BAR_WIDTH)
        good = f"{row.good} of {row.forks}" if row.forks else ""
        return [self.label(row), good, self.chance(row), bar.ljust(BAR_WIDTH)]

    def page(self) -> str:
        from replay.render.html import page_templates

        return page_templates().get_template("bisect.html").render(report=self)

    def __repr__(self) -> str:
        return f"<Bisect: {self.headline()}>"


def report_of(bisection: Bisection, price: Price | None, warn: Callable[[str], object]) -> BisectReport:
    """What is known so far. It lacks the command to try a fix, since making that may write files."""
    return replace(
        _report_on(bisection.found, warn),
        paid=totals(bisection.paid_turns, price),
        fork_turns=bisection.fork_turns,
        changed_files=bisection.changed_files,
        copies=dict(bisection.copies),
        gave_up=bisection.gave_up,
    )


def verdict_of(report: BisectReport) -> Object:
    """For the ledger: the answer, and what `report_in` cannot work out from the forks."""
    kept = {name: getattr(report, name) for name in ("turn", "probability", "end", "gave_up", "fix", "changed_files")}
    copies = {Path(cassette).name: copy for cassette, copy in report.copies.items()}
    return {"summary": report.headline(), **kept, "copies": copies, "turns": [row.turn for row in report.evidence]}


def report_in(ledger: Ledger, warn: Callable[[str], object]) -> BisectReport:
    """The report of the search in a folder, as far as it got."""
    about, verdict = ledger.about, ledger.verdict
    tape, turns = run_from(about["run"]), about["turns"]
    found = Findings(tape, turns, ledger.folder, probes_in(ledger), about["confidence"])
    for turn in set(turns) - set(verdict["turns"] if verdict else turns):
        found.leave_out(turn)
    report = replace(_report_on(found, warn), fork_turns=int(about["fork_turns"]))
    if verdict is None:
        return replace(report, end=None if report.answer.kind == "undecided" else "settled")
    if verdict["end"] not in get_args(End):
        raise ValueError('the verdict\'s "end" is unknown')
    return replace(
        report,
        end=verdict["end"],
        gave_up=verdict["gave_up"] and str(verdict["gave_up"]),
        fix=verdict["fix"] and str(verdict["fix"]),
        changed_files=list(map(str, verdict["changed_files"])),
        copies={str(ledger.folder / name): str(copy) for name, copy in verdict["copies"].items()},
    )


def _report_on(found: Findings, warn: Callable[[str], object]) -> BisectReport:
    answer = found.answer()

    def good_forks(live_turn: int) -> Iterator[Run]:
        for probe in sorted(found.judged, key=lambda probe: -probe.turn):
            if probe.good and probe.turn <= live_turn:
                try:
                    yield load_run(str(found.cassette(probe.number, probe.turn)))
                except InputError as error:
                    warn(str(error))

    return BisectReport(
        found.tape,
        answer,
        found.search.by_turn(),
        len(found.probes) - len(found.judged),
        None,
        str(found.folder),
        instead=alternatives(found.tape, answer.turn, good_forks(answer.turn)) if answer.turn else [],
        blind_turns=sorted({probe.turn for probe in found.blind_spots}),
        probes={str(found.cassette(probe.number, probe.turn)): probe for probe in found.probes},
        in_doubt=len(found.in_doubt) if found.search.is_settled and answer.kind == "undecided" else 0,
    )


def percent(probability: float) -> str:
    """Forks never prove anything, so this is never 100%."""
    return "over 99%" if probability > 0.99 else f"{probability:.0%}"


def _score(rows: Sequence[TurnEvidence]) -> str:
    forks = sum(row.forks for row in rows)
    return f"{sum(row.good for row in rows)} of {forks} good" if forks else "none yet"


def _show_turn(out: Terminal, turn: Turn, style: str) -> None:
    if turn.calls and turn.text:
        out.line((f"  {out.fit(turn.text, 2)}", "dim"))
    if not turn.calls:
        out.line((f"  {gist_of(turn)}", style))
    for call in turn.calls:
        out.line((f"  {call}", style), "" if call.result is None else f" -> {clip(call.result, 60)}")

"""What a bisection found, by forks or with `--files`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from replay.commands.bisect.alternatives import Alternative, alternatives, fix_for
from replay.commands.bisect.by_files import FileFinding
from replay.commands.bisect.by_forks import Bisection, Cut, ProbeFolder
from replay.commands.bisect.search import Answer, TurnEvidence
from replay.commands.command_lines import fix_command
from replay.commands.diff.report import gist_of
from replay.commands.experiment import changes_line, copy_line, cut_line
from replay.commands.options import Options
from replay.errors import InputError
from replay.importers import load_run
from replay.model.prices import Price, Totals, totals
from replay.model.run import Run, Turn
from replay.render import words
from replay.render.console import Terminal
from replay.render.file_changes import file_changes
from replay.render.html import page_templates
from replay.values import clip, plural, span

MOST_ALTERNATIVES = 3
WORTH_A_ROW = 0.02  # a turn with no fork is listed if it is this likely


def percent(probability: float) -> str:
    """Forks never prove anything, so this is never 100%."""
    return "over 99%" if probability > 0.99 else f"{probability:.0%}"


def standing(answer: Answer) -> str:
    """The end of a line of progress."""
    leader = f"turn {answer.likeliest_turn}" if answer.kind in ("turn", "undecided") else answer.kind
    return f"Likeliest: {leader}, {percent(answer.probability)}."


class BisectReport(NamedTuple):
    tape: Run
    answer: Answer
    evidence: Sequence[TurnEvidence]
    unjudged: int  # forks that could not be judged
    paid: Totals  # by this command
    folder: str
    instead: Sequence[Alternative] = ()
    blind_turns: Sequence[int] = ()  # where forks kept failing to be judged
    fix: str | None = None
    cuts: Sequence[Cut | None] = ()  # for each fork, why it was ended early
    fork_turns: int | None = None
    changed_files: Sequence[str] = ()  # the user's own
    copies: Mapping[str, str] = {}  # the folders that were kept, by their fork's cassette

    @property
    def judged(self) -> int:
        return sum(row.forks for row in self.evidence)

    @property
    def turn(self) -> Turn | None:
        return None if self.answer.turn is None else self.tape.turns[self.answer.turn - 1]

    @property
    def last_suspect(self) -> int:
        """The likeliest turn stands for those after it at which no fork can be made."""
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
        if answer.kind == "undecided" and self.blind_turns:
            return f"Of the forks that could be judged, {good} of {self.judged} went well."
        live = [row for row in self.evidence if row.turn <= answer.likeliest_turn]
        kept = self.evidence[len(live) :]
        return f"Forks that redid it: {_score(live)}. Forks that kept it: {_score(kept)}."

    def remarks(self) -> list[str]:
        """What else the reader of the answer must know."""
        lines, forks = [], self.judged + self.unjudged
        if self.cuts.count("turns"):
            lines.append(cut_line(self.cuts.count("turns"), forks, self.fork_turns))
        if count := self.cuts.count("spiral"):
            verb = "was" if count == 1 else "were"
            lines.append(f"{count} of {plural(forks, 'fork')} spiralled, and {verb} cut there.")
        if self.changed_files:
            lines.append(changes_line(self.changed_files))
        return lines + [copy_line(*pair) for pair in self.copies.items()]

    def spending(self) -> str:
        unjudged = f", of which {self.unjudged} could not be judged" if self.unjudged else ""
        paid = f"{plural(self.paid.turns, 'model call')}: {words.spend(self.paid)}" if self.paid.turns else "nothing"
        return (
            f"{self.folder} has {plural(self.judged + self.unjudged, 'fork')}{unjudged}. This command paid for {paid}."
        )

    def label(self, row: TurnEvidence) -> str:
        return str(row.turn) if row.turn <= len(self.tape.turns) else "end"

    def chance(self, row: TurnEvidence) -> str:
        return percent(row.probability)

    def rows(self) -> list[TurnEvidence]:
        return [row for row in self.evidence if row.forks or row.probability >= WORTH_A_ROW]


def report_of(bisection: Bisection, price: Price | None, warn: Callable[[str], object]) -> BisectReport:
    """What is known so far. The command to try a fix is left to `with_fix`, since that may write files."""
    search, folder, answer = bisection.search, bisection.folder, bisection.answer()

    def good_forks(live_turn: int) -> Iterator[Run]:
        for probe in sorted(bisection.judged, key=lambda probe: -probe.turn):
            if probe.good and probe.turn <= live_turn:
                try:
                    yield load_run(str(folder.cassette(probe.number, probe.turn)))
                except InputError as error:
                    warn(str(error))

    unjudged, paid = len(folder.probes) - len(bisection.judged), totals(bisection.paid_turns, price)
    instead = alternatives(bisection.tape, answer.turn, good_forks(answer.turn)) if answer.turn else []
    blind = sorted({probe.turn for probe in bisection.blind_spots})
    report = BisectReport(bisection.tape, answer, search.by_turn(), unjudged, paid, str(folder.path), instead, blind)
    return report._replace(
        cuts=[probe.cut for probe in folder.probes],
        fork_turns=bisection.fork_turns,
        changed_files=bisection.changed_files,
        copies=dict(bisection.copies),
    )


def with_fix(report: BisectReport, source: str, options: Options, folder: ProbeFolder) -> BisectReport:
    """`source` names the run as a command takes it."""
    if report.turn is None:
        return report
    return report._replace(fix=fix_command(source, options, fix_for(report.turn, report.instead), folder))


def _score(rows: Sequence[TurnEvidence]) -> str:
    forks = sum(row.forks for row in rows)
    return f"{sum(row.good for row in rows)} of {forks} good" if forks else "none yet"


def files_headline(finding: FileFinding) -> str:
    grades = finding.grades
    if finding.turn is not None:
        return f"Turn {finding.turn}'s changes made the check fail: {grades[finding.turn].why}."
    if finding.suspects:
        turns = ", ".join(map(str, finding.suspects))
        return f"One of the turns {turns} made the check fail. It could not tell about the files between them."
    if any(grade.good for grade in grades.values()):
        return "The check passes on the last files that it can judge, so there is no turn to find."
    if all(grade.good is None for grade in grades.values()):
        return "The check could not tell about the files of any turn."
    looked = f"{len(grades):,} of the {plural(len(finding.states), 'state')} of the files"
    return f"The check never passed, not even at the start. It was run on {looked}."


# A bisection in the terminal.

LINES_SHOWN = 40
BAR_WIDTH = 20


def show_bisect(out: Terminal, report: BisectReport) -> None:
    out.line((report.headline(), "bold"))
    if report.judged:
        out.line(report.explanation())
        out.line()
        out.table(["fork at", "good", "probability", ""], [_cells(report, row) for row in report.rows()])
    if report.turn:
        out.line()
        out.line((f"Turn {report.turn.number} in the recording:", "bold"))
        _show_turn(out, report.turn, "red")
    for each in report.commonest_instead:
        out.line((f"In {plural(len(each.forks), 'good fork')}", "bold"), f", such as {each.forks[0]}:")
        _show_turn(out, each.turn, "green")
    if report.fix:
        out.line()
        out.line(("To try a fix:", "bold"))
        out.line(f"  {report.fix}")
    out.line()
    for remark in report.remarks():
        out.line((remark, "yellow"))
    out.line(report.spending())


def _cells(report: BisectReport, row: TurnEvidence) -> list[str]:
    bar = "#" * round(row.probability * BAR_WIDTH)
    good = f"{row.good} of {row.forks}" if row.forks else ""
    return [report.label(row), good, report.chance(row), bar.ljust(BAR_WIDTH)]


def _show_turn(out: Terminal, turn: Turn, style: str) -> None:
    if turn.calls and turn.text:
        out.line((f"  {out.fit(turn.text, 2)}", "dim"))
    if not turn.calls:
        out.line((f"  {gist_of(turn)}", style))
    for call in turn.calls:
        out.line((f"  {call}", style), "" if call.result is None else f" -> {clip(call.result, 60)}")


def show_file_bisect(out: Terminal, run: Run, finding: FileFinding) -> None:
    out.line((files_headline(finding), "bold"))
    if finding.turn is None:
        return
    for call in run.turns[finding.turn - 1].calls:
        out.line(f"  {call}")
    lines = [line for change in file_changes(run, finding.turn) for line in change.lines]
    for line in lines[:LINES_SHOWN]:
        out.block(line, style={"+": "green", "-": "red"}.get(line[:1], ""))
    out.line((f"To see all of it: {words.show_command(run.source)} --turn {finding.turn}", "dim"))


# The page of `bisect`.


def bisect_page(report: BisectReport) -> str:
    return page_templates().get_template("bisect.html").render(report=report)

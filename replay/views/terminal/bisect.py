"""A bisection in the terminal."""

from replay.analysis.file_changes import file_changes
from replay.analysis.forks.bisection import TurnEvidence
from replay.launch.bisect.by_files import Finding
from replay.run import Run, Turn
from replay.values import clip, plural
from replay.views import words
from replay.views.reports.bisect import BisectReport, files_headline
from replay.views.terminal.console import Terminal
from replay.views.terminal.diff import gist_of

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


def show_file_bisect(out: Terminal, run: Run, finding: Finding) -> None:
    out.line((files_headline(finding), "bold"))
    if finding.turn is None:
        return
    for call in run.turns[finding.turn - 1].calls:
        out.line(f"  {call}")
    lines = [line for change in file_changes(run, finding.turn) for line in change.lines]
    for line in lines[:LINES_SHOWN]:
        out.block(line, style={"+": "green", "-": "red"}.get(line[:1], ""))
    out.line((f"To see all of it: {words.show_command(run.source)} --turn {finding.turn}", "dim"))

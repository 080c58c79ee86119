"""A run and its turns in the terminal: finished, or as they are recorded."""

from collections.abc import Callable, Sequence

from replay.apis.text_calls import unseen_calls
from replay.guards.finding import find_spirals
from replay.model.entries import Edit, Exchange, ForkPoint, Result, ToolRun
from replay.model.prices import Price, totals
from replay.model.run import Action, Entry, Run
from replay.model.turns import Place, ToolCall, Turn
from replay.render import words
from replay.render.console import Terminal, action_style
from replay.render.file_changes import FileChange, file_changes
from replay.render.turns import SPEAKERS, Context, folded, seen_by
from replay.secrets.shown import shown_text
from replay.values import dumps, group_by, span, unescaped

GUTTER = 6

INDENT = " " * GUTTER


def show_run(out: Terminal, run: Run, price: Price | None) -> None:
    actions = group_by(run.actions, lambda action: action.turn)
    fork, several = run.first(ForkPoint), len(run.conversations) > 1
    edits = group_by(run.edits, lambda edit: edit.turn)
    out.line((words.name_of(run), "bold"), ("  " + ", ".join(dict.fromkeys(turn.model for turn in run.turns)), "dim"))
    conversation, context = None, Context(run)
    for group in folded(run.turns, words.fold_breakers(run)):
        first = group[0]
        if several and first.conversation != conversation:
            conversation = first.conversation
            out.line((f"conversation {conversation}", "underline"))
        if fork and first.number == fork.turn:
            out.line((" " * GUTTER + "-- live from here --", "cyan"))
        if len(group) == 1:
            _turn(out, first, actions.get(first.number, ()), edits.get(first.number, ()), context.prompter(first))
        else:
            calls = words.repeated(group)
            text = f"{span(first.number, group[-1].number)} repeat the above: {calls}"
            out.line(("   ...", "dim"), (" " + out.fit(text, GUTTER), "yellow"))
    for edit in edits.get(len(run.turns) + 1, ()):
        show_edit(out, edit)
    for action in actions.get(len(run.turns) + 1, ()):
        show_action(out, action)
    out.line()
    show_summary(out, run, price)


def show_summary(out: Terminal, run: Run, price: Price | None) -> None:
    total = totals(run.turns, price)
    out.line((words.counts(total) + ". ", "bold"), words.usage(total))
    watching = [f"To watch it: {words.show_command(run.source)} --follow"] if run.running else []
    for line in (*words.origin_and_ending(run), *watching):
        out.line(line)
    if hint := unseen_calls(run):
        out.line((hint, "yellow"))
    for loop in find_spirals(run):
        out.line(("Spiral: ", "bold red"), words.spiral(loop, price))


def _turn(out: Terminal, turn: Turn, actions: Sequence[Action], edits: Sequence[Edit], prompter: str) -> None:
    said = [edit for edit in edits if edit.change == "say"]
    if (prompt := turn.before_saying(edit.text for edit in said)) is not None:
        out.line((prompter.split()[0].rjust(GUTTER - 1) + " ", "bold cyan"), (out.fit(prompt, GUTTER), "cyan"))
    for edit in said:
        show_edit(out, edit)
    for action in actions:
        if action.moment == "before_turn":
            show_action(out, action)
    margins = iter([f"{turn.number:>{GUTTER - 1}} "])

    def margin() -> tuple[str, str]:
        return next(margins, " " * GUTTER), "bold"

    if turn.text.strip() or not (turn.calls or turn.server_calls):
        out.line(margin(), out.fit(turn.text, GUTTER) or "(no text)")
    for server_call in turn.server_calls:
        text = f"{server_call.name}({dumps(server_call.args)}), run by the provider"
        out.line(margin(), (out.fit(text, GUTTER), "dim"))
    for call in turn.calls:
        mark, style = mark_of(call)
        result = "" if call.refused else out.fit(_readable(call), GUTTER + len(f"{call} {mark} "))
        out.line(margin(), (str(call), "blue"), (f" {mark} ", style), (result, "red" if call.went_wrong else "dim"))
        for edit in edits:
            if edit.call == call.position:
                show_edit(out, edit)
        for action in actions:
            if action.call == call.position:
                show_action(out, action)
    for action in actions:
        if action.call is None and action.moment != "before_turn":
            show_action(out, action)


def _readable(call: ToolCall) -> str:
    """Its result. Taking out escapes can put a secret together, which a cut would then hide from redaction."""
    readable = unescaped(call.result or "")
    return readable if readable == call.result else shown_text(readable)


def mark_of(call: ToolCall) -> tuple[str, str]:
    if call.refused:
        return "REFUSED", "bold magenta"
    if call.result is None:
        return "(no result)", "dim"
    return ("FAILED", "bold red") if call.went_wrong else ("->", "dim")


def show_action(out: Terminal, action: Action) -> None:
    head = f"{' ' * GUTTER}  {action.guard} {words.VERBS[action.action]}: "
    out.line((head, action_style(action)), out.fit(action.message, len(head)))


def show_edit(out: Terminal, edit: Edit) -> None:
    heading, text = words.edit_note(edit)
    head = f"{' ' * GUTTER}  {heading}: "
    out.line((head, "bold yellow"), out.fit(text, len(head)))


# One turn in full, in the terminal.


def show_turn(out: Terminal, run: Run, turn: Turn, price: Price | None) -> None:
    total = totals([turn], price)
    model = " at ".join((turn.model, *words.servers_of([turn])))
    out.line((f"Turn {turn.number} of {words.name_of(run)}", "bold"), f"  {model}")
    out.line(words.usage(total))
    _heading(out, "What the model saw")
    for role, text in seen_by(turn):
        out.line((role, "cyan"))
        out.block(text)
    _heading(out, "Its reply")
    for role, text in (("thinking", turn.thinking), ("text", turn.text)):
        if text:
            out.line((role, "cyan"))
            out.block(text)
    for server_call in turn.server_calls:
        out.line((f"{server_call.name} {dumps(server_call.args)}", "blue"), ", run by the provider")
    for call in turn.calls:
        took = "" if call.seconds is None else f" in {call.seconds:.2f} s"
        out.line((f"{call.name} {dumps(call.args)} ", "blue"), mark_of(call), took)
        if call.result == "":
            out.block("(empty result)", style="dim")
        elif call.result is not None:
            out.block(call.result, style="red" if call.went_wrong else "")
    for action in run.actions:
        if action.turn == turn.number:
            out.line((f"{action.guard} {words.VERBS[action.action]}: ", action_style(action)), action.message)
    for edit in run.edits:
        if edit.turn == turn.number:
            heading, text = words.edit_note(edit)
            out.line((f"{heading} ({edit.option})", "bold yellow"))
            out.block(text)
    if changes := list(file_changes(run, turn.number)):
        _heading(out, "What changed on disk")
    for change in changes:
        show_file_change(out, change)
    if closing := Context(run).closing(turn):
        _heading(out, "After the last turn")
    for aside in closing:
        out.line((SPEAKERS[aside.role], "cyan"))
        out.block(aside.text)


def show_file_change(out: Terminal, change: FileChange) -> None:
    for line in change.lines:
        out.line((line, {"+": "green", "-": "red"}.get(line[:1], "")))


def _heading(out: Terminal, title: str) -> None:
    out.line()
    out.line((title, "bold underline"))


# A run in the terminal while it is recorded. Each entry prints what it adds, and nothing is printed again.


class Following:
    """Prints a recording entry by entry. `turn_at` gives a turn as it stands after the newest entry."""

    def __init__(self, out: Terminal, turn_at: Callable[[int], Turn]) -> None:
        self._out = out
        self._turn_at = turn_at
        self._conversation = 1
        self._last_call: Place | None = None
        self._marks: dict[Place, str] = {}

    def show(self, entry: Entry) -> None:
        if isinstance(entry, Turn):
            self._turn(self._turn_at(entry.number))
        elif isinstance(entry, Exchange) and entry.turn is not None:
            self._turn(self._turn_at(entry.turn))
        elif isinstance(entry, Exchange) and entry.conversation and (problem := words.failure_of(entry)):
            self._out.line((f"{INDENT}a model call failed: {problem}", "yellow"))
        elif isinstance(entry, Result | ToolRun) and entry.turn is not None and entry.call is not None:
            self._result(self._turn_at(entry.turn).calls[entry.call])
        elif isinstance(entry, Action):
            show_action(self._out, entry)
        elif isinstance(entry, Edit):
            show_edit(self._out, entry)
            if entry.change == "result":  # a hook may have told of the result that it replaces
                self._marks.pop((entry.turn, entry.call or 0), None)
        elif isinstance(entry, ForkPoint):
            self._out.line((f"{INDENT}-- live from here --", "cyan"))

    def _turn(self, turn: Turn) -> None:
        out = self._out
        if turn.conversation != self._conversation:
            self._conversation = turn.conversation
            out.line((f"conversation {turn.conversation}", "underline"))
        if turn.prompt is not None:
            out.line(("user ".rjust(GUTTER), "bold cyan"), (out.fit(turn.prompt, GUTTER), "cyan"))
        lines = [(turn.text, "")] if turn.text.strip() else []
        lines += [(f"{call.name}({dumps(call.args)}), run by the provider", "dim") for call in turn.server_calls]
        lines += [(str(call), "blue") for call in turn.calls]
        margin = f"{turn.number} ".rjust(GUTTER)
        for text, style in lines or [("(no text)", "")]:
            out.line((margin, "bold"), (out.fit(text, GUTTER), style))
            margin = INDENT
        self._last_call = turn.calls[0].place if len(turn.calls) == 1 else None

    def _result(self, call: ToolCall) -> None:
        mark, style = mark_of(call)
        if call.result is None or self._marks.get(call.place) == mark:
            return  # a hook told of it before the model got it
        self._marks[call.place] = mark
        head = f"{INDENT}  " + ("" if call.place == self._last_call else f"turn {call.turn}, {call} ")
        text = "" if call.refused else self._out.fit(_readable(call), len(head) + len(mark) + 1)
        self._out.line((head, "blue"), (f"{mark} ", style), (text, "red" if call.went_wrong else "dim"))
        self._last_call = None

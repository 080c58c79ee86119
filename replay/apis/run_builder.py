"""From a recording's entries to the picture of its run."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from replay.apis import DIALECTS
from replay.apis.composers import with_other_args
from replay.apis.text_calls import TextCalls, task_after, with_text_calls
from replay.model.entries import Edit, Ending, Exchange, Header, Result, ToolRun
from replay.model.failures import ERROR_TEXT, error_text_in
from replay.model.patterns import Searcher
from replay.model.run import Action, Entry, Place, Run, Setup, ToolCall, Turn
from replay.values import Object, dumps

WHOLE_ENDINGS = ("finished", "imported")


class RunBuilder:
    """Takes entries in order. One that does not fit those before it raises ValueError."""

    def __init__(self) -> None:
        self._header = Header()
        self._error_text: Searcher = ERROR_TEXT
        self._text_calls = TextCalls()
        self._entries: list[Entry] = []
        self._turns: list[Turn] = []
        self._calls: dict[Place, ToolCall] = {}
        self._setups: dict[int, Setup] = {}
        self._conversations: set[int] = set()

    def add(self, entry: Entry) -> None:
        self._entries.append(entry)
        if isinstance(entry, Exchange) and entry.reply is not None:
            self._add_turn(self._turn_of(entry))
        elif isinstance(entry, Header):
            self._header, self._error_text = entry, error_text_in(entry)
            self._text_calls = TextCalls(entry.text_calls)
        elif isinstance(entry, Turn):
            self._add_turn(entry)
        elif isinstance(entry, Result):
            self._find_call_behind(entry)
            call = self._call(entry.turn, entry.call)
            self._calls[call.place] = call.answered(entry)
        elif isinstance(entry, ToolRun) and entry.turn is not None and entry.call is not None:
            call = replace(self._call(entry.turn, entry.call), seconds=entry.seconds)
            text = outcome_text(entry.outcome)
            if call.result is None and text is not None:
                failed = "raised" in entry.outcome and not entry.outcome.get("intended")
                result = Result(entry.turn, entry.call, text, error=failed)
                call = replace(call.answered(result), delivered=False)
            self._calls[call.place] = call
        elif isinstance(entry, Edit):
            self._check_edit(entry)
            if entry.late and entry.change == "args":
                self._rewrite_call(entry)
        elif isinstance(entry, Action) and entry.call is not None:
            self._call(entry.turn, entry.call)

    def _check_edit(self, edit: Edit) -> None:
        if edit.change == "result":
            self._find_call_behind(Result(edit.turn, edit.call or 0, edit.was or ""))
            self._call(edit.turn, edit.call or 0)
        elif not (edit.turn == len(self._turns) + 1 if edit.change == "say" else 0 < edit.turn <= len(self._turns)):
            raise ValueError(f"an edit of turn {edit.turn} cannot stand after turn {len(self._turns)}")

    def _rewrite_call(self, edit: Edit) -> None:
        """Make the run read as if the edit had come before its turn was written."""
        old, call = self._turns[edit.turn - 1], self._call(edit.turn, edit.call or 0)
        if old.exchange is None:
            raise ValueError(f"turn {edit.turn} has no reply to edit")
        exchange = with_other_args(old.exchange, call, edit.args, self._header.text_calls)
        new = self._turns[edit.turn - 1] = replace(self._turn_of(exchange), prompt=old.prompt)
        self._calls.update((each.place, each) for each in new.calls)
        at = next(at for at in reversed(range(len(self._entries))) if self._entries[at] is old.exchange)
        self._entries[at], self._entries[-1] = exchange, edit._replace(late=False)

    def _find_call_behind(self, result: Result) -> None:
        """A result may be the first sign that the agent runs what the model writes."""
        if 0 < result.turn <= len(self._turns) and not self._turns[result.turn - 1].calls:
            turn = self._text_calls.read_answered(self._turns[result.turn - 1], result.text)
            self._turns[result.turn - 1] = turn
            self._calls.update((call.place, call) for call in turn.calls)

    def _call(self, turn: int, position: int) -> ToolCall:
        if (turn, position) not in self._calls:
            raise ValueError(f"turn {turn} has no call {position}")
        return self._calls[turn, position]

    def _turn_of(self, exchange: Exchange) -> Turn:
        dialect = DIALECTS[exchange.request.api]
        sent = exchange.sent or exchange.request
        if id(sent.settings) not in self._setups:
            self._setups[id(sent.settings)] = dialect.setup(sent.settings)
        turn = dialect.turn(exchange, exchange.conversation not in self._conversations, self._setups[id(sent.settings)])
        if exchange.asked_by:
            return replace(turn, prompt=dialect.prompt(sent.added, opening=True))
        return self._text_calls.read(turn)

    def _add_turn(self, turn: Turn) -> None:
        if turn.number != len(self._turns) + 1:
            raise ValueError(f"turn {turn.number} stands where turn {len(self._turns) + 1} should")
        self._turns.append(turn)
        self._conversations.add(turn.conversation)
        self._calls.update((call.place, call) for call in turn.calls)

    def turn(self, number: int) -> Turn:
        """One turn as it stands, at a cost that does not grow with the run."""
        turn = self._turns[number - 1]
        turn = replace(turn, calls=tuple(self._calls[call.place] for call in turn.calls))
        return Run((turn,)).with_error_text(self._error_text).turns[0]

    def run(self, source: str = "", warnings: Iterable[str] = ()) -> Run:
        ending = next((entry for entry in reversed(self._entries) if isinstance(entry, Ending)), None)
        run = Run(
            tuple(replace(turn, calls=tuple(self._calls[call.place] for call in turn.calls)) for turn in self._turns),
            source,
            solved=self._header.solved,
            task=self._header.task,
            cut_off=ending is None or ending.outcome not in WHOLE_ENDINGS,
            actions=tuple(entry for entry in self._entries if isinstance(entry, Action)),
            entries=tuple(self._entries),
            warnings=tuple(warnings),
        )
        return _with_edited_prompts(with_text_calls(run, self._header.text_calls)).with_error_text(self._error_text)


def _with_edited_prompts(run: Run) -> Run:
    """What the user said by an edit is a prompt, and a result in text that an edit replaced is none."""
    edits, turns = run.all(Edit), list(run.turns)
    for edit in edits:
        if edit.change == "result" and edit.was:
            asked = turns[edit.turn - 1]
            after = next((turn for turn in turns[edit.turn :] if turn.conversation == asked.conversation), None)
            if after and after.prompt and after.prompt.strip() == edit.was.strip():
                turns[after.number - 1] = replace(after, prompt=task_after(asked, edit.was))
    for edit in edits:
        if edit.change == "say" and edit.turn <= len(turns):
            turns[edit.turn - 1] = turns[edit.turn - 1].after_saying([edit.text])
    return replace(run, turns=tuple(turns)) if edits else run


def run_of(entries: Iterable[Entry], source: str = "") -> Run:
    builder = RunBuilder()
    for entry in entries:
        builder.add(entry)
    return builder.run(source)


def entries_of(run: Run) -> Iterator[Entry]:
    """What a cassette of the run holds between its header and its ending."""
    yield from (entry for entry in run.entries if not isinstance(entry, Header | Ending))
    if run.first(Exchange) or run.first(Turn):
        return
    for turn in run.turns:
        yield turn
        for call in turn.calls:
            if call.result is not None:
                yield Result(call.turn, call.position, call.result, call.flagged, call.refused)


def outcome_text(outcome: Object) -> str | None:
    """What a hooked function gave, as text."""
    if "raised" in outcome:
        return f"{outcome['raised']['type']}: {outcome['raised']['text']}"
    if "value" not in outcome:
        return None
    return outcome["value"] if isinstance(outcome["value"], str) else dumps(outcome["value"])

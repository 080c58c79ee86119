"""Reads a recording's entries as a run: each exchange is read by its API, and given to the builder of turns."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from replay.apis import DIALECTS
from replay.apis.text_calls import TextCalls, task_after, with_text_calls
from replay.model.builder import TurnBuilder
from replay.model.entries import Edit, Ending, Exchange, Header, Result, ToolRun
from replay.model.failures import ERROR_TEXT, error_text_in
from replay.model.patterns import Searcher
from replay.model.run import Action, Entry, Run
from replay.model.turns import Setup, ToolCall, Turn
from replay.values import Object, dumps

WHOLE_ENDINGS = ("finished", "imported")


class EntryReader:
    """Takes a recording's entries in order. One that does not fit those before it raises ValueError."""

    def __init__(self) -> None:
        self._header = Header()
        self._error_text: Searcher = ERROR_TEXT
        self._text_calls = TextCalls()
        self._entries: list[Entry] = []
        self._built = TurnBuilder()
        self._setups: dict[int, Setup] = {}  # by the id of the settings, which most requests share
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
            self._find_call_in_text(entry.turn, entry.text)
            self._built.answer(entry)
        elif isinstance(entry, ToolRun) and entry.turn is not None and entry.call is not None:
            self._built.put_call(_after_tool_run(self._built.call(entry.turn, entry.call), entry))
        elif isinstance(entry, Edit):
            self._check_edit(entry)
            if entry.late and entry.change == "args":
                self._rewrite_call(entry)
        elif isinstance(entry, Action) and entry.call is not None:
            self._built.call(entry.turn, entry.call)

    def turn(self, number: int) -> Turn:
        """One turn as it stands, at a cost that does not grow with the run."""
        return Run((self._built.turn(number),)).with_error_text(self._error_text).turns[0]

    def run(self, source: str = "", warnings: Iterable[str] = ()) -> Run:
        ending = next((entry for entry in reversed(self._entries) if isinstance(entry, Ending)), None)
        run = Run(
            self._built.turns(),
            source,
            solved=self._header.solved,
            task=self._header.task,
            cut_off=ending is None or ending.outcome not in WHOLE_ENDINGS,
            actions=tuple(entry for entry in self._entries if isinstance(entry, Action)),
            entries=tuple(self._entries),
            warnings=tuple(warnings),
        )
        return _with_edited_prompts(with_text_calls(run, self._header.text_calls)).with_error_text(self._error_text)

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
        if turn.number != self._built.count + 1:
            raise ValueError(f"turn {turn.number} stands where turn {self._built.count + 1} should")
        self._built.put(turn)
        self._conversations.add(turn.conversation)

    def _find_call_in_text(self, number: int, result: str) -> None:
        """A result may be the first sign that the agent runs what the model writes."""
        if 0 < number <= self._built.count and not self._built.has_calls(number):
            self._built.put(self._text_calls.read_answered(self._built.turn(number), result))

    def _check_edit(self, edit: Edit) -> None:
        count = self._built.count
        if edit.change == "result":
            self._find_call_in_text(edit.turn, edit.was or "")
            self._built.call(edit.turn, edit.call or 0)
        elif not (edit.turn == count + 1 if edit.change == "say" else 0 < edit.turn <= count):
            raise ValueError(f"an edit of turn {edit.turn} cannot stand after turn {count}")

    def _rewrite_call(self, edit: Edit) -> None:
        """Make the run read as if the edit had come before its turn was written."""
        from replay.apis.composers import with_other_args  # it loads every API

        old, call = self._built.turn(edit.turn), self._built.call(edit.turn, edit.call or 0)
        if old.exchange is None:
            raise ValueError(f"turn {edit.turn} has no reply to edit")
        exchange = with_other_args(old.exchange, call, edit.args, self._header.text_calls)
        self._built.put(replace(self._turn_of(exchange), prompt=old.prompt))
        at = next(at for at in reversed(range(len(self._entries))) if self._entries[at] is old.exchange)
        self._entries[at], self._entries[-1] = exchange, edit._replace(late=False)


def _after_tool_run(call: ToolCall, ran: ToolRun) -> ToolCall:
    """The call with its time. Until a model is sent its result, it has what the hooked function gave."""
    call, text = replace(call, seconds=ran.seconds), outcome_text(ran.outcome)
    if call.result is not None or text is None:
        return call
    failed = "raised" in ran.outcome and not ran.outcome.get("intended")
    return replace(call.answered(Result(*call.place, text, error=failed)), delivered=False)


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
    builder = EntryReader()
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

"""The model's view of a conversation: the agent's history, with edits, and what guards hid, added and took out."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from replay.apis.base import Dialect
from replay.apis.parts import Editor, ResultEdit
from replay.engine.requests import AgentRequest, FollowUp
from replay.guards.base import advice_text
from replay.guards.session import text_for
from replay.model.entries import Edit
from replay.model.run import Action
from replay.model.turns import Place, ToolCall, Turn
from replay.values import Json, Object, as_text, dumps, group_by

LEFT_OUT = "[This result was left out.]"


class FollowUpEdit(NamedTuple):
    """A change to the text that followed a reply, and the messages to put before that text."""

    change: ResultEdit
    hidden: list[Object]


class ModelHistory:
    """Keeps what guards have done to each call, and spells a request as the model must get it."""

    def __init__(self) -> None:
        self.unlike_recording = False  # replayed turns now follow other words than those that the model had
        self._rewritten: set[int] = set()  # conversations whose earlier history is no longer as the model had it
        self._touched: set[int] = set()
        self._refusals: dict[Place, str] = {}
        self._withholdings: set[Place] = set()  # the calls whose tool is withheld from the turn after
        self._notes: dict[Place, str] = {}
        self._edits: dict[Place, str | None] = {}
        self._set_results: dict[Place, str] = {}
        self._edited: set[int] = set()  # conversations that a user has edited
        self._latest_turn: dict[int, int] = {}  # by conversation

    def is_rewritten(self, conversation: int) -> bool:
        """Whether a reply in the history may follow something else than it did when the model made it."""
        return self.unlike_recording or conversation in self._rewritten

    def note_rewrite(self, conversation: int) -> None:
        """For a withheld tool. Thinking is bound to the tools too, both now and when they are back."""
        self._rewritten.add(conversation)

    def add_turn(self, turn: Turn) -> None:
        self._latest_turn[turn.conversation] = turn.number

    def _is_past(self, conversation: int, turn: int) -> bool:
        """A call that was still running gets its last result after later turns."""
        return turn < self._latest_turn.get(conversation, 0)

    def apply(self, action: Action) -> None:
        place = (action.turn, action.call or 0)
        if action.action == "refuse":
            self._refusals.setdefault(place, text_for(action))
        elif action.action == "withhold":
            self._withholdings.add(place)
            self.note_rewrite(action.conversation)
        elif action.action == "advise":
            self._notes[place] = "\n".join(filter(None, (self._notes.get(place), advice_text(action.message))))
            if self._is_past(action.conversation, action.turn):
                self._rewritten.add(action.conversation)
        elif action.action == "curate":
            self._edits.update(action.edits)
            self._rewritten.add(action.conversation)
        self._touched.add(action.conversation)

    def edit(self, conversation: int, edit: Edit) -> None:
        """Note a user's edit. A changed call is in the agent's own history, and what was said is in the request."""
        self._edited.add(conversation)
        if edit.behind or self._is_past(conversation, edit.turn):
            self._rewritten.add(conversation)
        if edit.change == "result":
            self._set_results[edit.turn, edit.call or 0] = edit.text
        if edit.change != "args":
            self._touched.add(conversation)

    def withheld_from(self, request: AgentRequest) -> set[str]:
        """The tools that the model must not call in a request's next turn."""
        calls = request.previous_turn.calls if request.previous_turn else ()
        return {call.name for call in calls if call.place in self._withholdings}

    def summary_prompt(self, action: Action, calls: Mapping[Place, ToolCall]) -> str:
        """A curation's instruction, then its calls with their results as the model now gets them."""
        edited = (calls[place] for place in sorted(action.edits) if place in calls)
        texts = ((call, self._edits.get(call.place, call.result)) for call in edited)
        told = (f"{call.name}({dumps(call.args)})\n{text}" for call, text in texts if text is not None)
        return "\n\n".join((action.summary or "", *told))

    def body_for(self, request: AgentRequest) -> Object:
        """What to send for the request's next turn. It is `request.body` itself while no guard has had a say."""
        dialect, body = request.dialect, request.body
        if request.conversation in self._edited:
            # What the server holds is the history without the edits.
            *_, opening = request.ancestry()
            if (released := dialect.without_server_history(body, opening.record.settings)) is not None:
                return {**released, dialect.history_field: self.whole_history(request)}
        if request.conversation not in self._touched:
            return request.body
        previous = request.previous_turn
        if previous and (resumed := dialect.resume(body, reply_of(previous))) is not None:
            following = [] if request.turns else dialect.history(body)
            following = list(chain(*edited_follow_ups(request, following, self._follow_up_edit)))
            said = _said(request, len(request.turns))
            return {**resumed, dialect.history_field: [*self._results(dialect, previous, following), *said]}
        messages = [*self._history(request), *self._unseen(request, request.turns)]
        for hidden in request.turns:
            body = dialect.carried_on(body, reply_of(hidden))
        return {**body, dialect.history_field: messages}

    def whole_history(self, request: AgentRequest) -> list[Object]:
        """All that the model is to get for a request of a conversation in which each holds only what is new."""
        dialect, messages = request.dialect, []
        previous: Turn | None = None
        for step in reversed(list(request.ancestry())):
            given = dialect.history(dialect.join(step.record.settings, step.record.messages()))
            given = list(chain(*edited_follow_ups(step, given, self._follow_up_edit)))
            messages += self._whole_turn(dialect, previous, given) if previous else given
            hidden = step.turns if step is request else step.turns[:-1]
            messages += self._unseen(step, hidden)
            previous = step.turns[-1] if step.turns else None
        return messages

    def _unseen(self, step: AgentRequest, hidden: list[Turn]) -> list[Object]:
        """What the model has, and the agent has not, between a request's messages and the reply to it."""
        messages = _said(step, 0)
        for count, turn in enumerate(hidden, 1):
            messages += [*self._whole_turn(step.dialect, turn, []), *_said(step, count)]
        return messages

    def _history(self, request: AgentRequest) -> list[Object]:
        dialect, history = request.dialect, request.dialect.history(request.body)
        edited = edited_follow_ups(request, history, self._follow_up_edit)
        chunks, end, step, spans = [], len(history), request.parent, dialect.replies_in(history)
        while span := next(spans, None):
            reply = history[span.start : span.stop]
            # An agent may have trimmed turns out of its history, or put in some of its own.
            found, key = step, dialect.key(reply)
            while found is not None and found.key != key:
                found = found.parent
            if found is None:
                continue
            *hidden, last = found.turns
            following, merged = list(chain(*edited[span.stop : end])), _is_merged(reply, found)
            if found.answered_in_text:
                chunks.append([*reply, *following])
            else:
                if hidden or merged or any(call.place in self._refusals for call in last.calls):
                    reply = dialect.sent_back(reply_of(last))
                chunks.append(self._turn(dialect, last, reply, following, may_go=not found.resumed))
            chunks.append(self._unseen(found, hidden))
            end, step = span.start, found.parent
            if merged:  # the paused piece is taken as a reply of its own, since hidden turns may stand on either side
                history, edited = [*history[:end], *found.resumed], [*edited[:end], *([each] for each in found.resumed)]
                end, spans = len(history), dialect.replies_in(history)
        return list(chain(*edited[:end], *reversed(chunks)))

    def _follow_up_edit(self, step: AgentRequest) -> FollowUpEdit:
        """What becomes of the text that a request added. It has to tell of refusals too, since no result can."""
        assert step.parent is not None
        *hidden, last = step.parent.turns
        calls = last.calls if step.brings_result else ()
        changes = [self._change(call.place) for call in calls]
        refusals = [f"{call}: {self._refusals[call.place]}" for call in calls if call.place in self._refusals]
        notes = dict.fromkeys([*refusals, *(change.note for change in changes if change.note)])
        text = next((each.text for each in reversed(changes) if each.text is not None), None)
        unplaced = [] if step.parent.key else self._unseen(step.parent, hidden)  # otherwise they go before the reply
        return FollowUpEdit(ResultEdit(text, "\n".join(notes)), unplaced)

    def _whole_turn(self, dialect: Dialect, turn: Turn, following: list[Object]) -> list[Object]:
        return self._turn(dialect, turn, dialect.sent_back(reply_of(turn)), following)

    def _turn(
        self, dialect: Dialect, turn: Turn, reply: list[Object], following: list[Object], may_go: bool = True
    ) -> list[Object]:
        if may_go and turn.calls and all(self._edits.get(call.place, "") is None for call in turn.calls):
            ids = {call.id for call in turn.calls}
            edited = (
                dialect.edit_results(each, lambda id_: None if id_ in ids else ResultEdit()) for each in following
            )
            kept = [message for message in edited if message is not None]
            # Servers have rules on what may follow what. So a turn stays, without its results, if more came with them.
            if not kept or dialect.from_model(kept[0]):
                return kept
        return [*reply, *self._results(dialect, turn, following)]

    def _results(self, dialect: Dialect, turn: Turn, following: list[Object]) -> list[Object]:
        changes = [(call.id, self._change(call.place)) for call in turn.calls if call.place not in self._refusals]
        if any(change != ResultEdit() for _, change in changes):
            editor = _editor(changes)
            edited = (dialect.edit_results(each, editor) for each in following)
            following = [message for message in edited if message is not None]
        refused = {
            call.position: (as_text(self._change(call.place).applied_to(self._refusals[call.place], "text")), True)
            for call in turn.calls
            if call.place in self._refusals
        }
        if refused and turn.calls[0].in_text:
            return [user_message(dialect, refused[0][0]), *following]
        return dialect.with_results(dialect.answers(reply_of(turn), refused), following) if refused else following

    def _change(self, place: Place) -> ResultEdit:
        text = (self._edits[place] or LEFT_OUT) if place in self._edits else self._set_results.get(place)
        return ResultEdit(text, self._notes.get(place, ""), clears_error=place in self._set_results)


def _said(request: AgentRequest, after_turns: int) -> list[Object]:
    texts = request.said.get(after_turns)
    return [user_message(request.dialect, "\n\n".join(texts))] if texts else []


def _is_merged(reply: list[Object], request: AgentRequest) -> bool:
    """Whether a reply in the agent's history begins with the paused one that it carried on."""
    if not request.resumed or request.answered_in_text:
        return False
    dialect = request.dialect
    now, then = (dialect.message_parts(each)[:1] for each in (dialect.normalise(reply[0]), request.resumed[0]))
    if not then or now == then:
        return True
    if not now:
        return False
    # The text may have been joined with what followed it.
    whole, begun = dialect.read_part(now[0]), dialect.read_part(then[0])
    return bool(begun.text or begun.thinking) and (whole.text + whole.thinking).startswith(begun.text + begun.thinking)


def _editor(changes: list[tuple[str, ResultEdit]]) -> Editor:
    """Calls may share an id, and their results then come in their order. The last change holds for any more."""
    by_id = group_by(changes, lambda change: change[0])

    def edit(call_id: str) -> ResultEdit:
        left = by_id.get(call_id, [(call_id, ResultEdit())])
        return (left.pop(0) if len(left) > 1 else left[0])[1]

    return edit


def with_summary(action: Action, summary: str) -> Action:
    """A curation with the model's summary after its last edit. With no summary, nothing may be taken out."""
    if not summary.strip() or not action.edits:
        return replace(action, edits={}, message="No summary came, so nothing changed.")
    last = max(action.edits)
    return replace(action, edits={**action.edits, last: f"{action.edits[last] or ''}\n{summary}".strip()})


def reply_of(turn: Turn) -> Object:
    assert turn.exchange is not None
    assert turn.exchange.reply is not None
    return turn.exchange.reply


# Where the agent tells a result as a user's message, and may leave out the reply.


def edited_follow_ups(
    request: AgentRequest, history: list[Object], edit_for: Callable[[AgentRequest], FollowUpEdit]
) -> list[list[Object]]:
    """For each message of a history, those that the model gets in its place."""
    dialect, replaced = request.dialect, [[message] for message in history]
    for index, step, follow_up in _follow_ups_in(request, history):
        change, hidden = edit_for(step)
        if change == ResultEdit() and not hidden:
            continue
        # One message may hold several. They come last first, so the places of the others stay as they are.
        message, *rest = replaced[index]
        text = dialect.user_text(message) or ""
        end = follow_up.start + len(follow_up.text)
        text = text[: follow_up.start] + as_text(change.applied_to(text[follow_up.start : end], "text")) + text[end:]
        if hidden and follow_up.known:
            before, after = (user_message(dialect, part) for part in (text[: follow_up.known], text[follow_up.known :]))
            replaced[index] = [before, *hidden, after, *rest]
        else:
            replaced[index] = [*hidden, *_reworded(dialect, message, text), *rest]
    return replaced


def _follow_ups_in(request: AgentRequest, history: list[Object]) -> Iterator[tuple[int, AgentRequest, FollowUp]]:
    """Each request's follow-up with the message that now holds it, newest first, as far back as the history goes."""
    index, step = len(history) - 1, request
    while step.parent:
        if follow_up := step.follow_up:
            while index >= 0 and not _holds(request.dialect.user_text(history[index]), follow_up):
                index -= 1
            if index < 0:
                return
            yield index, step, follow_up
            if not follow_up.known:  # a message that has grown may hold the follow-up before it too
                index -= 1
        step = step.parent


def _holds(text: str | None, follow_up: FollowUp) -> bool:
    if text is None:
        return False
    return text.startswith(follow_up.text, follow_up.start) or (
        not follow_up.start and follow_up.text.startswith(f"{text}\n\n")
    )


def user_message(dialect: Dialect, text: str) -> Object:
    return dialect.history(dialect.question("", text, 1))[0]


def _reworded(dialect: Dialect, message: Object, text: str) -> list[Object]:
    """A message with other text. As far as can be, it keeps its other fields and its images."""
    before = dialect.user_text(message) or ""
    changed = _with_text({name: value for name, value in message.items() if name != "role"}, before, text)
    if dialect.user_text(message | changed) == text:
        return [message | changed]
    if text.startswith(before):
        return [message, user_message(dialect, text.removeprefix(before).strip())]
    return [user_message(dialect, text)]


def _with_text(value: Json, before: str, text: str) -> Json:
    if isinstance(value, dict):
        return {name: each if name == "type" else _with_text(each, before, text) for name, each in value.items()}
    if isinstance(value, list):
        return [_with_text(each, before, text) for each in value]
    return text if value == before else value

"""Calls that a model writes in its text. It knows only turns, so it serves live runs, cassettes and logs alike."""

from dataclasses import replace

from replay.dialects import DIALECTS
from replay.dialects.text_calls.notations import NOTATIONS, Notation, OwnNotation, is_observation, notations_asked_for
from replay.entries import Header, Result, Transcript
from replay.run import IN_TEXT, Run, Setup, ToolCall, Turn

AUTOMATIC, NO_TEXT_CALLS = "auto", "none"  # words that may stand in place of a pattern
MANY_TURNS = 5
NEW_TASK = "\nNew task:\n"


class TextCalls:
    """Finds the calls in one run's text. Show it each conversation's turns in order.

    Code in a reply is a call only with evidence that the agent runs it: the user's pattern, the agent's instructions,
    or an answer that only a harness would write.
    """

    def __init__(self, pattern: str | None = None) -> None:
        self._off = pattern == NO_TEXT_CALLS
        self._own = None if pattern in (None, AUTOMATIC, NO_TEXT_CALLS) else OwnNotation(pattern or "")
        self._notations: dict[int, list[Notation]] = {}
        self._with_tools: set[int] = set()  # conversations that have the API's own calls

    def _asked_for(self, setup: Setup | None, task: str | None) -> list[Notation]:
        setup = setup or Setup()
        return [] if setup.tools or self._off else notations_asked_for(setup.system, task or "")

    def expected_in(self, conversation: int) -> bool:
        return self._own is not None or bool(self._notations.get(conversation))

    def expected_after(self, setup: Setup, task: str | None) -> bool:
        """Whether the reply to a request that builds on no earlier one may hold a call."""
        return self._own is not None or bool(self._asked_for(setup, task))

    def read(self, turn: Turn) -> Turn:
        """The turn with the call that its text holds, if it holds one."""
        if turn.conversation in self._notations and not turn.from_scratch:
            notations = self._notations[turn.conversation]
        else:  # only its own instructions count, since it may ask for a summary of the conversation
            notations = self._open(turn)
        return self._with_call(turn, notations)

    def _open(self, turn: Turn) -> list[Notation]:
        if self._off or (turn.setup and turn.setup.tools):
            self._with_tools.add(turn.conversation)
        asked, known = self._asked_for(turn.setup, turn.prompt), self._notations.setdefault(turn.conversation, [])
        known += [each for each in asked if each not in known]
        return asked

    def _with_call(self, turn: Turn, notations: list[Notation]) -> Turn:
        if any(not call.in_text for call in turn.calls):
            self._with_tools.add(turn.conversation)
        if turn.calls or (turn.exchange and turn.exchange.asked_by):  # nobody runs a summary
            return turn
        readers = [each.read for each in (self._own, *notations) if each]
        found = next(filter(None, (read(turn.text) for read in readers)), None)
        return turn if found is None else replace(turn, calls=(ToolCall(*found, IN_TEXT, turn.number),))

    def read_answered(self, turn: Turn, answer: str) -> Turn:
        """Look again at a turn with no call, now that the message after it is known."""
        if turn.calls or turn.conversation in self._with_tools or not is_observation(answer):
            return turn
        known = self._notations[turn.conversation]
        known += [notation for notation in NOTATIONS if notation.read(turn.text)][:1]
        return self._with_call(turn, known)


def pattern_in(header: Header) -> str | None:
    """The pattern by which a cassette was recorded."""
    return header.text_calls or (NO_TEXT_CALLS if header.first_rules else None)


def with_text_calls(run: Run, pattern: str | None = None) -> Run:
    """The run with the calls in its text. The message after each is its result, and no longer a prompt."""
    if pattern == NO_TEXT_CALLS:
        return run
    finder, turns = TextCalls(pattern), list(run.turns)
    latest: dict[int, int] = {}  # where each conversation's last turn stands
    for at, turn in enumerate(run.turns):
        before = latest.get(turn.conversation)
        if before is not None and turn.prompt is not None and not turn.from_scratch:
            turns[before] = _answered(finder, turns[before], turn.prompt)
            if _is_result(turn.prompt, turns[before]):
                turn = replace(turn, prompt=task_after(turns[before], turn.prompt))
        turns[at], latest[turn.conversation] = finder.read(turn), at
    last_words = _last_words(run) if turns and turns[-1].text else None
    if last_words is not None:
        turns[-1] = _answered(finder, turns[-1], last_words)
    return replace(run, turns=tuple(turns))


def unseen_calls(run: Run) -> str | None:
    """A hint for a run that has many turns and no call."""
    if len(run.turns) < MANY_TURNS or any(turn.calls or turn.server_calls for turn in run.turns):
        return None
    return (
        f"No tool call was seen in {len(run.turns):,} turns. If the agent acts on the model's text, guards do not see "
        "that and a play does it again: say what a call looks like with --text-calls REGEX."
    )


def may_act_unseen(run: Run) -> bool:
    """Whether a run with no call may yet have acted: it answered many replies, or one that reads like a call."""
    if any(turn.calls or turn.server_calls for turn in run.turns):
        return False
    last = {turn.conversation: turn for turn in run.turns}
    answered = [turn.text for turn in run.turns if turn is not last[turn.conversation]]
    return len(answered) >= MANY_TURNS - 1 or any(each.read(text) for text in answered for each in NOTATIONS)


def _answered(finder: TextCalls, turn: Turn, message: str) -> Turn:
    turn = finder.read_answered(turn, message)
    if not turn.calls or not turn.calls[0].in_text or (turn.calls[0].result is not None and turn.calls[0].delivered):
        return turn
    return replace(turn, calls=(turn.calls[0].answered(Result(turn.number, 0, message)),))


def _is_result(message: str, turn: Turn) -> bool:
    return any(
        call.result is not None and (call.in_text or is_report(call.result)) and call.result in message
        for call in turn.calls
    )


def task_after(turn: Turn, result: str) -> str | None:
    """The user's next task, which smolagents sends in one message with the result of its final answer."""
    _, mark, task = result.rpartition(NEW_TASK)
    ended = any("final_answer" in f"{call.name} {call.args}" for call in turn.calls)
    return mark.lstrip() + task if mark and ended else None


def is_report(text: str) -> bool:
    """Whether a user's message is how an agent tells what came of a call."""
    return is_observation(text) or text.lstrip().startswith("Error:")


def _last_words(run: Run) -> str | None:
    """What a list of messages has after its last reply."""
    transcript = run.first(Transcript)
    return transcript and DIALECTS[transcript.request.api].prompt(transcript.request.added, opening=False)

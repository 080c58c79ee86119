"""The `spiral` guard."""

from collections import Counter
from dataclasses import dataclass, field

from replay.guards import calls
from replay.guards.base import Advise, Guard, NextTurn, Refuse, Stop, at_least
from replay.guards.calls import changed_something, is_waiting
from replay.guards.fingerprints import Recent
from replay.guards.progress import NEW_SHARE, News, ResultNews, Setbacks, is_summary
from replay.guards.rambling import Ramble, Rambles
from replay.model.turns import ToolCall, Turn

MOST_WAITS = 60
REFUSED_TURNS_BEFORE_STOP = 3
MOST_RESTARTS = 6  # turns in a row that begin the history again, and make no call
MOST_TWINS = 20  # equal calls in one reply, where they may be meant: clicks, or throws of a die


class Spiral(Guard):
    """Advise, then refuse, then stop, when calls bring nothing new. This is the guard to start with.

    A result is stale if the model has had it before, apart from noise such as times. A stale result earns advice if it
    is an error, follows the same call, or is the third in a row (`patience`). A call that keeps failing is then
    refused, and so is the same deed for the fourth time. A repeat that succeeds may be a scroll or a poll, so it is
    refused only after seven stale results in a row. Varied arguments get about as long. After three turns with
    refusals, the next is a stop. News, from a tool or from the user, wipes the slate. So does waiting, up to 60 times.
    """

    calls_suffice = True

    def __init__(self, patience: int = 3) -> None:
        self.patience = at_least(1, patience, "the patience")
        self._news, self._standstill, self._setbacks = News(), Standstill(), Setbacks(self.patience)
        self._twins: Counter[int] = Counter()
        self._refused_turns: set[int] = set()
        self._last_asked = self._last_answered = 0  # the identities of two calls
        self._waited = 0  # results in a row that were waits
        self._bare_replies = 0  # replies in a row with no call, and no news from the user
        self.idle_replies = 0  # the latest of those that say nothing new. It is 0 until they could exhaust the patience
        self._had_calls = True
        self._asked_again_in = 0  # the last turn that made calls because the user repeated a message
        self._has_begun = False
        self._restarts = 0
        self._rambles = Rambles()
        self.ramble: Ramble | None = None  # what the last reply repeated until it was cut off
        self._fresh_starts = 0  # turns with calls in a row that each came after a summary, or began the history again

    @property
    def stale_results(self) -> int:
        return self._standstill.results

    def before_turn(self, turn: NextTurn) -> Stop | None:
        return self.stop_for_replies()

    def stop_for_replies(self) -> Stop | None:
        """The stop that is due if the replies so far keep making no call."""
        if self.ramble and not self.ramble.call:
            return Stop(f"The last reply did nothing but repeat itself, {self.ramble.times:,} times.")
        if self.idle_replies >= self.patience:
            return Stop("The model keeps giving the same reply to the same message, and makes no call.")
        if self._restarts >= MOST_RESTARTS:
            return Stop("The agent keeps starting its history afresh, and the model makes no call.")
        return None

    def after_turn(self, turn: Turn) -> None:
        self._twins.clear()
        self.ramble = self._rambles.in_turn(turn)
        # An agent that begins again, after an empty reply or an overflow, only retells what the model has had.
        is_retold = turn.from_scratch and self._has_begun
        self._has_begun = True
        self._restarts = self._restarts + 1 if is_retold and not turn.calls else 0
        starts_afresh = is_retold or is_summary(turn.prompt or "")
        has_news = turn.prompt is not None and self._news.in_message(turn.prompt) and not is_retold
        if has_news:
            self._setbacks = Setbacks(self.patience)
            self._move_on()
        elif turn.calls and not (self._had_calls or starts_afresh):
            self._asked_again_in = turn.number
        if turn.calls:
            self._fresh_starts = self._fresh_starts + 1 if starts_afresh else 0
        self._had_calls = bool(turn.calls) or is_retold
        is_busy = turn.calls or turn.server_calls or turn.attachments
        if not is_busy:
            self._news.note_reply(turn.text)
        self._bare_replies = 0 if is_busy or has_news else self._bare_replies + 1
        may_be_idle = self._bare_replies >= self.patience
        self.idle_replies = min(self._bare_replies, self._news.old_replies()) if may_be_idle else 0

    def before_call(self, call: ToolCall) -> Refuse | Stop | None:
        identity = calls.identity(call)
        refusal = self._refusal(call, identity)
        self._last_asked = identity
        if refusal is None:
            return None
        self._refused_turns.add(call.turn)
        return Stop(refusal.message) if len(self._refused_turns) > REFUSED_TURNS_BEFORE_STOP else refusal

    def _refusal(self, call: ToolCall, identity: int) -> Refuse | None:
        if self.ramble and self.ramble.is_in(call):
            return Refuse(f"The arguments of {call.name} repeat one text until they are cut off.")
        still, twins = self._standstill, self._twins[identity]
        self._twins[identity] += 1
        if twins >= self.patience and (twins >= MOST_TWINS or calls.only_looks(call) or calls.is_deed(call)):
            return Refuse(f"This reply already calls {call.name} with these arguments.")
        if self._is_asked_for(call):
            return None
        if self._setbacks.is_done(identity, twins):
            return Refuse(f"{call.name} has already done this, more than once. Do not repeat it.")
        if identity in still.calls and self._has_had_its_chance(identity):
            reason = f"{call.name} keeps giving the same result for these arguments, and nothing else has changed."
            return Refuse(reason, dead_end=still.calls[identity] or calls.only_looks(call))
        if still.strikes[call.name] >= 2 * self.patience:
            # The next call may be a real change of course through the same tool, so it gets a chance.
            still.strikes[call.name] -= 1
            self._setbacks.forgive(call.name)
            how = "failing in the same way" if still.failing else "giving what it gave before"
            reason = f"{call.name} keeps {how}, whatever the arguments."
            return Refuse(reason, dead_end=still.failing or calls.only_looks(call))
        setback = self._setbacks.reason_to_refuse(call, identity)
        return Refuse(setback, dead_end=True) if setback else None

    def _has_had_its_chance(self, identity: int) -> bool:
        """Whether a call that repeats its result is now a loop. One that succeeds may be a scroll, or a poll."""
        still = self._standstill
        is_sure = still.calls[identity] or self._waited >= MOST_WAITS or self._fresh_starts > 1
        if is_sure:
            return still.advised and (identity == self._last_asked or still.results >= self.patience)
        return still.results > 2 * self.patience

    def _is_asked_for(self, call: ToolCall) -> bool:
        """Whether the user asked for this call, by having the agent check one thing again."""
        return call.turn == self._asked_again_in and call.position == 0

    def after_call(self, call: ToolCall) -> Advise | None:
        identity = calls.identity(call)
        at_once, self._last_answered = identity == self._last_answered, identity
        news = self._news.in_result(call, identity)
        if news.is_news:
            if self._setbacks.has_counts and changed_something(call):
                self._setbacks.note_change()
            self._move_on()
        elif self._waited < MOST_WAITS and not news.is_deed_again and is_waiting(call):  # a receipt may say "pending"
            self._waited += 1
            self._standstill = Standstill()
            self._setbacks.note_change()
            return None
        if self._is_asked_for(call):
            return None
        self._setbacks.add(call, identity, news)
        if news.is_news:
            return None
        self._standstill.add(call, identity, news)
        if not (news.is_error or news.is_deed_again or at_once or self.stale_results >= self.patience):
            return None  # such as tests that still pass after an edit
        self._standstill.advised = True
        if news.is_error:
            return Advise(f"{call.name} has failed in this way before. Change the approach instead of trying again.")
        if news.is_deed_again:
            return Advise(f"{call.name} had already done this, and has now done it again.")
        return Advise(f"{call.name} has given this result before. Call it again only if you expect a change.")

    def _move_on(self) -> None:
        if self._standstill.results:
            self._standstill = Standstill()
        self._waited = 0
        if self._refused_turns and not self._setbacks.is_stuck:
            self._refused_turns.clear()


@dataclass
class Standstill:
    """What has happened since the last news."""

    results: int = 0
    advised: bool = False
    calls: dict[int, bool] = field(
        default_factory=dict
    )  # those that gave the same twice running, and whether they fail
    marks: Recent = field(default_factory=lambda: Recent(10_000))
    strikes: Counter[str] = field(default_factory=Counter)  # by tool: other calls that gave a known error or answer
    struck_in: int = 0  # a reply whose calls all fail alike is one mistake
    failing: bool = False

    def add(self, call: ToolCall, identity: int, news: ResultNews) -> None:
        if news.as_last_time:
            self.calls[identity] = news.is_error or calls.tells_of_failure(call)
        elif self.struck_in != call.turn and (news.is_error or self.marks.has_most_of(news.marks, NEW_SHARE)):
            self.strikes[call.name] += 1
            self.struck_in, self.failing = call.turn, news.is_error
        self.marks.add(news.marks)
        self.results += 1

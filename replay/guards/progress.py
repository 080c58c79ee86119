"""Whether a conversation is getting anywhere: news, failures that come back, and wasted work."""

import re
from typing import NamedTuple

from replay.guards import calls, fingerprints, receipts
from replay.guards.calls import SHORT, fails_in_detail, is_error, is_waiting, says_not_there
from replay.guards.fingerprints import Latest, Recent, fingerprint, line_fingerprints, once_per_call
from replay.model.patterns import lazy_regex
from replay.model.turns import ToolCall
from replay.values import Json, once_per_text

WORTH_CLEANING = 2000  # a longer answer is only cleaned of noise once its call has come twice
PAGE_LINES, NEW_SHARE = 8, 0.1  # a page of so many lines is news if more than this share of them is
CALLS_KEPT = 32
MOST_UNREAD = 32  # replies
TURN_WEIGHT = 2  # percent. The latest turn has this much of the whole, and the turns before it share the rest
PAGE = 2000  # characters
COMPACTION_HINTS = ("compact", "summar", "so far", "g cont")  # each match below holds one, and they are quicker to find
COMPACTION = lazy_regex(
    r"compact(?:ed|ion)|summary of (?:the|our|your) (?:conv|work|prog)|conversation (?:so far|summary|was summari)"
    r"|being continued|\A\W*summary",
    re.IGNORECASE,
)


class ResultNews(NamedTuple):
    """Whether one result is news. `marks` stand for its content, so that a third sight can be told from a second."""

    is_news: bool
    marks: set[int]
    is_error: bool
    answer: int  # the result's fingerprint
    as_last_time: bool  # the same call gave this when it was last made
    is_deed_again: bool  # it did so but for a new id


@once_per_call
def gist_mark(call: ToolCall) -> int:
    """A fingerprint that is equal for results that differ only in noise."""
    return _gist_mark(call.result or "")


_gist_mark = once_per_text(lambda text: fingerprint(fingerprints.gist(text)))
_exact_mark = once_per_text(fingerprint)


@once_per_call
def _error_mark(call: ToolCall) -> int:
    arguments = tuple(text for _, text in calls.texts_in(call.args))
    return fingerprint(call.name, fingerprints.error_gist(call.result or "", arguments))


def is_summary(message: str) -> bool:
    """Whether a message is a summary that replaces the history."""
    start = message[:SHORT].casefold()
    return any(hint in start for hint in COMPACTION_HINTS) and COMPACTION.search(message, 0, SHORT) is not None


class News:
    """Tells the results and messages that are news to one conversation from those that it has had before."""

    def __init__(self) -> None:
        self._told, self._lines = Recent(2000), Recent(10_000)
        self._answers: Latest[list[int]] = Latest()  # what each recent call gave last, with and without noise
        self._last: tuple[str, Json, int] = ("", None, 0)  # the last call's tool and arguments, and its answer
        self._failures: Latest[tuple[int, int]] = Latest(CALLS_KEPT)  # by call: with no figures, and as it first came
        self._receipts: Latest[receipts.Receipt] = Latest(CALLS_KEPT)
        self._handles = receipts.FreshHandles()
        self._unread: list[str] = []  # replies that are not yet among what was told
        self._old_replies = 0
        self._last_reply = ""

    def in_message(self, text: str) -> bool:
        """Whether a user's message is news. A summary of the history is none, nor are the model's own last words."""
        gist = fingerprints.message_gist(fingerprints.without_quote(text, self._last_reply))
        self._last_reply = ""
        return bool(gist) and not self._told.seen(fingerprint("user", gist)) and not is_summary(text)

    def note_reply(self, text: str) -> None:
        """Most conversations never need `old_replies`, so a reply is read only when one does."""
        self._last_reply = text
        self._unread.append(text)
        if len(self._unread) > MOST_UNREAD:
            self.old_replies()

    def old_replies(self) -> int:
        """How many of the latest replies in a row had come before."""
        for text in self._unread:
            is_old = self._told.seen(fingerprint("model", fingerprints.gist(text)))
            self._old_replies = self._old_replies + 1 if is_old else 0
        self._unread.clear()
        return self._old_replies

    def in_result(self, call: ToolCall, identity: int) -> ResultNews:
        text, before = call.result or "", self._answers.get(identity)
        if self._failures and not (before and calls.fails(call)) and calls.changed_something(call):
            self._failures.clear()
        failed = is_error(call) or (call.failed and calls.counts_on(call, self._last[1]))
        page, renamed = self._handles.marks(call, asked_before=bool(before))
        if calls.fails(call):
            answers = [self._first_form(call, identity, _error_mark(call) if failed else gist_mark(call))]
        elif before or len(text) < WORTH_CLEANING:
            answers = [gist_mark(call), _exact_mark(text)]
        else:
            answers = [_exact_mark(text)]
        answers += [page] if page else []
        self._answers.put(identity, answers)
        as_last_time = not set(answers).isdisjoint(before or ())
        if is_deed_again := self._is_deed_again(call, identity):
            is_news, marks, as_last_time = False, {identity}, True
        elif failed:
            is_news, marks = not self._told.seen(answers[0]), {answers[0]}
        else:
            is_news, marks = self._in_answer(call, identity, answers, bool(before))
            if renamed and self._told.seen(renamed) and not as_last_time:
                is_news, marks = False, {renamed}
        self._last = call.name, call.args, answers[0]
        return ResultNews(is_news, marks, failed, answers[0], as_last_time, is_deed_again)

    def _first_form(self, call: ToolCall, identity: int, failure: int) -> int:
        """While nothing is changed, a call's failure with other figures is the failure that it had before."""
        form = fingerprint(fingerprints.without_figures(call.result or ""))
        if identity not in self._failures or self._failures[identity][0] != form:
            self._failures.put(identity, (form, failure))
        return self._failures[identity][1]

    def _is_deed_again(self, call: ToolCall, identity: int) -> bool:
        before, receipt = self._receipts.pop(identity, None), receipts.receipt_of(call)
        if receipt is None:
            return False
        self._receipts.put(identity, receipt)
        return before is not None and receipt.only_renumbers(before)

    def _in_answer(
        self, call: ToolCall, identity: int, answers: list[int], asked_before: bool
    ) -> tuple[bool, set[int]]:
        """Whether a result that is no error is news, and its marks.

        An answer belongs to its call: twenty records may all be "active". Only a page of text stands by itself.
        """
        text, marks = call.result or "", {identity ^ answer for answer in answers}
        known = self._told.has_any_of(marks)
        self._told.add(marks)
        if known:
            return False, {identity}
        name, args, last_answer = self._last
        if (name, last_answer) == (call.name, answers[0]) and not says_not_there(text) and calls.rewords(call, args):
            return False, {last_answer}
        lines = line_fingerprints(text)
        is_known_page = len(lines) >= PAGE_LINES and self._lines.has_most_of(lines, NEW_SHARE)
        self._lines.add(lines)
        # If the same call gives a page with one line changed, that line is what it was looking for.
        return not is_known_page or asked_before or not calls.only_looks(call), lines


class Setbacks:
    """Failures and deeds that keep coming back while other calls in between bring news.

    It counts one call's error, or one deed, while nothing else is changed, and one detailed failure whatever is.
    """

    def __init__(self, patience: int) -> None:
        self._patience = patience
        self._errors: Latest[tuple[int, int]] = Latest(CALLS_KEPT)  # by call: its error, and how often in a row
        self._deeds: Latest[int] = Latest(CALLS_KEPT)  # by call: how often it has been done again
        self._detailed: Latest[int] = Latest()  # by failure: how often it has come
        self._worn_out: set[str] = set()  # tools whose next call is refused

    @property
    def is_stuck(self) -> bool:
        """Whether a call is refused until something is changed."""
        return any(count > self._patience for _, count in self._errors.values()) or any(map(self.is_done, self._deeds))

    @property
    def has_counts(self) -> bool:
        """Whether `note_change` has anything to forget."""
        return bool(self._errors or self._deeds)

    def note_change(self) -> None:
        self._errors.clear()
        self._deeds.clear()

    def forgive(self, tool: str) -> None:
        self._worn_out.discard(tool)

    def add(self, call: ToolCall, identity: int, news: ResultNews) -> None:
        error, count = self._errors.pop(identity, (None, 0))
        if calls.fails(call):
            self._errors.put(identity, (news.answer, count + 1 if error == news.answer else 1))
        if news.is_deed_again:
            self._deeds.put(identity, self._deeds.get(identity, 0) + 1)
        if fails_in_detail(call) and not calls.only_looks(call) and not is_waiting(call):
            self._detailed.put(news.answer, self._detailed.get(news.answer, 0) + 1)
            if self._detailed[news.answer] > 2 * self._patience:
                self._worn_out.add(call.name)

    def is_done(self, identity: int, under_way: int = 0) -> bool:
        """Whether a deed has been done as often as may be, counting those that the same reply already asks for."""
        return identity in self._deeds and 1 + self._deeds[identity] + under_way >= self._patience

    def reason_to_refuse(self, call: ToolCall, identity: int) -> str | None:
        if identity in self._errors and self._errors[identity][1] > self._patience:
            return f"{call.name} keeps failing in the same way, and nothing has been changed in between."
        if call.name in self._worn_out and not calls.only_looks(call):
            self.forgive(call.name)
            return f"The same failure of {call.name} keeps coming back, whatever is changed. Find its cause first."
        return None


class Waste:
    """A running average of how wasted each turn was. A reply with several calls counts as its most wasted one."""

    def __init__(self) -> None:
        self._lines = Recent(10_000)
        self._turn = 0
        self._earlier = self._latest = 0.0  # what the turns before it add to the percentage, and what that turn adds
        self._paused = False

    @property
    def percent(self) -> float:
        return self._earlier + self._latest

    def add(self, call: ToolCall) -> float:
        """Count a call that has its result, and give the percentage as it now stands."""
        follows_pause, self._paused = self._paused, calls.pauses(call)
        if follows_pause or is_waiting(call):
            return self.percent
        if call.turn != self._turn:
            self._turn, self._earlier, self._latest = call.turn, self.percent * (1 - TURN_WEIGHT / 100), 0.0
        self._latest = max(self._latest, TURN_WEIGHT * self._wasted_share(call))
        return self.percent

    def _wasted_share(self, call: ToolCall) -> float:
        asked = "\n".join(text for _, text in calls.texts_in(call.args)) or call.name
        answer = call.result or ""
        old_in_call, old_in_answer = self._old_share(asked), self._old_share(answer)
        if old_in_call == old_in_answer == 1:
            return 1
        # Old text counts by its amount and not by its share, since every short result is mostly the harness's frame.
        old_text = old_in_call * len(asked) + old_in_answer * len(answer)
        return (old_in_call + min(old_text / PAGE, 1)) / 2

    def _old_share(self, text: str) -> float:
        """The share of its lines that have come before. A result in JSON has its line ends escaped."""
        lines = line_fingerprints(text.replace("\\n", "\n"))
        new = self._lines.count_new(lines)
        self._lines.add(lines)
        return 1 - new / len(lines) if lines else 1

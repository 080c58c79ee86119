"""Tells the results and messages that are news from those that the model has had before."""

import re
from typing import NamedTuple

from replay.guards.progress import calls, noise
from replay.guards.progress.memory import Latest, Recent, fingerprint, line_fingerprints, once_per_call
from replay.guards.progress.results import SHORT, is_error, says_not_there
from replay.run import ToolCall
from replay.text.patterns import lazy_regex
from replay.values import Json

WORTH_CLEANING = 2000  # a longer answer is only cleaned of noise once its call has come twice
PAGE_LINES, NEW_SHARE = 8, 0.1  # a page of so many lines is news if more than this share of them is
COMPACTION = lazy_regex(
    r"compact(?:ed|ion)|summary of (?:the|our|your) (?:conv|work|prog)|conversation (?:so far|summary|was summari)"
    r"|being continued|\A\W*summary",
    re.IGNORECASE,
)


class Finding(NamedTuple):
    """What one result came to. `marks` stand for its content, so that a third sight of it can be told from a second."""

    is_news: bool
    marks: set[int]
    is_error: bool
    answer: int
    as_last_time: bool  # the same call gave this when it was last made


@once_per_call
def gist_mark(call: ToolCall) -> int:
    """Equal for results that differ only in noise."""
    return fingerprint(noise.gist(call.result or ""))


@once_per_call
def _exact_mark(call: ToolCall) -> int:
    return fingerprint(call.result or "")


@once_per_call
def _error_mark(call: ToolCall) -> int:
    arguments = tuple(text for _, text in calls.texts_in(call.args))
    return fingerprint(call.name, noise.error_gist(call.result or "", arguments))


def is_summary(message: str) -> bool:
    return COMPACTION.search(message, 0, SHORT) is not None


class News:
    """What one conversation has been told."""

    def __init__(self) -> None:
        self._told, self._lines = Recent(2000), Recent(10_000)
        self._answers: Latest[list[int]] = Latest()  # what each recent call gave last, with and without noise
        self._last: tuple[str, Json, int] = ("", None, 0)  # the last call's tool and arguments, and its answer

    def in_message(self, text: str) -> bool:
        """A summary that replaces the history tells the model nothing that it did not have."""
        gist = noise.message_gist(text)
        return bool(gist) and not self._told.seen(fingerprint("user", gist)) and not is_summary(text)

    def in_reply(self, text: str) -> bool:
        return not self._told.seen(fingerprint("model", noise.gist(text)))

    def in_result(self, call: ToolCall, identity: int) -> Finding:
        text, before = call.result or "", self._answers.get(identity)
        if failed := is_error(call) or (call.failed and calls.counts_on(call, self._last[1])):
            answers = [_error_mark(call)]
        elif before or len(text) < WORTH_CLEANING:
            answers = [gist_mark(call), _exact_mark(call)]
        else:
            answers = [_exact_mark(call)]
        self._answers.put(identity, answers)
        is_news, marks = (
            self._in_error(answers[0]) if failed else self._in_answer(call, identity, answers, bool(before))
        )
        self._last = call.name, call.args, answers[0]
        return Finding(is_news, marks, failed, answers[0], not set(answers).isdisjoint(before or ()))

    def _in_error(self, error: int) -> tuple[bool, set[int]]:
        return not self._told.seen(error), {error}

    def _in_answer(
        self, call: ToolCall, identity: int, answers: list[int], asked_before: bool
    ) -> tuple[bool, set[int]]:
        """An answer belongs to its call: twenty records may all be "active". Only a page of text stands by itself."""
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

"""Finds the request that a new one continues, where the agent did not repeat the reply as it got it.

An agent may rewrite the reply, leave it out, add to one long message, or replace its history by a summary. It may
also begin again, after an empty reply or a request that was too long.
"""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from replay.apis.base import Dialect
from replay.apis.text_calls import TextCalls, is_report
from replay.engine.requests import AgentRequest, FollowUp
from replay.model.turns import Setup, Turn
from replay.values import Object, dumps

# Each new conversation is compared with this many, so a batch of unrelated calls still takes linear time.
RECENT_REQUESTS = 64
TELLING_LENGTH = 20  # a shorter text may be equal to another by chance
ASKS_FOR_SUMMARY = re.compile(r"summar|compact|condens|hand-?off|context extraction", re.IGNORECASE)
IS_SUMMARY = re.compile(
    r"""<(?:\w+_)?summary> | \[summary | ^summary:
      | summary\ of\ (?:\w+\ ){0,3}?(?:conversation|session|history|work|progress|steps|turns)
      | (?:conversation|history|progress)\ summary | (?:summary|conversation|progress|work)\ so\ far
      | continued\ from\ a\ previous\ conversation""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)


class ParentLink(NamedTuple):
    """The request that is continued, and where the new history holds its reply and what followed, if it does."""

    parent: AgentRequest
    reply: range | None = None
    follow_up: FollowUp | None = None

    @property
    def new_from(self) -> int:
        """The first message that the parent's own history did not have as it is now. 0 if that is not known."""
        if self.reply:
            return self.reply.start
        return self.follow_up.message if self.follow_up else 0


@dataclass
class _Failure:
    """A request that got no whole reply. Servers tell of an overflow in many ways, so the agent's next steps decide."""

    request: AgentRequest
    is_latest: bool  # it got no reply at all, and no request has started from scratch since
    summary: AgentRequest | None = None  # the request that asked for a summary of it


class Lineage:
    """Keeps the latest requests whose replies nothing has continued, and the latest that failed."""

    def __init__(self, text_calls: TextCalls) -> None:
        self._text_calls = text_calls
        self._waiting: deque[AgentRequest] = deque(maxlen=RECENT_REQUESTS)
        self._failures: dict[int, _Failure] = {}  # by conversation, oldest first

    def add(self, request: AgentRequest) -> None:
        self._waiting.append(request)

    def remove(self, request: AgentRequest) -> None:
        if request in self._waiting:
            self._waiting.remove(request)

    def add_failure(self, request: AgentRequest) -> None:
        known = self._failures.get(request.conversation)
        if known and known.summary is request:
            if not request.turns or request.turns[-1].is_empty:
                known.summary, known.is_latest = None, True  # the agent may ask for another
            return
        self._failures.pop(request.conversation, None)
        self._failures[request.conversation] = _Failure(request, is_latest=not request.turns)
        if len(self._failures) > RECENT_REQUESTS:
            del self._failures[next(iter(self._failures))]

    def drop_failure(self, answered: AgentRequest) -> None:
        """A conversation has got past its failure with any reply but the summary."""
        failure = self._failures.get(answered.conversation)
        if failure and failure.summary is not answered:
            del self._failures[answered.conversation]

    def begun_again(self, request: AgentRequest) -> int | None:
        """The conversation of a request that repeats no reply, because the last one was empty or never came."""
        for earlier in self._with(request.dialect, request.record.settings):
            if earlier.turns[-1].is_empty and _asks_again(earlier, request):
                self.remove(earlier)
                return earlier.conversation
        if not self._failures:
            return None
        unanswered = (each.request for each in self._failures.values() if not each.request.turns)
        nudged = (each.conversation for each in unanswered if _asks_again(each, request))
        return self._after_overflow(request) or next(nudged, None)

    def _after_overflow(self, request: AgentRequest) -> int | None:
        """The conversation that a request summarises, or carries on from a summary."""
        setup = request.dialect.setup(request.record.settings)
        said = "\n".join([setup.system, *(_text_in(request.dialect, message) for message in request.normal)])
        failures = list(reversed(self._failures.values()))
        latest = next((each for each in failures if each.is_latest), None)
        for failure in failures:
            failure.is_latest = False
        if resumed := self._resumed(failures, request, setup, said):
            resumed.summary = None
            return resumed.request.conversation
        if not ASKS_FOR_SUMMARY.search(said):
            return None
        about = (each for each in failures if each.summary is None and _summarises(request, said, each.request))
        if (summarised := next(about, latest)) is None or summarised.summary:
            return None
        summarised.summary = request
        return summarised.request.conversation

    def _resumed(self, failures: list[_Failure], request: AgentRequest, setup: Setup, said: str) -> _Failure | None:
        """The failure whose agent makes this request with a summary: its own, or else one that was made in parts."""
        summaries = [each for each in reversed(self._waiting) if _gave_summary(each, said)]
        found = [
            each
            for each in failures
            if each.summary
            and each.summary.turns
            and _same_agent(each.request.dialect.setup(each.request.record.settings), setup)
        ]
        if own := next((each for each in found if each.summary in summaries), None):
            return own
        calls_itself_one = summaries or IS_SUMMARY.search(said)
        unanswered = (each for each in found if not each.request.turns)
        return next((each for each in unanswered if calls_itself_one or _keeps_task(each.request, request)), None)

    def rewritten(self, dialect: Dialect, settings: Object, raw: list[Object]) -> ParentLink | None:
        """The link to a request whose history this one carries on, with that reply reworded or left out."""
        alike = [each for each in self._with(dialect, settings) if each.normal and len(each.normal) <= len(raw)]
        if not alike:
            return None
        normal = [dialect.normalise(message) for message in raw]
        links = [link for each in alike if (link := self._extended(each, normal) or _quoted(each, normal))]
        return max(links, key=lambda link: (len(link.parent.normal), _holds_reply(link, normal)), default=None)

    def _with(self, dialect: Dialect, settings: Object) -> list[AgentRequest]:
        """Those with the same instructions, oldest first."""
        return [
            each
            for each in self._waiting
            if each.dialect is dialect
            and all(each.record.settings.get(name) == settings.get(name) for name in ("system", "instructions"))
        ]

    def _extended(self, earlier: AgentRequest, normal: list[Object]) -> ParentLink | None:
        dialect, count, turn = earlier.dialect, len(earlier.normal), earlier.turns[-1]
        if normal[: count - 1] != earlier.normal[:-1]:
            return None
        if normal[count - 1] != earlier.normal[-1]:
            return _grown(earlier, normal)
        if count == len(normal):
            return None  # the same question again
        reply = range(count, count + len(list(takewhile(dialect.from_model, normal[count:]))))
        acts = turn.calls or (turn.setup and turn.setup.tools) or self._text_calls.expected_in(earlier.conversation)
        link = ParentLink(earlier, reply or None, follow_up_at(dialect, normal, reply.stop))
        return link if acts or _holds_reply(link, normal) else None

    def summarised(self, dialect: Dialect, settings: Object, raw: list[Object]) -> ParentLink | None:
        """The link to a conversation whose history this request has replaced by a summary."""
        begun = [each for each in reversed(self._waiting) if each.parent or each.turns[-1].calls]
        if not begun:
            return None
        setup = dialect.setup(settings)
        said = "\n".join(_text_in(dialect, message) for message in raw)
        summaries = [each for each in self._waiting if _gave_summary(each, f"{setup.system}\n{said}")]
        for earlier in begun:
            turns = [request.turns[-1] for request in (earlier, earlier.parent) if request]
            if earlier.dialect is not dialect or not any(_same_agent(turn.setup, setup) for turn in turns):
                continue
            if any(_is_about(summary, earlier) for summary in summaries) or _breaks_off(earlier, said):
                return ParentLink(earlier)
        return None


def follow_up_at(dialect: Dialect, messages: Sequence[Object], index: int) -> FollowUp | None:
    """What the user's side says from this message on, if it brings no result in the API's own form."""
    following = list(takewhile(lambda message: not dialect.from_model(message), messages[index:]))
    if any(dialect.results(message) for message in following):
        return None
    text = dialect.prompt(following, opening=True)
    return None if text is None else FollowUp(index, 0, text)


def _asks_again(earlier: AgentRequest, request: AgentRequest) -> bool:
    """Whether a request is an earlier one again, perhaps with a nudge after it."""
    return bool(earlier.normal) and request.normal[: len(earlier.normal)] == earlier.normal


def _summarises(request: AgentRequest, said: str, failed: AgentRequest) -> bool:
    """Whether a request for a summary quotes one that failed, and is not just the next of a batch."""
    return _quotes(said, failed) and not (failed.turns and _opening(request) == _opening(failed))


def _opening(request: AgentRequest) -> tuple[str, str]:
    """Its instructions, and its first word."""
    first = "".join(_text_in(request.dialect, message) for message in request.normal[:1])
    return request.dialect.setup(request.record.settings).system, "".join(first.split(maxsplit=1)[:1])


def _keeps_task(earlier: AgentRequest, request: AgentRequest) -> bool:
    """Whether a request has another history after the same first message."""
    return len(request.normal) > 1 and request.normal[:1] == earlier.normal[:1]


def _grown(earlier: AgentRequest, normal: list[Object]) -> ParentLink | None:
    """The last message has become longer, by the reply or by what came of it."""
    index = len(earlier.normal) - 1
    before, now = (earlier.dialect.user_text(messages[index]) for messages in (earlier.normal, normal))
    if not before or not now or not now.startswith(before.rstrip()):
        return None
    start = len(before) if now.startswith(before) else len(before.rstrip())
    added, reply = now[start:], earlier.turns[-1].text.strip()
    if reply and added.lstrip().startswith(reply):
        added = added.lstrip().removeprefix(reply)
    elif not added.startswith("\n"):
        return None
    if not is_report(added):
        return None
    return ParentLink(earlier, None, FollowUp(index, len(now) - len(added.lstrip()), added.strip(), start))


def _quoted(earlier: AgentRequest, normal: list[Object]) -> ParentLink | None:
    """Older messages have changed too, but the task is the same and the last reply is this request's."""
    reply = next(earlier.dialect.replies_in(normal), None)
    if reply is None or reply.start != len(earlier.normal) or normal[0] != earlier.normal[0]:
        return None
    link = ParentLink(earlier, reply, follow_up_at(earlier.dialect, normal, reply.stop))
    return link if _holds_reply(link, normal) else None


def _holds_reply(link: ParentLink, normal: list[Object]) -> bool:
    dialect, turn = link.parent.dialect, link.parent.turns[-1]
    told = "".join("".join(_text_in(dialect, normal[at]) for at in link.reply or ()).split())
    ids = [call.id for call in turn.calls if not call.in_text]
    if ids and all(id_ and id_ in told for id_ in ids):
        return True
    shorter, longer = sorted((told, "".join(turn.text.split())), key=len)
    return len(shorter) >= TELLING_LENGTH and shorter in longer


def _text_in(dialect: Dialect, message: Object) -> str:
    if dialect.from_model(message):
        return "".join(dialect.read_part(part).text for part in dialect.message_parts(message))
    return dialect.user_text(message) or ""


def _same_agent(before: Setup | None, now: Setup) -> bool:
    """The summary may have been added to the system prompt."""
    return before is not None and before.tools.keys() == now.tools.keys() and now.system.startswith(before.system)


def _gave_summary(request: AgentRequest, text: str) -> bool:
    """Whether a request asked for a summary, and the text holds that. An agent may keep only a part of it."""
    turn = request.turns[-1]
    if turn.calls or not ASKS_FOR_SUMMARY.search(_question_of(request)):
        return False
    lines = [line.strip() for line in re.split(r"\n|</?\w+>", turn.text)]
    telling = [line for line in lines if len(line) >= TELLING_LENGTH][-10:] or [max(lines, key=len)]
    return any(len(line) >= TELLING_LENGTH // 2 and line in text for line in telling)


def _question_of(request: AgentRequest) -> str:
    first = request.turns[0]
    return (first.prompt or "") + (first.setup.system if first.setup and not request.parent else "")


def _is_about(summary: AgentRequest, earlier: AgentRequest) -> bool:
    """Whether a summary was asked for within this conversation, or in a call that quotes from it."""
    if summary is earlier or summary.parent:
        return summary.conversation == earlier.conversation
    question = "\n".join([_question_of(summary), *(_text_in(summary.dialect, each) for each in summary.normal)])
    return _quotes(question, earlier)


def _quotes(question: str, earlier: AgentRequest) -> bool:
    said = (_text_in(earlier.dialect, message) for message in earlier.normal)
    results = (result.text for message in earlier.normal for result in earlier.dialect.results(message))
    openings = (text.strip().partition("\n")[0][:80] for text in (*said, *results))
    return any(opening and opening in question for opening in openings)


def _breaks_off(earlier: AgentRequest, said: str) -> bool:
    """Whether a conversation was left in mid-work for a history that calls itself a summary."""
    turn = earlier.turns[-1]
    return bool(earlier.parent and turn.calls and IS_SUMMARY.search(said)) and not _delegates(turn, said)


def _delegates(turn: Turn, task: str) -> bool:
    """Whether a subagent's task is written in one of the turn's calls."""
    opening = dumps(task.strip()[:80])[1:-1]
    return any(opening in dumps(call.args) for call in turn.calls)

"""Tool calls that a model writes in its text, and the notations that agents use for them."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from replay.apis import DIALECTS
from replay.errors import UsageError
from replay.model.entries import Result, Transcript
from replay.model.patterns import TimedPattern, lazy_regex
from replay.model.run import Run
from replay.model.turns import IN_TEXT, Setup, ToolCall, Turn
from replay.values import Json, loads_or_text

WrittenCall = tuple[str, Json]  # a call's name and arguments

# A closing mark is often a stop sequence, which the server leaves out. So a block may also end with the text.
BASH_BLOCK = lazy_regex(r"```(mswea_bash_command|bash|sh|shell)[ \t\r]*\n(.*?)(?:\n```|\Z)", re.DOTALL)
BASH_KINDS = ("mswea_bash_command", "execute_bash", "bash", "sh", "shell")
BASH_TAG = lazy_regex(r"<(mswea_bash_command|execute_bash|bash)>(.*?)(?:</\1>|\Z)", re.DOTALL)
CODE_TAG = lazy_regex(r"<(code|execute_ipython|execute)>(.*?)(?:</\1>|\Z)", re.DOTALL)
PYTHON_BLOCK = lazy_regex(r"```(?:python|py)[ \t\r]*\n(.*?)(?:\n[ \t]*```|\Z)", re.DOTALL)
ACTION = lazy_regex(r"^[ \t*]{0,8}Action(?: \d+)?\*{0,2} ?:\*{0,2}(.*?)(?:^Observation|\Z)", re.DOTALL | re.MULTILINE)
# As in "search\nAction Input: x", "search[x]", "search(x)" and "search: x".
NAMED = lazy_regex(
    r"([^\n]{1,80})\n[\s*]*Action(?: \d+)? Input(?: \d+)?\*{0,2} ?:\*{0,2}(.*)"
    r"|([\w.-]{1,80}) ?(?:[\[(](.*)[\])]|:(.*))",
    re.DOTALL,
)
ENDINGS = ("finish", "final answer")

# Instructions that leave no doubt, wherever they stand; and those that count only in a system prompt.
OBSERVES = lazy_regex(r"\bObservation(?: \d)?:|<observation>|mswea_bash_command|_FINAL_OUTPUT\b")
PROMISES_A_RUN = lazy_regex(
    r"""exactly\ one\ (?:\S+\ ){0,3}?(?:block|action)
      | (?:will|shall)\ be\ (?:executed|run)
      | \b(?:I|we|system|environment|harness)(?:\ will|'ll)\ (?:then\ )?(?:execute|run)\b
      | \b(?:I|we|you)(?:\ will|'ll)\ (?:then\ )?(?:give|send|show|return|get|receive|see|be\ given)\ (?:you\ )?
        (?:back\ )?(?:the|its)\ output\b""",
    re.VERBOSE | re.IGNORECASE,
)
# How a harness, and no person, begins a message.
OBSERVATION = lazy_regex(
    r"""\s*(?: (?:observation(?:\ \d+)?|call\ id|execution\ (?:result|logs)[^:\n]{0,40}):
             | <(?:returncode|exit_code|observation|output|exception)>
             | \{\s*"(?:returncode|exit_code)"
             | exit\ ?code:\ -?\d+\ ?(?:\n|\(|\Z) )""",
    re.VERBOSE | re.IGNORECASE,
)

AUTOMATIC, NO_TEXT_CALLS = "auto", "none"  # words that may stand in place of a pattern
MANY_TURNS = 5
NEW_TASK = "\nNew task:\n"


# Finding the calls. Only turns are looked at, so this serves live runs, cassettes and logs alike


class Notation(NamedTuple):
    """One way to write a call. `shown_by` finds it in an agent's instructions."""

    read: Callable[[str], WrittenCall | None]
    shown_by: re.Pattern[str]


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
        if turn.calls and not all(call.in_text for call in turn.calls):
            self._with_tools.add(turn.conversation)
        if turn.calls or (turn.exchange and turn.exchange.asked_by):  # nobody runs a summary
            return turn
        for notation in (self._own, *notations):
            if notation and (found := notation.read(turn.text)):
                return replace(turn, calls=(ToolCall(*found, IN_TEXT, turn.number),))
        return turn

    def read_answered(self, turn: Turn, answer: str) -> Turn:
        """Look again at a turn with no call, now that the message after it is known."""
        if turn.calls or turn.conversation in self._with_tools or not is_observation(answer):
            return turn
        known = self._notations[turn.conversation]
        known += [notation for notation in NOTATIONS if notation.read(turn.text)][:1]
        return self._with_call(turn, known)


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


# The notations: a bash block, a <code> block, a ReAct action, or the user's own


def _bash(text: str) -> WrittenCall | None:
    blocks = BASH_BLOCK.findall(text) + BASH_TAG.findall(text)
    # An agent runs one kind of block, so the others are only shown. It runs nothing of a reply that has several.
    kind = min((kind for kind, _ in blocks), key=BASH_KINDS.index, default=None)
    commands = [command for each, command in blocks if each == kind]
    return ("bash", {"command": commands[0].strip()}) if len(commands) == 1 else None


def _python(text: str) -> WrittenCall | None:
    structured = loads_or_text(text) if text.lstrip().startswith("{") else None
    if isinstance(structured, dict) and isinstance(structured.get("code"), str):
        blocks = [structured["code"]]
    else:
        blocks = [code for _, code in CODE_TAG.findall(text)] or PYTHON_BLOCK.findall(text)
    return ("python_interpreter", {"code": "\n\n".join(block.strip() for block in blocks)}) if blocks else None


def _react(text: str) -> WrittenCall | None:
    action = ACTION.search(text)
    written = action[1].strip().removesuffix("PAUSE").strip() if action else ""
    blob = _input(written)
    if isinstance(blob, dict):
        name, args = blob.get("action", blob.get("name")), blob.get("action_input", blob.get("arguments", {}))
    elif named := NAMED.match(written):
        name, args = (named[1] or named[3]).strip(" `*\r"), _input(named[2] or named[4] or named[5] or "")
    else:
        return None
    if not isinstance(name, str) or name.lower() in ENDINGS:
        return None
    return name, args if isinstance(args, dict) else {"input": args}


def _input(text: str) -> Json:
    text = text.strip()
    if text.startswith("```"):
        text = text.split("```")[1].removeprefix("json").strip()
    return loads_or_text(text) if text.startswith("{") else text


# ReAct comes first, because an action's input may hold a block.
NOTATIONS = (
    Notation(_react, lazy_regex(r"\bAction(?: \d)?:")),
    Notation(_python, lazy_regex(r'<(?:code|execute|execute_ipython)>|```py|"code":|(?i:python (?:code )?block)')),
    Notation(_bash, lazy_regex(r"mswea_bash_command|<(?:execute_)?bash>|```(?:ba)?sh|(?i:bash (?:code )?block)")),
)


def notations_asked_for(system: str, task: str) -> list[Notation]:
    """The notations that an agent's instructions show, if they also say that what is written so gets run."""
    both = f"{system}\n{task}"
    system_observes, promises_a_run = _signs_in(system)
    # A task may quote observations, as when a plan is asked for. Instructions show an action before one of them.
    before = both[: max((found.end() for found in OBSERVES.finditer(both, len(system))), default=0)]
    observes = system_observes or any(notation.shown_by.search(before) for notation in NOTATIONS)
    instructions = both if observes else system if promises_a_run else ""
    shown = [notation for notation in NOTATIONS if notation.shown_by.search(instructions)]
    # A task may quote code of any kind, so the system prompt has the last word.
    return [notation for notation in shown if notation.shown_by.search(system)] or shown


@lru_cache(maxsize=16)
def _signs_in(system: str) -> tuple[bool, bool]:
    """Many runs have the same long system prompt."""
    return OBSERVES.search(system) is not None, PROMISES_A_RUN.search(system) is not None


def is_observation(text: str) -> bool:
    return OBSERVATION.match(text) is not None


class OwnNotation:
    """A user's pattern. The group `name` is the tool, and the other groups are its arguments."""

    def __init__(self, pattern: str) -> None:
        # A dot crosses lines only if nothing matches otherwise. So `^RUN (.*)$` and `<run>(.*?)</run>` both work.
        self._patterns = [TimedPattern(pattern, "--text-calls", flags) for flags in (re.M, re.M | re.S)]

    def read(self, text: str) -> WrittenCall | None:
        """One message answers all of a reply's matches, so together they are one call."""
        calls = next(filter(None, (self._calls(pattern, text) for pattern in self._patterns)), [])
        if len(calls) < 2:
            return calls[0] if calls else None
        return "+".join(dict.fromkeys(name for name, _ in calls)), {"actions": [args for _, args in calls]}

    @staticmethod
    def _calls(pattern: TimedPattern, text: str) -> list[WrittenCall]:
        calls, start = [], 0
        while start < len(text) and (found := pattern.search(text, start)):
            start = max(found.end(), found.start() + 1, start + 1)
            if not found[0].strip():
                continue
            named = set(found.re.groupindex.values())
            plain = [value for at, value in enumerate(found.groups(), 1) if at not in named and value is not None]
            args = {key: value.strip() for key, value in found.groupdict().items() if value is not None}
            name = args.pop("name", None) or "action"
            calls.append((name, args or {"input": " ".join(plain or [found[0]]).strip()}))
        return calls


def checked_pattern(pattern: str | None) -> str | None:
    """What a user gave as --text-calls, if it can be used."""
    try:
        if pattern is not None:
            OwnNotation(pattern)
    except ValueError as error:
        raise UsageError(str(error)) from None
    return pattern

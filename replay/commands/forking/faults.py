"""Tells a fault of the set-up from a failure of the model, by how a fork ended and by what was printed.

Programs in every language quote the system's own words for an error, so those are what is looked for.
"""

import re
from pathlib import PurePath
from typing import Literal, NamedTuple

from replay.engine.outcome import Outcome
from replay.errors import UpstreamError
from replay.guards.finding import find_spirals
from replay.model.entries import Ending, Exchange, Snapshot
from replay.model.run import Run
from replay.render.turns import texts_in
from replay.runner.proxied_run import ends_in_a_failed_call
from replay.values import clip, dumps

PRINTED_KEPT = 8000  # characters
LONGEST_ERROR = 300
TURNED_AWAY = (401, 402, 403, 404, 407)  # no retry and no other request gets past these

MISSING_MODULE = re.compile(
    r"(?:No module named|Cannot find (?:module|package)|cannot load such file --|Can't locate(?= \S+ in @INC)"
    r"|no required module provides package|ClassNotFoundException:|Could not find or load main class"
    r"|error while loading shared libraries:|can't open file|can't read|file or directory not found:"
    r"|No rule to make target|[Mm]issing script:|cannot import name)"
    r""" ['"`]?(?P<name>[^\s'"`:]+)"""
    r"|(?:(?<=\d: )|(?<=sh: ))(?P<program>[^\s:]+): (?:command )?not found$",
    re.MULTILINE,
)
SYSTEM_ERROR = re.compile(
    r"no such file or directory|directory nonexistent|permission denied|read-only file system|no space left"
    r"|too many open files|address already in use|connection refused|name or service not known"
    r"|\bE(?:NOENT|ACCES|ROFS|NOSPC|ADDRINUSE|CONNREFUSED|NOTFOUND)\b|(?:NoSuchFile|DirectoryNotFound)Exception",
    re.IGNORECASE,
)
MISSING_FILE = re.compile(r"""no such file or directory(?::|, \w+) ['"](?P<path>[^'"\n]+)""", re.IGNORECASE)
MISWRITTEN = re.compile(r"^(?:Syntax|Indentation|Name|Reference)Error: |^\S*sh: .*[Ss]yntax error", re.MULTILINE)
PLACE_IN_A_FILE = re.compile(r'^\s*File "([^"]+)", line \d+|^([^\s:]+):\d+$', re.MULTILINE)
STACK_TRACE = re.compile(r"^Traceback \(|^\s+(?:at|from) .*:\d+|^goroutine \d|panicked at ", re.MULTILINE)
# What runtimes print after an error's message.
TRAILER = re.compile(
    r"\s|$|[}\])]$|Node\.js v|Require stack:|- /|note: run with|stack backtrace:|goroutine \d|exit status \d"
    r"|[\w./*()]+\(.*\)$|make(?:\[\d+\])?: \*\*\* \[|npm (?:error|ERR!)"
)
OWN_LIMIT = re.compile(
    r"limit|max.?(?:imum|turns|steps|iter)|budget|too many (?!values)|g[ai]v(?:e|ing) up|out of (?:turns|steps)"
    r"|(?:after|in|within) \d+ (?:turns|steps|iterations|tries|attempts)",
    re.IGNORECASE,
)

Part = Literal["agent", "check", "server"]


class Fault(NamedTuple):
    """What went wrong outside the model. One that `is_plain` has no other reading, and any other may have."""

    part: Part
    what: str
    is_plain: bool

    @property
    def likeness(self) -> str:
        """Equal for two faults that differ only in their paths, ids and numbers."""
        return re.sub(r"\S*[/\d]\S*", "", self.what)


def fault_of_server(outcome: Outcome) -> Fault | None:
    """Why the model gave a fork no turn at all, if its server is the cause."""
    if outcome.live:
        return None
    if isinstance(outcome.problem, UpstreamError) and outcome.output is None:
        return Fault("server", str(outcome.problem), is_plain=True)
    if outcome.output is None or not ends_in_a_failed_call(outcome.run):
        return None
    response = next(each.response for each in reversed(outcome.run.all(Exchange)) if each.conversation)
    if response.status is None or response.status < 300:
        return Fault("server", "the model's server gave no whole reply", is_plain=False)
    body = response.body.decode(errors="replace") if isinstance(response.body, bytes) else response.body or ""
    said = clip(body if isinstance(body, str) else dumps(body), LONGEST_ERROR)
    what = f"the model's server answered with an error: {response.status} {said}"
    return Fault("server", what, is_plain=response.status in TURNED_AWAY)


def fault_of_agent(outcome: Outcome, tape: Run, printed: str, has_check: bool) -> Fault | None:
    """The crash of a fork's agent. An agent may also fail on purpose: at a limit of its own, or at a wrong answer."""
    run, status = outcome.run, outcome.command_status
    if not status or ends_in_a_failed_call(run) or (outcome.problem and not outcome.ended_early):
        return None
    error, has_trace = last_error(printed), bool(STACK_TRACE.search(printed))
    what = f"the agent ended with exit status {status}{f': {error}' if error else ', and printed no error'}"
    as_recorded = status == (tape.first(Ending) or Ending("")).command_status and run.finished == tape.finished
    is_as_long = len(run.turns) >= len(tape.turns)
    if outcome.ended_early:  # the model had no say yet
        return None if as_recorded and is_as_long else Fault("agent", what, is_plain=True)
    if found := SYSTEM_ERROR.search(error) or MISSING_MODULE.search(error):
        if _quotes_a_new_call(error, run, tape):
            return None
        if has_trace or not _repeats_the_run(error[found.start() :], run):
            return Fault("agent", what, is_plain=True)
    if run.finished:
        on_purpose = not has_trace and (as_recorded or has_check)
    else:
        is_stuck = any(loop.last_turn >= len(run.turns) - 1 for loop in find_spirals(run))
        may_give_up = (is_stuck and as_recorded) if has_trace else (is_stuck or is_as_long)
        on_purpose = may_give_up or bool(OWN_LIMIT.search(error))
    return None if on_purpose else Fault("agent", what, is_plain=False)


def why_check_cannot_work(check: str, printed: str, run: Run) -> str | None:
    """The line by which a failed check shows that it judged nothing, if there is one.

    A check may well miss a file or a module that the model was to write, or has removed. The run then names it.
    """
    for missing in MISSING_MODULE.finditer(printed):
        if not _is_part_of_the_work(missing["name"] or missing["program"], run):
            return _line_at(missing)
    if found := MISWRITTEN.search(printed):
        places = PLACE_IN_A_FILE.findall(printed, 0, found.start())
        name = PurePath("".join(places[-1])).name if places else ""
        is_in_the_check = name in ("<string>", "[eval]") or (name in check if name else found[0].startswith("/bin/sh"))
        if is_in_the_check and not any(name and name in dumps(call.args) for call in run.calls):
            return _line_at(found)
    return None


def crash_on_unknown_file(printed: str, run: Run) -> str | None:
    """The error of a check that crashed for lack of a file which the model never saw named."""
    error = last_error(printed)
    missing = MISSING_FILE.search(error)
    if not missing or not STACK_TRACE.search(printed):
        return None
    name = PurePath(missing["path"]).name
    seen = [turn.setup.system for turn in run.turns if turn.setup] + [call.result or "" for call in run.calls]
    return None if _is_part_of_the_work(f"./{name}", run) or any(_has_word(text, name) for text in seen) else error


def last_error(printed: str) -> str:
    """A program's last words, without the stack that follows them."""
    lines = printed.splitlines()
    last = next((line for line in reversed(lines) if not TRAILER.match(line)), printed.strip().rpartition("\n")[2])
    return clip(last.strip(), LONGEST_ERROR)


def _line_at(found: re.Match[str]) -> str:
    start = found.string.rfind("\n", 0, found.start()) + 1
    return clip(found.string[start:].partition("\n")[0].strip(), LONGEST_ERROR)


def _quotes_a_new_call(error: str, run: Run, tape: Run) -> bool:
    """Whether the error is about something that the model has just asked for, and that never worked before."""
    worked = {value for call in tape.calls if call.result is not None for value in texts_in(call.args)}
    asked = {value for turn in run.turns[-1:] for call in turn.calls for value in texts_in(call.args)}
    return any(_has_word(error, value) for value in asked - worked if 0 < len(value) <= len(error))


def _repeats_the_run(error: str, run: Run) -> bool:
    """Whether the agent only printed what a tool or the model had said."""
    start = _letters_of(error)[:40]
    said = (*(turn.text for turn in run.turns), *(call.result or "" for call in run.calls))
    return any(start in _letters_of(text) for text in said)


def _is_part_of_the_work(name: str, run: Run) -> bool:
    """Whether the task, a call or a file of the run has the name of a module, a script or a program."""
    is_path = "/" in name or PurePath(name).suffix in (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".sh")
    word = PurePath(name).name if is_path else name.rpartition(".")[2]
    texts = [turn.prompt or "" for turn in run.turns]
    texts += [text for call in run.calls for text in texts_in(call.args)]
    texts += [path for snapshot in run.all(Snapshot) for path in snapshot.files]
    return any(_has_word(text, word) for text in texts)


def _has_word(text: str, word: str) -> bool:
    return word in text and re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text) is not None


def _letters_of(text: str) -> str:
    return re.sub(r"\W", "", text)

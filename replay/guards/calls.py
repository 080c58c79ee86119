"""What a tool call is for, and what its result says of it."""

import re
from collections.abc import Iterator
from functools import lru_cache

from replay.guards.fingerprints import fingerprint, once_per_call, once_per_signature
from replay.model.failures import error_line, found_nothing, sounds_like_an_error, without_frame
from replay.model.patterns import lazy_regex
from replay.model.turns import ToolCall
from replay.values import Json, canonical, once_per_text

# In names and arguments
COMMENTARY = {"reason", "reasoning", "explanation", "justification", "rationale", "thought", "intent", "why", "purpose"}
COMMAND_KEYS = ("command", "cmd", "keystrokes", "script", "code")
LOOKING_TOOLS = lazy_regex(
    "read|get|list|search|view|find|show|look|lookup|fetch|query|describe|inspect|status|glob|grep|ls|cat|browse|think"
)
LOOKING_PROGRAMS = lazy_regex(
    "sed -n|[efp]?grep|rg|ag|ack|find|ls|tree|cat|head|tail|less|nl|wc|pwd|cd|echo|which|stat|sort|uniq|cut|awk|ps"
    "|du|df|diff|log|show|status|blame|view"
)
CHANGING_TOOLS = lazy_regex("and|replace|write|edit|update|create|delete|remove|add|set|save|run|execute|send")
DEEDS = lazy_regex("create|send|post|place|submit|publish|reply|book|buy|purchase|pay|checkout|charge|refund")
# Equal calls of these are meant to bring a new id each time: they take the next thing, or move about.
TAKES = lazy_regex("next|pop|dequeue|take|claim|lease|receive|consume|poll|get|keys")
MOVES = lazy_regex("pull|generate|allocate|random|scroll|click|press|key")
WORD = lazy_regex(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
QUOTED = lazy_regex(r"""'[^']*'|"[^"]*"|\d?>&\d|\d?> ?/dev/null""")
WRITES = lazy_regex(r">|\$\(|`|\s-(?:delete|exec|ok)\b")
PROGRAM = lazy_regex(r"(?:^|[;&|\n])[ \t]*(?:git |xargs )?(sed -n|[^\s;&|]+)")
COMMENT = lazy_regex(r"^[ \t]*# .*\n?", re.MULTILINE)
PAUSE = lazy_regex(r"(?:^|[\s;&|(.'\"])(?:sleep[ (]\s?\.?\d|start-sleep\b|wait(?: +[$%\d-]|$)|watch\b)", re.IGNORECASE)
WAITING = {"sleep", "wait", "pause"}
PROSE = lazy_regex(r"[^\W\d][\w ,.'?!:-]* [\w ,.'?!:-]+")
UNSPACED = lazy_regex(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{2,}")  # scripts that put no space between words
LONG_WORD = lazy_regex(r"[^\W\d_]{4,}")
QUOTED_PROSE = lazy_regex(r"""'[^' ]* [^']*'|"[^" ]* [^"]*\"""")
NUMBER = lazy_regex(r"\d+")
LONGEST_PHRASE = 300

# In results
SHORT = 600  # characters. A longer text is content, and says nothing of the call itself
NOT_THERE = lazy_regex(
    r"not found|no such|not exist|n't (?:exist|find)|not find|nothing|\A\W*(?:none|null)?\W*\Z"
    r"|\b(?:no|0|zero) (?:\w+ )?(?:match|result|file|record|hit|item|output)",
    re.IGNORECASE,
)
STATUS_ONE = lazy_regex(r"\b1\b")
# "Error: ..." in other languages. Nothing in the structure of such a text tells it from an answer.
ERROR_LABEL = lazy_regex(
    r"""(?:\A\W{0,4}|["'])
        (?: (?:erreur|échec|fehler|errore|erro|fout|fel|feil|fejl|virhe|błąd|chyba|hiba|eroare|hata|lỗi|kesalahan
              |ошибка|помилка|σφάλμα|خطأ|خطا|שגיאה|त्रुटि|ข้อผิดพลาด)(?!\w)[^:\n"',.]{0,30}
          | (?:\w{1,8}?\ ?)??(?<![无無有])(?:错误|錯誤|失败|失敗|エラー|오류|실패)\w{0,8}? )
        ["']?\ ?[]:\uff1a】]\ ?["']?
        (?:[^\W\d][\w'\u2019-]*\ \w|\w*[\u3040-\u9fff]{4})  # a sentence follows, and no mere "none"
    """,
    re.VERBOSE | re.IGNORECASE,
)
# An exception that was caught and printed: "SyntaxError: ...", "java.io.IOException: ..." or "KeyError('id')".
RAISED = lazy_regex(r"""\s*(?:Uncaught )?[\w.:]{1,100}(?:Error|Exception)(?: \[\w+\])?(?:: \S|\(['"])""")
# For harnesses that give no exit status.
PROGRAM_SPEAKS = lazy_regex(r"\s*[a-z/][\w./-]*: .+: [^\W\d]")  # as in "cat: a.txt: No such file"
COMPLAINTS = ("FAILED", "ERROR", "Error:", "Exception:", "Failure:", "Traceback")
FAILURE_COUNT = lazy_regex(r"[1-9](?<!\w.)\d* (?:failing|failed|errors?)\b")  # with \b in front, it is much slower
DETAILED = 150  # characters. A shorter failure, such as "build failed", may stand for a new cause each time
NO_CHANGE = lazy_regex(
    r"\bno (?:changes?|edits?|replacements?) |nothing (?:was |to )?change|unchanged|\b0 (?:replacem|change|lines? ch)"
    r"|already (?:up.to.date|applied)|\Ano changes?\W*\Z",
    re.IGNORECASE,
)
BUSY = r"(?:running|pending|queued|in.progress|processing|building|starting|provisioning|deploying|waiting)"
STILL_BUSY = lazy_regex(
    rf"(?<!not )(?<!no longer )(?<!while )\b{BUSY}\b(?! (?:\d+ |the )?tests?)|not (?:yet|ready|finished|done)",
    re.IGNORECASE,
)
BUSY_STATUS = lazy_regex(rf"""(?:\bstill |process |(?:status|state|phase)\W{{1,5}}){BUSY}\b""", re.IGNORECASE)


# What a call is for, as far as its name and arguments tell. Where they do not, it may change anything.


@once_per_signature
def identity(call: ToolCall) -> int:
    """A fingerprint that is equal for calls that differ only in a stated reason, or in the order of words or items."""
    args = call.args
    if isinstance(args, dict):
        unneeded = COMMENTARY | {"description"} if _command(call) else COMMENTARY
        args = {name: value for name, value in args.items() if unneeded.isdisjoint(_name_words(name))} or args
    return fingerprint(call.name, canonical(_in_order(args)))


def _in_order(value: Json) -> Json:
    if isinstance(value, dict):
        return {name: _in_order(item) for name, item in value.items()}
    if isinstance(value, list) and all(isinstance(item, str | dict) for item in value):
        return sorted(canonical(_in_order(item)) for item in value)
    if isinstance(value, str) and len(value) <= LONGEST_PHRASE:
        text = COMMENT.sub("", value) or value
        return text if "\n" in text.strip() else " ".join(sorted(text.split(" ")))
    return value


@once_per_signature
def only_looks(call: ToolCall) -> bool:
    """Whether it reads, searches or thinks, and changes nothing."""
    if command := _command(call):
        plain = _plain(command)
        return not WRITES.search(plain) and all(map(LOOKING_PROGRAMS.fullmatch, PROGRAM.findall(plain)))
    words = _name_words(call.name)
    return any(map(LOOKING_TOOLS.fullmatch, words)) and not any(map(CHANGING_TOOLS.fullmatch, words))


@once_per_signature
def is_deed(call: ToolCall) -> bool:
    """Whether it says that it makes or sends something, such as an order, a ticket or a mail."""
    return _hands_over(call) and any(map(DEEDS.fullmatch, _purpose(call)))


@once_per_signature
def may_be_deed(call: ToolCall) -> bool:
    """Whether it is a deed, or gives a tool of any name more than a queue's name: a text, or several values."""
    if is_deed(call) or _command(call) or any(map(MOVES.fullmatch, _purpose(call))):
        return is_deed(call)
    values = [text for _, text in texts_in(call.args)]
    return _hands_over(call) and (len(values) > 1 or any(map(_is_phrase, values)))


def _hands_over(call: ToolCall) -> bool:
    return bool(call.args) and not (only_looks(call) or pauses(call) or any(map(TAKES.fullmatch, _purpose(call))))


@once_per_signature
def _purpose(call: ToolCall) -> set[str]:
    """The words that say what a call does: those of its tool, its action or method, and its command's first line."""
    args = call.args if isinstance(call.args, dict) else {}
    command = QUOTED_PROSE.sub("", _command(call)[:LONGEST_PHRASE].partition("\n")[0])
    return words_in(f"{call.name} {args.get('action')} {args.get('method')} {command}")


@once_per_signature
def pauses(call: ToolCall) -> bool:
    """Whether it lets time pass: a tool or an action that waits, or a command with a sleep in it."""
    action = call.args.get("action") if isinstance(call.args, dict) else None
    if words_in(f"{call.name} {action}") & WAITING:
        return True
    return PAUSE.search(_command(call)) is not None


def replaces_with_itself(call: ToolCall) -> bool:
    if not isinstance(call.args, dict):
        return False
    olds = (name for name in call.args if name.startswith("old"))
    return any(call.args[name] == call.args.get("new" + name.removeprefix("old")) for name in olds)


def texts_in(value: Json, path: str = "") -> Iterator[tuple[str, str]]:
    """Each value in the arguments as text, with its path. The items of a list have one path, which holds `[]`."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from texts_in(item, f"{path}.{name}")
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item, f"{path}[]")
    else:
        yield path, value if isinstance(value, str) else canonical(value)


def rewords(now: ToolCall, before: Json) -> bool:
    """Whether a call says in other words what the last one said.

    That is a question that keeps a word of the last, or a list in which an item is reworded while others stay as they
    were. Anything else with other words is another deed, like a second message.
    """
    old, new = list(texts_in(before)), list(texts_in(now.args))
    if _command(now) or [path for path, _ in old] != [path for path, _ in new]:
        return False
    changed = [(path, was, text) for (path, was), (_, text) in zip(old, new, strict=True) if was != text]
    if not all(_is_phrase(was) and _is_phrase(text) for _, was, text in changed):
        return False
    if only_looks(now):
        return all(_asks_the_same(was, text) for _, was, text in changed)
    kept = {path for (path, was), (_, text) in zip(old, new, strict=True) if was == text and "[]" in path}
    return all(path in kept for path, _, _ in changed)


def counts_on(now: ToolCall, before: Json) -> bool:
    """Whether a call is the last one with another number, as when ids are guessed."""
    return now.args != before and NUMBER.sub("", canonical(now.args)) == NUMBER.sub("", canonical(before))


def _is_phrase(text: str) -> bool:
    return len(text) <= LONGEST_PHRASE and bool(PROSE.fullmatch(text) or UNSPACED.search(text))


def _asks_the_same(one: str, other: str) -> bool:
    stems, other_stems = _stems(one), _stems(other)
    # Without spaces, one word makes several stems, and a shared "Ltd" must not be enough.
    enough = min(len(stems), len(other_stems)) // 2 if UNSPACED.search(one) else 0
    return len(stems & other_stems) > enough and NUMBER.findall(one) == NUMBER.findall(other)


def _stems(text: str) -> set[str]:
    pieces = {run[at : at + 3] for run in UNSPACED.findall(text) for at in range(len(run) - 2)}
    return pieces | {word[:5] for word in LONG_WORD.findall(UNSPACED.sub(" ", text).lower())}


def words_in(text: str) -> set[str]:
    return {word.lower() for word in WORD.findall(text)}


@lru_cache(maxsize=1000)
def _name_words(name: str) -> frozenset[str]:
    return frozenset(words_in(name))


def _plain(command: str) -> str:
    return QUOTED.sub("", COMMENT.sub("", command))


def _command(call: ToolCall) -> str:
    """What a shell or an interpreter is asked to run, or nothing."""
    args = call.args if isinstance(call.args, dict) else {}
    command = next((args[name] for name in COMMAND_KEYS if name in args), "")
    if isinstance(command, list):
        command = command[-1] if command[1:2] in (["-c"], ["-lc"]) else " ".join(map(str, command))
    return command if isinstance(command, str) else ""


# What one result says of its call: that it failed, found nothing, changed nothing, or must be waited for.


@once_per_call
def fails(call: ToolCall) -> bool:
    """Whether a call went wrong, or its result is an exception, or says "Error" in another language."""
    if call.went_wrong:
        return True
    text = call.result or ""
    return len(text) < SHORT and not _finds_text(call) and bool(RAISED.match(text) or ERROR_LABEL.search(text))


def _finds_text(call: ToolCall) -> bool:
    """Whether a command only prints what is in files, which may be any old error."""
    return bool(_command(call)) and only_looks(call)


@once_per_call
def is_error(call: ToolCall) -> bool:
    """Whether a call fails. A search that finds nothing does not: all fail alike, yet each is an answer."""
    if not fails(call):
        return False
    text = call.result or ""
    return not (found_nothing(text) or (says_not_there(text) and only_looks(call)) or _silently_says_no(call))


def _silently_says_no(call: ToolCall) -> bool:
    """Whether a search ends with status 1, in any harness's words. A program with a complaint would give its name."""
    text = without_frame(call.result or "")
    if len(text) > DETAILED or not _finds_text(call) or not STATUS_ONE.search(text):
        return False
    if sounds_like_an_error(text) and not STATUS_ONE.search(error_line(text)):
        return False  # the trouble is in another line than the harness's own
    return not any(f"{name}: " in text for name in ["sh", "fatal", *PROGRAM.findall(_plain(_command(call)))])


@once_per_call
def is_waiting(call: ToolCall) -> bool:
    """Whether the call let time pass, or was told that a job is still at work."""
    if pauses(call):
        return True
    text = call.result or ""
    # In a failure or a long text, a word such as "running" may be about anything.
    sign = BUSY_STATUS if call.reported_failure or len(text) >= SHORT else STILL_BUSY
    busy = None if call.failed else sign.search(text, 0, SHORT)
    return busy is not None and busy[0].lower() not in call.signature.lower()


def says_not_there(text: str) -> bool:
    return len(text) < SHORT and NOT_THERE.search(text) is not None


@once_per_call
def changed_something(call: ToolCall) -> bool:
    """Whether a call may have changed what another would give."""
    text = call.result or ""
    said_not = len(text) < SHORT and NO_CHANGE.search(text) is not None
    return not (said_not or replaces_with_itself(call) or only_looks(call))


@once_per_call
def fails_in_detail(call: ToolCall) -> bool:
    """Whether a result tells of a failure at such length that the same text again must mean the same cause."""
    text = without_frame(call.result or "")
    return len(text) > DETAILED and tells_of_failure(call)


@once_per_call
def tells_of_failure(call: ToolCall) -> bool:
    """Whether a call fails, or reads like a failed check from a harness that gives no exit status."""
    if fails(call):
        return True
    text = without_frame(call.result or "")
    if _command(call) and PROGRAM_SPEAKS.match(text) and sounds_like_an_error(text):
        return True
    return not only_looks(call) and _complains(text)


@once_per_text
def _complains(result: str) -> bool:
    text = result[:SHORT] + result[-SHORT:]
    if any(word in text for word in COMPLAINTS):
        return True
    return ("fail" in text or "error" in text) and FAILURE_COUNT.search(text) is not None  # the words are quicker

"""Whether a tool's result is a failure: by `--error-pattern`, or by the ways in which frameworks report one."""

import re
from itertools import chain

from replay.errors import UsageError
from replay.model.entries import Header
from replay.model.patterns import Searcher, TimedPattern, lazy_regex, users_pattern
from replay.values import Json, loads_or_text, once_per_text

EDGE_CHARACTERS, EDGE_LINES = 600, 4  # a harness writes before and after the output, which may say anything
STATUS = r"(?:exit|return)[ _-]?(?:code|status)"
STATUS_KEY = lazy_regex(STATUS, re.IGNORECASE)
JSON_HINT = lazy_regex(r'(?:[Cc]ode|[Ss]tatus|[Ee]rror|"success|"ok)"\s*:')
VERDICT_WORDS = ("exit", "return", 'error"', '"success"', '"ok"')  # of the keys that tell how a tool ended
STATUS_LINE = lazy_regex(
    rf"""^[\[(<]? (?:
          {STATUS} (?![>:\ ]{{1,3}} -?\d+ \ [a-z])  # not the start of a sentence about one
        | (?:the\ )? (?:command|process|script) \ (?:exited|finished|completed|failed|returned)
          \ (?:with\ )? (?:non-zero\ )? (?:exit\ )? (?:code|status)
        | exited\ with\ (?:code|status)
    ) [>:\ ]{{1,3}} (-?\d{{1,10}}) \b""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
STOCK_OPENING = lazy_regex(
    r"""\s* (?:Observation:\s*)? (?:
          (?<=[:\s])(?i:error)\b:                                  # ReAct
        | An\ error\ occurred\ while\ (?:running|parsing|calling)  # OpenAI Agents
        | Tool\ '[^'\n]{1,200}'\ (?:not\ found\.|timed\ out\ after\ \d|failed\ after\ \d)  # and LangChain's retries
        | (?:Format|Tool\ call)\ error: | <exception>              # mini-swe-agent
        | Your\ previous\ response\ reached\ the\ output\ token\ limit
        | The\ last\ command\ <command> | Please\ always\ provide\ EXACTLY  # and its version 1
        | \S{1,80}\ is\ not\ a\ valid\ tool                        # LangChain
        | Tool\ (?:input\ validation|execution)\ error\s*\Z | Tool\ call\ limit\ exceeded\.
        | Model\ tried\ to\ call\ unavailable\ tool | Invalid\ input\ for\ tool  # the Vercel AI SDK
        | Command\ failed(?::|\ with\ exit\ code)\                 # which passes on Node's error with no flag
        | (?:apply_patch\ verification|exec_command|write_stdin)\ failed\b  # Codex
        | failed\ (?:in\ sandbox|to\ parse\ function\ arguments) | unsupported\ (?:custom\ tool\ )?call:
        | (?:execution|tool\ call)\ error: | patch\ rejected | command\ timed\ out\ after\ \d
        | <tool_use_error> | <error>
        | Traceback\ \(most\ recent\ call\ last\):
    )""",
    re.VERBOSE,
)
STOCK_ENDINGS = (
    "Fix the errors and try again.",  # pydantic-ai
    "Please fix your mistakes.",  # LangChain
    "Please fix the error and try again.",
    "If you have retried several times, try a completely different approach.",  # smolagents
)
EXCEPTION = lazy_regex(r"\w(?:Error|Exception): ")
TROUBLE_WORDS = lazy_regex(
    r"error\b(?! and try)|exception|fatal|fail|not found|no such|denied|invalid|cannot|timed out", re.IGNORECASE
)
# Codex's header ends here. All that follows is the command's own, even if the header has no status yet.
CODEX_HEADER = lazy_regex(r"(?:(?:Chunk ID:|Wall time:|Exit code:|Process |Original token|Total output).*\n)+Output:")
# Newer models have Codex run a script that calls its tools. A command's result is JSON, if the script prints it whole.
SCRIPT_HEADER = lazy_regex(r"Script (completed|failed|terminated|running\b.*)\nWall time .*\nOutput:\s*")
COMMAND_STATUS = lazy_regex(r'"wall_time_seconds":\s*[\d.e+-]+,\s*"exit_code":\s*(-?\d{1,10})')
# Gemini CLI and Qwen Code put these around a command's output. Qwen Code's "Error: (none)" is no complaint.
SHELL_FOOTER = "\nProcess Group PGID: "
SHELL_FRAME = lazy_regex(
    r"""  \A (?:<untrusted_context>\n)? (?:Command:\ (?s:.*?)\n(?=Directory:\ ))? (?:Directory:\ .*\n)?
          Output:\ (?:\(empty\)$)?
        | \n(?:Error|Signal):\ \(none\)$
        | \nProcess\ Group\ PGID:\ .* (?:\n</untrusted_context>)?""",
    re.VERBOSE | re.MULTILINE,
)
# What is left of an empty output once the harness has wrapped it.
WRAPPING = lazy_regex(
    rf"{STATUS}|<no output>|output|std(?:out|err)|metadata|duration(?:_seconds)?|null|\\n|[\W\d_]", re.IGNORECASE
)

ERROR_TEXT = re.compile(r"\A\s*error", re.IGNORECASE)


# How frameworks and harnesses say that a tool failed


@once_per_text
def reports_failure(text: str) -> bool:
    """Whether a result says that its tool failed. An exit status decides, if the text gives one."""
    if text.startswith("Script ") and (script := SCRIPT_HEADER.match(text)):
        statuses = [int(status) for status in COMMAND_STATUS.findall(text)]
        return script[1] == "failed" or (any(statuses) if statuses else _says_it_failed(text[script.end() :]))
    return _says_it_failed(text)


def _says_it_failed(text: str) -> bool:
    fields = _fields_in(text) if _may_hold_a_verdict(text) else {}
    status = _exit_status(text, fields)
    if status is not None:
        return status != 0
    error = fields.get("error")
    is_measure = isinstance(error, float)  # as in a fit's {"error": 0.03}
    if (error and not is_measure) or fields.get("isError") is True or fields.get("is_error") is True:
        return True
    if fields.get("success") is False or fields.get("ok") is False:
        return True
    opening, ending = text[:EDGE_CHARACTERS], text[-EDGE_CHARACTERS:].rstrip()
    return STOCK_OPENING.match(opening) is not None or ending.endswith(STOCK_ENDINGS)


def found_nothing(text: str) -> bool:
    """Exit status 1 with no output, which is how grep and its like say no."""
    text = without_frame(text)
    if len(text) >= EDGE_CHARACTERS or _exit_status(text, fields := _fields_in(text)) != 1:
        return False
    if COMMAND_STATUS.search(text):
        return not fields.get("output")
    header = CODEX_HEADER.match(text)
    return not WRAPPING.sub("", STATUS_LINE.sub("", text[header.end() if header else 0 :]))


def error_line(text: str) -> str:
    """The line of a failed result that best says what went wrong."""
    text = without_frame(text)
    values = [value for name, value in _fields_in(text).items() if isinstance(value, str) and name != "chunk_id"]
    body = "\n".join(values) if any(values) else text
    lines = [line.strip() for line in body[-20 * EDGE_CHARACTERS :].splitlines()]
    # A traceback and a test run both end with what matters.
    telling = (line for sign in (EXCEPTION, TROUBLE_WORDS) for line in reversed(lines) if sign.search(line))
    said = (line for line in chain(telling, lines) if WRAPPING.sub("", line) and not STATUS_LINE.match(line))
    return next(said, None) or " ".join(text.split())


@once_per_text
def sounds_like_an_error(text: str) -> bool:
    """For logs that kept no exit status. It is too loose to make a call count as failed."""
    return len(text) < EDGE_CHARACTERS and TROUBLE_WORDS.search(error_line(text)) is not None


def without_frame(text: str) -> str:
    """A result without what a coding agent says of every command. An exit status stays."""
    if SHELL_FOOTER in text[-EDGE_CHARACTERS:]:
        return SHELL_FRAME.sub("", text).strip() or text
    script = SCRIPT_HEADER.match(text) if text.startswith("Script ") else None
    return text[script.end() :] or text if script else text


def _may_hold_a_verdict(text: str) -> bool:
    """Most results in JSON are plain data, and to parse them all would take longer than to parse their file."""
    return text[:20].lstrip().startswith("{") and any(map(text.lower().__contains__, VERDICT_WORDS))


def _fields_in(text: str) -> dict[str, Json]:
    """The fields of a result that is a JSON object. Codex keeps the status under "metadata"."""
    value = loads_or_text(text) if text[:20].lstrip().startswith("{") and JSON_HINT.search(text) else None
    if not isinstance(value, dict):
        return {}
    return value | value["metadata"] if isinstance(value.get("metadata"), dict) else value


def _exit_status(text: str, fields: dict[str, Json]) -> int | None:
    if fields:
        statuses = (value for name, value in fields.items() if STATUS_KEY.fullmatch(name))
        return next((status for status in statuses if type(status) is int), None)
    # Most results have neither word. They are spared the search, and a short command the compiling of its patterns.
    edges = (text[:EDGE_CHARACTERS] + text[-EDGE_CHARACTERS:]).lower()
    if "code" not in edges and "status" not in edges:
        return None
    header = CODEX_HEADER.match(text, 0, EDGE_CHARACTERS)
    for line in header[0].split("\n") if header else _edges_of(text):
        if found := STATUS_LINE.match(line):
            return int(found[1])
    return None


def _edges_of(text: str) -> list[str]:
    """The first lines, and then the last from the end."""
    first = text[:EDGE_CHARACTERS].lstrip().splitlines()[:EDGE_LINES]
    last = text[-EDGE_CHARACTERS:].rstrip().splitlines()
    if len(text) > EDGE_CHARACTERS:
        last = last[1:]  # it may begin in mid-line
    return [*first, *reversed(last[-EDGE_LINES:])]


# `--error-pattern`, as the user gives it and as a cassette remembers it


def error_text_for(pattern: str | None) -> re.Pattern[str]:
    if pattern is None:
        return ERROR_TEXT
    compiled = users_pattern(pattern, "--error-pattern")
    try:
        TimedPattern(pattern, "--error-pattern")  # as it will be read from the cassette that remembers it
    except ValueError as error:
        raise UsageError(str(error)) from None
    return compiled


def error_text_in(header: Header) -> Searcher:
    """The rule for failed results that a cassette remembers."""
    return ERROR_TEXT if header.error_pattern is None else TimedPattern(header.error_pattern, "--error-pattern")

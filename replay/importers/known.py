"""The formats that are read, and which of them a file is in."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Protocol, cast

from replay.errors import InputError, UnknownFormatError
from replay.importers.content import (
    GZIP_START,
    LINES_TRIED,
    Content,
    DamagedRun,
    NotJsonError,
    opened,
    read_within_limit,
)
from replay.model.patterns import lazy_regex
from replay.model.run import Run

# Modules of this package, asked in this order. Each is imported only when its turn comes.
QUICK_FORMATS = ("tau", "atif")  # one key tells them, so their files need not wait for the others to load
FORMATS = (
    "otel_console",
    "langfuse",  # before any that takes the text for JSON, as it may be CSV
    "vcr",
    "cursor",  # its older form is plain text
    "opencode",
    "gemini_cli",
    "pi",
    "cline",
    "langsmith",
    "langchain",
    "otel",
    "mini_swe_agent",
    "messages",
    "codex",
    "claude_code",
)
RUN_TO_A_LINE = ("langchain", "tau", "atif", "messages")
READ = (
    "replay's and vcrpy's cassettes; lists of Anthropic, OpenAI, Gemini or LangChain messages, alone or one to a line; "
    "OpenTelemetry, OpenInference, Langfuse and LangSmith traces; mini-swe-agent and ATIF trajectories; "
    "tau-bench and tau2 results, logs of Claude Code, Codex, Gemini CLI, opencode, Cline, Cursor and pi; "
    "and any of these gzipped"
)
# A header, however an editor has laid it out; or a later line, if the header is lost.
OUR_START = re.compile(
    rb'(?=.*?"kind":\s*"header")(?=.*?"format":)(?=.*?"line":)|\W*"line":\s*\d+,\s*"kind":', re.DOTALL
)
# A file that cannot be parsed is taken for a damaged run, and not for a foreign file, if it starts as JSON and breaks
# off, or has one of these keys and starts or is named as data.
JSON_START = lazy_regex(r'\W{0,4}?\s*(\[\s*)*(\{\s*("|\Z)|(?<=\[)\s*\Z)')
KEY_OF_A_RUN = lazy_regex(
    r'"(role|sessionId|messages|steps|traj|simulations|interactions|payload|(span|trace)_?[iI]d)"\s*:'
    r'|"line":\s*\d+,\s*"kind":|\n  response:\s+(body|content|headers):'
)
DATA_SUFFIXES = (".json", ".jsonl", ".gz")
UNPACK = "Unpack it, and name the files or their folder"
CONTAINERS = (
    (re.compile(rb"PK(\x03\x04|\x05\x06)"), "a zip archive", UNPACK),
    (re.compile(rb".{257}ustar[\0 ][0 ][0\0]", re.DOTALL), "a tar archive", UNPACK),
    (re.compile(rb"7z\xbc\xaf"), "a 7z archive", UNPACK),
    (re.compile(rb"Rar!\x1a"), "a RAR archive", UNPACK),
    (re.compile(rb"BZh\d1AY"), "packed with bzip2", UNPACK),
    (re.compile(rb"\xfd7zXZ"), "packed with xz", UNPACK),
    (re.compile(rb"\x28\xb5\x2f\xfd"), "packed with zstd", UNPACK),
    (re.compile(rb"\x1f\x8b"), "gzipped twice", UNPACK),
    (re.compile(rb"PAR1"), "Parquet", "Save its rows as JSON Lines"),
    (re.compile(rb"SQLite format 3"), "an SQLite database", "Save its messages as JSON"),
)
# By a database's name: whose it is, and where that agent's sessions can be had.
DATABASES = {
    "opencode*.db": ("opencode", "Run `opencode export SESSION_ID > session.json` for each session"),
    "state.vscdb": ("Cursor", "Its transcripts are in ~/.cursor/projects/*/agent-transcripts"),
    "store.db": ("Cursor", "Its transcripts are in ~/.cursor/projects/*/agent-transcripts"),
    "sessions.db": ("Cline", "Its messages are in ~/.cline/data/sessions"),
}
INTERACTIONS = lazy_regex(r"""^["']?interactions["']?\s*:""", re.MULTILINE)
CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x1a]")
HEAD = 2**16


class Format(Protocol):
    """What a format's module has."""

    def recognises(self, content: Content) -> bool: ...

    def read(self, content: Content) -> Iterable[Run | DamagedRun]: ...


def is_cassette(path: str) -> bool:
    """Whether a file starts as a cassette does, plain or gzipped. One whose start cannot be read may be one."""
    try:
        with Path(path).open("rb") as file:
            is_packed = file.read(len(GZIP_START)) == GZIP_START
            file.seek(0)
            return bool(OUR_START.match((gzip.GzipFile(fileobj=file) if is_packed else file).read(4096)))
    except (OSError, EOFError, zlib.error):
        return True


def runs_in(source: str) -> Iterator[Run | DamagedRun]:
    with opened(source) as file:
        start = file.peek(4096)[:4096]
        for signature, what, advice in CONTAINERS:
            if signature.match(start):
                raise _in_container(source, what, advice)
        if OUR_START.match(start):
            from replay.cassette.reader import read_cassette

            yield read_cassette(file, source)
            return
        data = read_within_limit(file, source)
    try:
        content, found = Content(data.decode("utf-8-sig"), source), None
    except UnicodeDecodeError as error:
        content = Content(data.decode("utf-8-sig", "surrogateescape"), source, is_utf8=False)
        if not (found := _format_of_later_lines(content)):
            raise _not_text(data, source, error) from None
    del data
    if not content.text or content.text.isspace():
        raise _unreadable(source, "it is empty", is_damaged=source.lower().endswith(DATA_SUFFIXES))
    try:
        yield from (found or _format_of(content)).read(content)
    except NotJsonError as error:
        raise _unreadable(source, str(error), _was_a_run(content.text, source, error.ends_early)) from None


def _in_container(source: str, what: str, advice: str) -> UnknownFormatError:
    reason = f"it is {what}"
    for name, (agent, export) in DATABASES.items():
        if "SQLite" in what and Path(source).match(name):
            advice = f"It looks like {agent}'s. {export}"
            reason += f". {advice}"
    return UnknownFormatError(f"{source} is {what}, which replay does not read. {advice}", reason)


def _module(name: str) -> Format:
    return cast(Format, import_module(f"{__package__}.{name}"))


def _first_to_recognise(names: Iterable[str], content: Content) -> Format | None:
    found = (name for name in names if (_is_vcr(content) if name == "vcr" else _module(name).recognises(content)))
    return next(map(_module, found), None)


def _is_vcr(content: Content) -> bool:
    """Asked here, because the reader of vcrpy's cassettes loads the engine."""
    return "interactions" in content.fields if content.starts_as_json else bool(INTERACTIONS.search(content.text))


def _format_of(content: Content) -> Format:
    with suppress(NotJsonError):
        if found := _first_to_recognise(QUICK_FORMATS, content):
            return found
    try:
        found = _first_to_recognise(FORMATS, content) or _format_of_later_lines(content)
    except NotJsonError:
        if not (found := _format_of_later_lines(content)):
            raise
    if found is None:
        cause = f"line {content.torn_line} is cut short" if content.torn_line else "its layout is not known"
        raise _unreadable(content.source, cause, bool(content.torn_line) and _was_a_run(content.text, content.source))
    return found


def _format_of_later_lines(content: Content) -> Format | None:
    """The format of a file with a run on each line, whose first lines may be the damaged ones."""
    with suppress(NotJsonError):
        records = islice(content.records_or_errors(), LINES_TRIED) if content.document is None else ()
        for _, record in records:
            is_run = isinstance(record, dict) and "role" not in record and record.keys() != {"parts"}
            content.first = record if is_run else {}
            if found := _first_to_recognise(RUN_TO_A_LINE, content):
                return found
    return None


def _not_text(data: bytes, source: str, error: UnicodeDecodeError) -> InputError:
    line = data.count(b"\n", 0, error.start) + 1
    ends_early = error.reason == "unexpected end of data"
    letters = data[:HEAD].decode("ascii", "ignore").replace("\0", "")
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or JSON_START.match(letters)
    if CONTROL_BYTE.search(data, 0, HEAD) and not is_wide:
        return _unreadable(source, "it holds binary data, and not text", _suffix_of(source) in ("json", "jsonl"))
    cause = f"it is cut short, in line {line}" if ends_early else f"line {line} is not UTF-8; save it as UTF-8"
    return _unreadable(source, cause, _was_a_run(letters, source, ends_early))


def _suffix_of(source: str) -> str:
    return source.lower().removesuffix(".gz").rpartition(".")[2]


def _was_a_run(text: str, source: str, ends_early: bool = False) -> bool:
    starts_as_json, suffix = bool(JSON_START.match(text[:HEAD])), _suffix_of(source)
    if suffix == "jsonl" or (starts_as_json and ends_early):
        return True
    is_data = starts_as_json or suffix in ("json", "ndjson", "yaml", "yml")
    return is_data and bool(KEY_OF_A_RUN.search(text[:HEAD] + text[-HEAD:]))


def _unreadable(source: str, cause: str, is_damaged: bool) -> InputError:
    if is_damaged:
        return InputError(f"{source}{',' if cause.startswith('line') else ':'} {cause}")
    return UnknownFormatError(f"{source} is in no format that replay reads ({cause}). It reads {READ}")
